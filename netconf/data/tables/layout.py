"""Finds a table in a text file: its separator, its header and its rows."""

import csv
import itertools
import logging
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netconf.config.errors import InputError
from netconf.config.tree import quote
from netconf.data.stored import quoted, reading
from netconf.data.tables.cells import any_number, is_missing, name_key, tidy

LABEL_NAMES = ("label", "labels", "class", "target", "y", "outcome", "species")
MAX_COLUMNS = 200_000
_SEPARATORS = "\t;,|"  # of two that fit as well the earlier wins, since commas may be decimal marks
_HEAD_LINES, _HEAD_CELLS, _MAX_LINE = 100, 50_000, 1 << 24
_MOST_SEPARATORS = 4 * MAX_COLUMNS  # in a line, where numbers may have commas of their own
_BLOCK_CELLS, _MOST_BLOCK_ROWS = 1 << 18, 1024
_TOTAL = re.compile(r"(grand )?totals?:?|sum:?")


class Row(NamedTuple):
    line: int
    cells: list[str]


class Layout(NamedTuple):
    path: Path
    separator: str
    names: list[str]  # "column 3" for one that has none
    width: int  # of a row, which may end in empty cells beyond the names
    has_header: bool
    head: list[Row]  # the first rows of data

    def place(self, line: float, column: str | None = None) -> str:
        return f"line {int(line)} of {quoted(self.path)}" + (f", column {quote(column)}" if column else "")

    def blocks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """The rows of data, some at a time: their line numbers, and a matrix of their cells."""
        count = len(self.names)
        size = min(max(_BLOCK_CELLS // count, 16), _MOST_BLOCK_ROWS)
        rows = _rows(_lines(self.path), self.separator, self.path)
        rows = itertools.dropwhile(lambda row: row[0] < self.head[0].line, rows)
        block = list(itertools.islice(rows, size))
        while block:
            if not (following := list(itertools.islice(rows, size))):
                self._drop_total(block)
            fitting = [cells if len(cells) == count else self._trimmed(line, cells) for line, cells in block]
            yield np.array([line for line, _ in block]), np.array(fitting, object).reshape(-1, count)
            block = following

    def _trimmed(self, line: int, cells: list[str]) -> list[str]:
        if len(cells) < (count := len(self.names)) or "".join(cells[count:]).strip():
            found = f"{len(cells)}, starting with {quote(cells[0])}"
            advice = f"; put a cell that holds {self.separator!r} in quotes" * (len(cells) > count)
            raise InputError(f"{self.place(line)}: expected {count} cells, found {found}{advice}")
        return cells[:count]

    def _drop_total(self, block: list[tuple[int, list[str]]]) -> None:
        line, cells = block[-1]
        column, word = next((i, name_key(cell)) for i, cell in enumerate(cells) if cell.strip())
        above = [name_key(row.cells[column]) for row in self.head if row.line < line and column < len(row.cells)]
        if _TOTAL.fullmatch(word) and above and word not in above:
            logging.getLogger(__name__).warning("Leaving out %s, which holds totals.", self.place(line))
            block.pop()


def find_layout(path: Path, separator: str = "", header: bool | None = None, known: Sequence[str] = ()) -> Layout:
    """`known` has names that the header is likely to hold."""
    lines = _first_lines(path)
    separator = separator or max(_SEPARATORS, key=lambda each: _usual_width(_first_rows(lines, each, path))[0])
    if not (rows := _first_rows(lines, separator, path)):
        next(_rows(_lines(path), separator, path), None)  # words a fault in the quoting
        raise InputError(f"{quoted(path)} is empty: expected at least one row")
    if (width := _usual_width(rows)[1]) > MAX_COLUMNS:
        raise _too_wide(path, width)
    titles, start = _find_header(rows, width, header, {name_key(name) for name in known})
    if not (head := rows[start:]):
        raise InputError(f"{quoted(path)} has only a header: expected at least one row below it")
    count = max(_used_width(cells) for cells in [titles or [], *(row.cells[:width] for row in head)])
    return Layout(path, separator, _names(titles or [], count), max(width, count), titles is not None, head)


def _too_wide(path: Path, width: int) -> InputError:
    return InputError(f"{quoted(path)} is too wide: expected at most {MAX_COLUMNS:,} columns, found {width:,}")


def _lines(path: Path) -> Iterator[str]:
    """A line past a limit is refused before its cells are made."""
    try:
        with reading(quoted(path)), path.open(encoding="utf-8-sig", newline="") as file:
            for line in iter(partial(file.readline, _MAX_LINE), ""):
                if len(line) > _MOST_SEPARATORS:
                    _check_long_line(line, path)
                yield line
    except UnicodeDecodeError as error:
        found = f"the byte {error.object[error.start]:#x}"
        raise InputError(f"{quoted(path)}: expected UTF-8 text, found {found}; save it as CSV UTF-8") from None


def _check_long_line(line: str, path: Path) -> None:
    if len(line) == _MAX_LINE:
        raise InputError(f"{quoted(path)}: expected rows of under {_MAX_LINE:,} characters, found a longer one")
    if (separators := max(map(line.count, _SEPARATORS))) > _MOST_SEPARATORS:
        raise _too_wide(path, separators + 1)


def _rows(lines: Iterable[str], separator: str, path: Path) -> Iterator[tuple[int, list[str]]]:
    """Those that are not blank, each with the line that it starts on."""
    reader, line = csv.reader(lines, delimiter=separator, skipinitialspace=separator != " ", strict=True), 1
    try:
        for cells in reader:
            if cells and (cells[0].strip() or "".join(cells).strip()):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        fault = f"a quote is open or misplaced, or a cell is too long: {error}"
        raise InputError(f"line {line} of {quoted(path)}: {fault}") from None


def _first_lines(path: Path) -> list[str]:
    lines: list[str] = []
    size = 0
    for line in itertools.islice(_lines(path), _HEAD_LINES):
        lines.append(line)
        if (size := size + len(line)) >= 8 * _HEAD_CELLS and len(lines) >= 10:
            break
    return lines


def _first_rows(lines: list[str], separator: str, path: Path) -> list[Row]:
    rows = []
    with suppress(InputError):  # the separator may be the wrong one, or the last line may end inside a cell
        for line, cells in _rows(lines, separator, path):
            rows.append(Row(line, cells))
            if len(cells) > MAX_COLUMNS:  # enough to refuse it, and more such rows would fill the memory
                break
    return rows


def _usual_width(rows: list[Row]) -> tuple[int, int]:
    """How many rows have the commonest number of cells above one, and that number."""
    widths = Counter(len(row.cells) for row in rows if len(row.cells) > 1)
    return max(((count, width) for width, count in widths.items()), default=(0, 1))


def _used_width(cells: list[str]) -> int:
    return max((i for i, cell in enumerate(cells, 1) if cell.strip()), default=0)


def _filled(row: Row) -> int:
    return sum(bool(cell.strip()) for cell in row.cells)


def _find_header(rows: list[Row], width: int, wanted: bool | None, known: set[str]) -> tuple[list[str] | None, int]:
    """The header's cells if there is one, and the index of the first row of data. Titles above are passed over."""
    if wanted is not False:
        for i, row in enumerate(rows):
            if 2 * len(known.intersection(map(name_key, row.cells))) > len(known):
                return row.cells, i + 1
    whole = [row for row in rows if len(row.cells) >= width]
    below = whole[len(whole) // 2 :][:9] if whole[1:] else []
    numeric = [i for i in range(width) if 2 * sum(bool(any_number(row.cells[i])) for row in below) > len(below)]
    usual = min(map(_filled, below or whole))
    whole_cells = [row.cells for row in whole]
    # A title is a short row, or one that a spreadsheet has padded with empty cells.
    full = next(row for row in whole if 2 * _filled(row) > usual and _filled(row) >= min(usual, 2))
    if wanted or (wanted is None and _is_header(full.cells, whole_cells[whole.index(full) + 1 :], numeric)):
        return full.cells, rows.index(full) + 1
    start = rows.index(next(row for row in whole if row is full or any(any_number(row.cells[i]) for i in numeric)))
    if wanted is None and start and _filled(above := rows[start - 1]) == len(above.cells) == width - 1 > 1:
        # A header is a cell short if only the data ends in a separator, or if R has written row names first.
        titles = above.cells if _used_width(full.cells) < width else ["", *above.cells]
        if _is_header(titles, whole_cells, numeric):
            return titles, start
    return None, start


def _is_header(cells: list[str], below: list[list[str]], numeric: list[int]) -> bool:
    is_unique = [all(cell != row[i] for row in below if i < len(row)) for i, cell in enumerate(cells)]
    if any(unique and name_key(cell) in LABEL_NAMES and len(cell) > 1 for cell, unique in zip(cells, is_unique)):
        return True
    if not numeric:  # among text, a name is what never comes again
        return all(unique and not any_number(cell) for cell, unique in zip(cells, is_unique) if cell.strip())
    above_numbers = [cells[i] for i in numeric if i < len(cells) and not is_missing(cells[i])]
    numbers = [number.value for number in map(any_number, above_numbers) if number and not number.unit]
    words = sum(not any_number(cell) for cell in above_numbers)
    counts_up = len(numbers) > 1 and (np.diff(numbers) == 1).all()  # as pandas names columns, or years
    return 2 * words >= max(len(above_numbers), 1) or bool(counts_up and (words or len(numbers) > 5))


def _names(titles: list[str], count: int) -> list[str]:
    names, uses = [], Counter[str]()
    for i, title in itertools.zip_longest(range(1, count + 1), titles[:count], fillvalue=""):
        name = tidy(str(title)) or f"column {i}"
        uses[key := name_key(name)] += 1
        names.append(name if uses[key] == 1 else f"{name} ({uses[key]})")
    return names
