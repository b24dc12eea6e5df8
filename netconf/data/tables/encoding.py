"""Applies what was learnt about a table's columns."""

import numpy as np

from netconf.config.errors import InputError, suggest
from netconf.config.tree import quote
from netconf.data.tables.cells import any_number, number_text, text_key
from netconf.data.tables.columns import MAX_TEXTS, NUMBER, Column
from netconf.data.tables.rows import Rows


def _width(encoding: dict) -> int:
    return 1 + encoding["marks_gaps"] if encoding["kind"] == NUMBER else len(encoding["categories"])


class Encoder:
    """Turns blocks of `Rows` into records and labels.

    In the order of the columns, a number gives its standard score and then, if training had empty cells, a flag for
    those. A text gives a flag for each category.
    """

    def __init__(self, columns: list[Column], fitted: dict) -> None:
        self._columns, self._fitted, self.width = columns, fitted, sum(map(_width, fitted["inputs"]))
        places = {column.name: i for i, column in enumerate(columns)}
        numbers, gaps, start = [], [], 0
        self._texts: list[tuple[int, np.ndarray]] = []  # for each code, the input that it sets, or -1
        for each in fitted["inputs"]:
            column = columns[place := places[each["name"]]]
            if each["kind"] == NUMBER:
                # A column that never varied in training has taught the net nothing, and so stays at 0.
                numbers.append((place, start, each["fill"], each["mean"], 1 / each["std"] if each["std"] else 0))
                gaps += [(place, start + 1)] * each["marks_gaps"]
            elif column.has_too_many_texts:
                text = f"expected at most {MAX_TEXTS:,} different texts in column {quote(column.name)}"
                raise InputError(f"{quote(str(column.layout.path))}: {text}")
            else:
                inputs = {key: start + i for i, key in enumerate(each["categories"])}
                self._texts.append((place, np.array([*(inputs.get(key, -1) for key in column.codes), -1])))
            start += _width(each)
        table = np.array(numbers).reshape(-1, 5).T
        (self._sources, self._targets), (self._fill, self._mean, self._factor) = table[:2].astype(int), table[2:]
        self._gap_sources, self._gap_targets = np.array(gaps, int).reshape(-1, 2).T

    def records(self, block: np.ndarray) -> np.ndarray:
        records, numbers = np.zeros((len(block), self.width), np.float32), block[:, self._sources]
        with np.errstate(over="ignore", invalid="ignore"):
            records[:, self._targets] = (np.where(np.isnan(numbers), self._fill, numbers) - self._mean) * self._factor
        self._check_size(records[:, self._targets], block, self._sources)
        records[:, self._gap_targets] = np.isnan(block[:, self._gap_sources])
        for place, inputs in self._texts:
            chosen = inputs[np.nan_to_num(block[:, place], nan=-1).astype(int)]
            records[chosen >= 0, chosen[chosen >= 0]] = 1
        return records

    def all_records(self, rows: Rows) -> np.ndarray:
        records = np.empty((rows.count, self.width), np.float32)
        for numbers, block in rows.blocks():
            records[numbers] = self.records(block)
        return records

    def all_labels(self, rows: Rows) -> np.ndarray:
        """The label columns come first in the rows."""
        count = len(self._fitted["labels"])
        encode = self._class_numbers if self._fitted["classes"] else self._values
        labels = np.concatenate([encode(block) for _, block in rows.blocks()])
        return labels.reshape(-1, count) if count > 1 else labels.ravel()

    def _values(self, block: np.ndarray) -> np.ndarray:
        mean, std = label_scaling(self._fitted)
        with np.errstate(over="ignore"):
            values = ((block[:, : len(mean)] - mean) / std).astype(np.float32)
        self._check_size(values, block, np.arange(len(mean)))
        return values

    def _class_numbers(self, block: np.ndarray) -> np.ndarray:
        column, classes = self._columns[0], self._fitted["classes"]
        numbers = {text_key(name): number for number, name in enumerate(classes)}
        if column.kind == NUMBER and not any(map(any_number, classes)):  # the job names the classes that it numbers
            numbers = {str(number): number for number in range(len(classes))}
        values, first_rows, positions = np.unique(block[:, 0], return_index=True, return_inverse=True)
        texts = column.text_names()
        names = [number_text(value) if column.kind == NUMBER else texts[int(value)] for value in values]
        for row, name in sorted(zip(first_rows, names)):
            if text_key(name) not in numbers:
                place = column.layout.place(block[row, -1], column.name)
                raise InputError(f"{place}: training has no class {quote(name)}{suggest(name, classes)}")
        return np.array([numbers[text_key(name)] for name in names], np.float32)[positions]

    def _check_size(self, encoded: np.ndarray, block: np.ndarray, sources: np.ndarray) -> None:
        if not (fits := np.isfinite(encoded)).all():
            row, i = np.argwhere(~fits)[0]
            column = self._columns[sources[i]]
            place = column.layout.place(block[row, -1], column.name)
            raise InputError(f"{place}: expected a number that fits in float32, found {block[row, sources[i]]:g}")


def label_scaling(fitted: dict) -> np.ndarray:
    """The means, and the deviations."""
    return np.array([[each[key] for each in fitted["labels"]] for key in ("mean", "std")])
