"""Reads chosen rows of an array that stays in its file."""

import os
import tempfile
import weakref
from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from netconf.config.errors import InputError, RunError
from netconf.data.stored import StoredArray, check_size, pieces, read_values, reading

OpenStream: TypeAlias = Callable[[], AbstractContextManager[Any]]
Location: TypeAlias = tuple[Path, int]  # a file, and the byte at which the values start


def array_in_stream(
    name: str, shape: tuple[int, ...], dtype: np.dtype, values: OpenStream, location: Location | None
) -> StoredArray:
    """`values` opens a stream that holds just the array. Values that are not compressed also have a `location`."""

    def read() -> np.ndarray:
        with values() as stream:
            return read_values(stream, name, shape, dtype)

    return StoredArray(name, shape, dtype, read, _Rows(name, shape, dtype, values, location).take)


class _Rows:
    """A map of the file would do the same, but its pages would count as the process's memory."""

    def __init__(
        self, name: str, shape: tuple[int, ...], dtype: np.dtype, values: OpenStream, location: Location | None
    ) -> None:
        self._name, self._shape, self._dtype, self._values, self._location = name, shape, dtype, values, location

    def take(self, indices: np.ndarray) -> np.ndarray:
        rows = np.empty((len(indices), *self._shape[1:]), self._dtype)
        as_bytes = rows.reshape(len(rows), -1).view(np.uint8)
        with reading(self._name):
            descriptor, start = self._opened
            for row, offset in zip(as_bytes, (start + indices.astype(np.int64) * as_bytes.shape[1]).tolist()):
                if os.preadv(descriptor, [row.data], offset) != len(row):
                    raise InputError(f"{self._name} has shrunk: expected {self._shape[0]:,} records, found fewer")
        return rows

    @cached_property
    def _opened(self) -> tuple[int, int]:
        path, start = self._location or (None, 0)
        descriptor = os.open(path, os.O_RDONLY) if path else self._unpacked()
        weakref.finalize(self, os.close, descriptor)
        return descriptor, start

    def _unpacked(self) -> int:
        """A file without a name, which goes when it is closed."""
        with tempfile.TemporaryFile() as file, self._values() as stream:
            for piece in pieces(stream):
                try:
                    file.write(piece)
                except OSError as error:
                    where = f"{tempfile.gettempdir()}, which TMPDIR chooses"
                    raise RunError(f"cannot unpack {self._name} into {where}: {error.strerror}") from None
            check_size(self._name, self._shape, self._dtype, file.tell())
            return os.dup(file.fileno())
