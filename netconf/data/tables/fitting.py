"""Learns how to encode a table's columns. The result is JSON, and travels in checkpoints."""

import re
from collections import Counter

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.data.classes import sorted_names, written_class_names
from netconf.data.stored import quoted
from netconf.data.tables.cells import number_text
from netconf.data.tables.columns import DATE, MAX_TEXTS, NUMBER, TEXT, Column
from netconf.data.tables.rows import Rows

_IDENTIFIER = re.compile(r"(?i:#|no\.?|nr\.?|row|index|idx|key|uuid|unnamed: 0|id|.*[ _.-]id|id[ _.-].*)|.*[a-z]I[dD]")
_MOST_UNNAMED_CLASSES, _FEW = 1000, 20


class _Statistics:
    """Of each column, over the chosen rows, without its empty cells."""

    def __init__(self, rows: Rows, chosen: np.ndarray) -> None:
        width = len(rows.columns)
        self.filled, self.mean, squares = np.zeros((3, width))
        self.least, self.most = np.full(width, np.inf), np.full(width, -np.inf)
        self.is_whole = np.ones(width, bool)
        self.uses = {i: np.zeros(len(each.codes), int) for i, each in enumerate(rows.columns) if each.kind == TEXT}
        for numbers, block in rows.blocks():
            values = block[chosen[numbers], :-1]
            filled = (~np.isnan(values)).sum(axis=0)
            with np.errstate(over="ignore", invalid="ignore"):
                mean = np.nansum(values, axis=0) / np.maximum(filled, 1)
                # Chan's merge, which stays exact for large numbers that differ little.
                gap, share = mean - self.mean, filled / np.maximum(self.filled + filled, 1)
                squares += np.nansum((values - mean) ** 2, axis=0) + gap**2 * self.filled * share
                self.mean, self.filled = self.mean + gap * share, self.filled + filled
            self.least = np.fmin(self.least, np.fmin.reduce(values, initial=np.inf))
            self.most = np.fmax(self.most, np.fmax.reduce(values, initial=-np.inf))
            self.is_whole &= ~(values > np.floor(values)).any(axis=0)
            for i, uses in self.uses.items():
                uses += np.bincount(values[~np.isnan(values[:, i]), i].astype(int), minlength=len(uses))
        self.count = int(chosen.sum())
        self.std = np.where(self.least < self.most, np.sqrt(squares / np.maximum(self.filled, 1)), 0)

    def numbers_the_rows(self, i: int) -> bool:
        """Whether the column holds a run of whole numbers, each once, in any order."""
        count, span = self.count, self.most[i] - self.least[i] + 1
        is_even = np.isclose(12 * self.std[i] ** 2, count**2 - 1, rtol=1e-9)
        return bool(count >= 10 and self.is_whole[i] and self.filled[i] == span == count and is_even)


def fit(rows: Rows, label_count: int, insisted: set[int], training: np.ndarray, conf: Section) -> dict:
    """`rows` has the labels first. The columns numbered in `insisted` are used whatever they look like."""
    table, chosen = conf.table, np.zeros(rows.count, bool)
    chosen[training] = True
    seen = _Statistics(rows, chosen)
    whole = seen if chosen.all() else _Statistics(rows, np.ones(rows.count, bool))
    inputs = dict(list(enumerate(rows.columns))[label_count:])
    reasons = {i: _reason_to_leave(each, i, seen, whole, each.index in insisted) for i, each in inputs.items()}
    if len(inputs) == 1 and rows.columns[-1].kind == NUMBER:  # the x of a curve may well count up
        reasons = {}
    left_out = {inputs[i].name: reason for i, reason in reasons.items() if reason}
    if len(left_out) == len(inputs):
        found = "".join(f"; {quote(name)} {reason}" for name, reason in left_out.items())
        raise InputError(f"{quoted(rows.layout.path)}: expected a column to learn from, found none{found}")
    classes = (written_class_names(conf) or _classes(rows, whole, table)) if label_count == 1 else None
    marks = Counter(each.mark for each in rows.columns if each.mark)
    return {
        "columns": rows.layout.names,
        "has_header": rows.layout.has_header,
        "mark": max(marks, key=marks.__getitem__, default=None),
        "inputs": [_input(each, i, seen, table) for i, each in inputs.items() if not reasons.get(i)],
        "labels": [_label(rows.columns[i], i, seen, table, bool(classes)) for i in range(label_count)],
        "classes": classes,
        "left_out": left_out,
    }


