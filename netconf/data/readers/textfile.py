"""Reads SINGA's textfile: on each line an integer label, then the values of one record."""

import re
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError
from netconf.data.stored import Contents, StoredArray, quoted, read_lines

_USUAL_SEPARATORS = ";\t|, "
_WORD = re.compile(r"\b[^\W\d]")  # a letter that starts a word, unlike the e of 1e5


def open_textfile(path: Path, separators: str, has_label: bool) -> Contents:
    if not re.fullmatch(r"[^\d.+\-eE\r\n]+", separators):
        raise InputError(f"expected a separator that is no part of a number or a line end, found {separators!r}")
    file = _TextFile(path, separators, has_label)
    count, dtype = len(file.labels), file.labels.dtype
    records = StoredArray(file.name, (count, file.columns - has_label), dtype, file.read_records)
    return Contents(records, StoredArray(file.name, (count,), dtype, lambda: file.labels) if has_label else None)


class _TextFile:
    def __init__(self, path: Path, separators: str, has_label: bool) -> None:
        self.name, self.separators, self.has_label = quoted(path), separators, has_label
        self.delimiter = separators[0]
        self.lines = self._read_lines(path)
        if not self.lines:
            raise InputError(f"{self.name} is empty: expected at least one record")
        self.first_line = next(iter(self.lines))
        self.columns = self.lines[self.first_line].count(self.delimiter) + 1
        self._check_line(self.first_line)
        self.labels = np.zeros(len(self.lines), np.float32)  # filled along with the records, to parse the file once

    def read_records(self) -> np.ndarray:
        table = self._parse(list(self.lines.values()))
        if table is None or (self.has_label and (table[:, 0] % 1).any()):
            for number in self.lines:
                self._check_line(number)
        assert table is not None
        self.lines.clear()  # the text is larger than its numbers
        if not self.has_label:
            return table
        self.labels = table[:, 0].copy()
        return table[:, 1:]

    def _read_lines(self, path: Path) -> dict[int, str]:
        """The lines that are not blank, by number, with every separator turned into the first."""
        lines = {}
        for number, line in read_lines(path).items():
            line = line.lstrip(" ").rstrip()
            for separator in self.separators[1:]:
                line = line.replace(separator, self.delimiter)
            if line.strip(" " + self.delimiter):
                lines[number] = line
        return lines

    def _parse(self, lines: list[str]) -> np.ndarray | None:
        """The lines as a table, or None unless they are equally long rows of finite numbers."""
        try:
            table = np.loadtxt(lines, np.float32, comments=None, delimiter=self.delimiter, ndmin=2)
        except ValueError:
            return None
        return table if np.isfinite(table).all() else None

    def _check_line(self, number: int) -> None:
        place = f"line {number} of {self.name}"
        fields = self.lines[number].split(self.delimiter)
        row = self._parse([self.lines[number]])
        if row is None:
            column, field = next((i, f) for i, f in enumerate(fields, 1) if not f.strip() or self._parse([f]) is None)
            found = repr(field[:40]) if field.strip() else "an empty field"
            cause = self._likely_cause(number, column, field)
            raise InputError(f"{place}, column {column}: expected a finite number, found {found}{cause}")
        if len(fields) != self.columns:
            raise InputError(
                f"{place}: expected {self.columns} columns, as on line {self.first_line}, found {len(fields)}"
            )
        if self.has_label and row[0, 0] % 1:
            raise InputError(
                f"{place}: expected an integer label first, found {fields[0]!r}; "
                "write has_label: false if there are no labels"
            )

    def _likely_cause(self, number: int, column: int, field: str) -> str:
        if '"' in field:
            return "; a textfile has no quoting"
        if (number, column) == (self.first_line, 1) and _WORD.search(self.lines[number]):
            return "; a textfile has no header or title, so remove that line"
        if self.columns > 1 and re.fullmatch(r"\s*[-+]?\d+,\d+\s*", field):
            return "; write decimals with a point, and no thousands separator"
        for other in _USUAL_SEPARATORS:
            if other in field.strip():
                return f"; the separator is {self.separators!r}, but this line needs separator: {other!r}"
        return ""
