"""A table's chosen columns as numbers, in a temporary file, so that memory does not grow with the table."""

import functools
import os
import tempfile
import weakref
import zlib
from collections.abc import Callable, Iterator

import numpy as np

from netconf.config.errors import RunError
from netconf.data.tables.cells import evident_mark
from netconf.data.tables.columns import Column
from netconf.data.tables.layout import Layout

_BLOCK_BYTES = 1 << 22


def read_block(
    columns: list[Column], cells: np.ndarray, lines: np.ndarray, usual_mark: Callable[[], str | None]
) -> np.ndarray:
    """For each row, a number for each of the columns, and then its line."""
    values = [column.read(cells[:, column.index], lines, usual_mark) for column in columns]
    return np.stack([*values, lines], axis=1, dtype=np.float64)


class Rows:
    """Reads the text once. Rows that lack a value in one of the `needed` columns are left out."""

    def __init__(self, layout: Layout, columns: list[Column], needed: int = 0, mark: str | None = None) -> None:
        """The first `needed` columns are the needed ones. `mark` serves if no number shows the decimal mark."""
        self.layout, self.columns = layout, columns
        self.count = self.checksum = self.incomplete = self.first_incomplete = 0
        self._row_bytes = 8 * (len(columns) + 1)
        head = (cell for row in layout.head for cell in row.cells if "." in cell or "," in cell)
        usual_mark = functools.cache(lambda: evident_mark(head) or mark)
        try:
            self._file = tempfile.TemporaryFile(prefix="netconf-table-")  # noqa: SIM115
            weakref.finalize(self, self._file.close)
            for lines, cells in layout.blocks():
                self._append(read_block(columns, cells, lines, usual_mark), needed)
            self._file.flush()
        except OSError as error:
            text = f"cannot keep the table's numbers in {tempfile.tempdir or 'a temporary file'}: {error.strerror}"
            raise RunError(f"{text}; set TMPDIR to a folder with more room") from error

    def _append(self, block: np.ndarray, needed: int) -> None:
        lacking = np.isnan(block[:, :needed]).any(axis=1)
        if lacking.any():
            self.first_incomplete = self.first_incomplete or int(block[lacking.argmax(), -1])
            self.incomplete += int(lacking.sum())
            block = block[~lacking]
        self._file.write(block.tobytes())
        self.count += len(block)
        self.checksum = zlib.crc32(block[:, :-1].tobytes(), self.checksum)

    def blocks(self, size: int = 0) -> Iterator[tuple[slice, np.ndarray]]:
        """All the rows, some at a time, each time with their numbers."""
        step = size or max(_BLOCK_BYTES // self._row_bytes, 1)
        for start in range(0, self.count, step):
            yield slice(start, start + step), self._matrix(self._bytes(start, step))

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._matrix(b"".join([self._bytes(index, 1) for index in indices.tolist()]))

    def line(self, index: int) -> int:
        return int(self._matrix(self._bytes(index, 1))[0, -1])

    def _bytes(self, start: int, count: int) -> bytes:
        return os.pread(self._file.fileno(), count * self._row_bytes, start * self._row_bytes)

    def _matrix(self, content: bytes) -> np.ndarray:
        return np.frombuffer(content, np.float64).reshape(-1, len(self.columns) + 1)