def _reason_to_leave(column: Column, i: int, seen: _Statistics, whole: _Statistics, is_insisted: bool) -> str | None:
    if column.has_too_many_texts:
        return f"has over {MAX_TEXTS:,} different texts"
    if column.kind == DATE:
        return "holds dates"
    if not seen.filled[i]:
        return "is empty"
    if is_insisted:
        return None
    if _IDENTIFIER.fullmatch(column.name) and whole.is_whole[i]:
        return "is named like an identifier"
    if column.kind == NUMBER:
        return "numbers the rows" if whole.numbers_the_rows(i) else None
    texts, filled = np.count_nonzero(seen.uses[i]), seen.filled[i]
    return "has a different text in most rows" if texts > max(filled / 2, _FEW) or texts == filled > 5 else None


def _scaling(column: Column, i: int, seen: _Statistics, is_wanted: bool) -> dict:
    if not np.isfinite([seen.mean[i], seen.std[i]]).all():
        raise InputError(f"{quoted(column.layout.path)}: the numbers in column {quote(column.name)} are too large")
    mean, std = float(seen.mean[i]), float(seen.std[i])
    scaling = {"mean": mean, "std": std} if is_wanted else {"mean": 0.0, "std": 1.0}
    return {"name": column.name, "kind": NUMBER, "unit": column.unit, **scaling}


def _input(column: Column, i: int, seen: _Statistics, table: Section) -> dict:
    if column.kind == NUMBER:
        gaps = {"fill": float(seen.mean[i]), "marks_gaps": bool(seen.filled[i] < seen.count)}
        return _scaling(column, i, seen, table.standardise) | gaps
    commonest = sorted((-uses, key) for key, uses in zip(column.codes, seen.uses[i].tolist()) if uses)
    categories = sorted(key for _, key in commonest[: table.max_categories])
    return {"name": column.name, "kind": TEXT, "categories": categories}


def _label(column: Column, i: int, seen: _Statistics, table: Section, is_class: bool) -> dict:
    if is_class:
        return {"name": column.name, "kind": column.kind, "unit": column.unit}
    is_flag = bool(seen.is_whole[i] and seen.least[i] >= 0 and seen.most[i] <= 1)
    scaling = _scaling(column, i, seen, table.standardise_labels and not is_flag)
    return scaling | {"std": scaling["std"] or 1.0, "is_flag": is_flag}


def _classes(rows: Rows, whole: _Statistics, table: Section) -> list[str] | None:
    """From all the rows, so that a rare class has a number even if it is held out. None for quantities."""
    column, is_asked = rows.columns[0], table.has("labels")
    if is_asked and table.labels == "VALUES":
        return None
    too_many = InputError(
        f"{quoted(rows.layout.path)}: expected classes in column {quote(column.name)}, found a different value in "
        "most rows; choose another label column"
    )
    if column.kind == TEXT:
        if column.has_too_many_texts or (len(column.codes) > max(rows.count / 2, _FEW) and not is_asked):
            raise too_many
        return sorted_names(column.text_names())
    if not is_asked and not whole.is_whole[0]:
        return None
    values = np.empty(0)
    for _, block in rows.blocks():
        values = np.union1d(values, block[:, 0])
        if len(values) > MAX_TEXTS and is_asked:
            raise too_many
        if len(values) > _MOST_UNNAMED_CLASSES and not is_asked:
            return None
    return [number_text(value) for value in values] if is_asked or look_like_classes(values, rows.count) else None


def look_like_classes(values: np.ndarray, count: int) -> bool:
    """Whether the different labels of `count` records, sorted and whole, are few or else a numbering."""
    is_numbering = values[0] in (0, 1) and values[-1] - values[0] == len(values) - 1
    return len(values) <= (max(count / 3, 10) if is_numbering else min(max(count / 3, 2), _FEW))
