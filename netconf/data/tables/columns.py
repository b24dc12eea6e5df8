"""Turns a column's cells into numbers: the values themselves, or codes for the texts."""

import itertools
from collections import Counter
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from netconf.config.errors import InputError
from netconf.config.tree import quote
from netconf.data.tables.cells import (
    FLAGS,
    MARKS,
    any_number,
    evident_mark,
    is_date,
    is_missing,
    name_key,
    read_number,
    text_key,
    tidy,
)
from netconf.data.tables.layout import Layout

NUMBER, TEXT, DATE = "number", "text", "date"
MAX_TEXTS = 100_000
_SAMPLE = 200
_NO_TEXT = ("", "n/a", "#n/a", "nan")


class Column:
    """Reads one column, a block at a time. Its first filled cells settle its kind, unless that is given.

    An empty cell is NaN in every kind.
    """

    def __init__(self, layout: Layout, index: int, name: str, kind: str | None = None) -> None:
        self.layout, self.index, self.name, self.kind = layout, index, name, kind
        self.mark: str | None = None
        self.unit: str | None = None
        self.codes: dict[str, int] = {}  # by `text_key`
        self.spellings = Counter[str]()
        self.has_too_many_texts = False

    def read(self, cells: np.ndarray, lines: np.ndarray, usual_mark: Callable[[], str | None]) -> np.ndarray:
        texts = cells.tolist()
        self.kind = self.kind or _kind_of(texts)
        if self.kind == NUMBER:
            return self._numbers(texts, lines, usual_mark)
        return self._codes(texts) if self.kind == TEXT else np.full(len(texts), np.nan)

    def text_names(self) -> list[str]:
        """The commonest spelling of each code."""
        names = {text_key(spelling): tidy(spelling) for spelling, _ in reversed(self.spellings.most_common())}
        return [names[key] for key in self.codes]

    def _codes(self, texts: list[str]) -> np.ndarray:
        if self.has_too_many_texts:
            return np.full(len(texts), np.nan)
        self.spellings.update(counts := Counter(texts))
        keys = {text: text_key(text) for text in counts}
        codes = {
            text: np.nan if key in _NO_TEXT else self.codes.setdefault(key, len(self.codes))
            for text, key in keys.items()
        }
        self.has_too_many_texts = len(self.codes) > MAX_TEXTS
        return np.fromiter(map(codes.__getitem__, texts), np.float64, len(texts))

    def _numbers(self, texts: list[str], lines: np.ndarray, usual_mark: Callable[[], str | None]) -> np.ndarray:
        joined = "".join(texts)
        if self.mark is None and any(mark in joined for mark in MARKS):
            self.mark = self._find_mark(texts, lines, usual_mark)
        if (values := _plain_numbers(texts, joined, self.mark or ".")) is not None:
            return values
        first_lines = dict(zip(reversed(texts), lines[::-1]))
        known = {text: self._number(text, first_lines[text]) for text in dict.fromkeys(texts)}
        return np.fromiter(map(known.__getitem__, texts), np.float64, len(texts))

    def _find_mark(self, texts: list[str], lines: np.ndarray, usual_mark: Callable[[], str | None]) -> str | None:
        marked = [text for text in dict.fromkeys(texts) if "." in text or "," in text]
        if not (doubtful := next(filter(any_number, marked), None)):
            return None
        if mark := evident_mark(marked[:10]) or evident_mark(marked) or usual_mark():
            return mark
        if "," not in doubtful and self.layout.separator != ";":
            return "."
        raise InputError(
            f"{self.layout.place(lines[texts.index(doubtful)], self.name)}: cannot tell whether {quote(doubtful)} has "
            "decimals or thousands; write table { decimal: POINT } or table { decimal: COMMA }"
        )

    def _number(self, text: str, line: int) -> float:
        if is_missing(text):
            return np.nan
        if (flag := FLAGS.get(name_key(text))) is not None:
            return flag
        number = read_number(text, self.mark or ".")
        if number and number.unit and self.unit is None:
            self.unit = number.unit
        if number and number.unit in ("", self.unit):
            return number.value
        expected = "a number" + f" of {quote(self.unit or '')}" * bool(number)
        if not number and any_number(text):
            expected += f" with the decimal mark {self.mark!r}"
        raise InputError(
            f"{self.layout.place(line, self.name)}: expected {expected}, found {quote(text)}; correct or empty the "
            "cell, or name the column in table { text_column } or table { ignore_column }"
        )


def _plain_numbers(texts: list[str], joined: str, mark: str) -> np.ndarray | None:
    """The quick way, for cells that are empty or plain finite numbers."""
    if "_" in joined or (mark == "," and "." in joined):  # Python would take these, with another meaning
        return None
    texts = [text.replace(",", ".") for text in texts] if mark == "," else texts
    with suppress(ValueError):
        values = np.array([text or "nan" for text in texts] if not all(texts) else texts, np.float64)
        return None if np.isinf(values).any() else values
    return None


def _kind_of(texts: list[str]) -> str | None:
    """A few words among numbers are mistakes to report, and do not make them text."""
    counts = Counter(texts)
    sample = list(itertools.islice(itertools.filterfalse(is_missing, counts), _SAMPLE))
    if not sample:
        return None
    if _plain_numbers(sample, "".join(sample), ".") is not None:
        return NUMBER
    if 2 * sum(map(is_date, sample)) > len(sample):
        return DATE
    numbers = {text: number for text in sample if (number := any_number(text))}
    units = Counter(number.unit for number in numbers.values())
    unit = max(units, key=units.__getitem__, default="")
    good = sum(counts[text] for text, number in numbers.items() if number.unit in ("", unit))
    bad = sum(counts[text] for text in sample) - good
    is_scale = len(sample) <= 12 and bad > 2  # such as 0, 1, 2 and 3+
    return NUMBER if good > bad and bad <= max(2, good // 10) and not is_scale else TEXT
