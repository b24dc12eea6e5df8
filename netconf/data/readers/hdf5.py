"""Reads and writes HDF5 files, whose arrays have a row for each record."""

import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from netconf.config.errors import InputError
from netconf.config.extras import import_extra
from netconf.data.listing import find_listed
from netconf.data.source import FINGERPRINTED_RECORDS, Batch, Source, fingerprint_of
from netconf.data.stored import is_small, quoted, read_lines, shape_text


class Hdf5Source(Source):
    """One file, or those of a list in turn. Records keep their stored shape."""

    backend, dtype = "hdf5", np.float32

    def __init__(
        self, path: Path, array: str, has_label: bool, parallel: Sequence[str] = (), label_array: str = ""
    ) -> None:
        """Without `label_array`, the labels are the array "label", if there is one."""
        self.name, files = f"array {array!r} of {quoted(path)}", _files_in(path)
        with _opened(files[0]) as first:
            has_label = has_label and bool(label_array or (array != "label" and "label" in first))
        names = [array, *[label_array or "label"] * has_label]
        shapes = [_shapes_in(file, [*names, *parallel]) for file in files]
        self._records, *labels = (_Rows(name, files, [each[name] for each in shapes]) for name in names)
        self._labels = labels[0] if labels else None
        self.file_counts = tuple(each[array][0] for each in shapes)
        self.count, self.shape = sum(self.file_counts), self._records.shape
        if not self.count or 0 in self.shape:
            raise InputError(f"{self.name} holds no records: found shape {shapes[0][array]}")
        self.label_shape = None if not labels else () if labels[0].shape == (1,) else labels[0].shape
        self.streamed = not all(rows.is_small for rows in (self._records, *labels))

    def load(self) -> None:
        if not self.streamed:
            self.batch(np.arange(1), 0)

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self._records.take(indices)

    @cached_property
    def labels(self) -> np.ndarray | None:
        return None if self.streamed else self._labels_at(np.arange(self.count))

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        return Batch(self.read(indices), self._labels_at(indices))

    def _labels_at(self, indices: np.ndarray) -> np.ndarray | None:
        return self._labels.take(indices).reshape(-1, *self.label_shape or ()) if self._labels else None

    @cached_property
    def fingerprint(self) -> str:
        arrays = self.batch(np.arange(min(self.count, FINGERPRINTED_RECORDS) if self.streamed else self.count), 0)
        has_small_labels = self.streamed and self._labels and self._labels.is_small
        return fingerprint_of(
            self.count, [*arrays, self._labels_at(np.arange(self.count)) if has_small_labels else None]
        )


class _Rows:
    """The arrays of one name in several files, end to end."""

    def __init__(self, name: str, files: list[Path], shapes: list[tuple[int, ...]]) -> None:
        self._name, self._files, self.shape = name, files, shapes[0][1:]
        for file, shape in zip(files, shapes):
            if shape[1:] != self.shape:
                expected = f"records of {shape_text(self.shape)}, as in {quoted(files[0])}"
                raise InputError(
                    f"array {name!r} of {quoted(file)}: expected {expected}, found {shape_text(shape[1:])}"
                )
        self._starts = np.cumsum([0, *(shape[0] for shape in shapes)])
        self.is_small = is_small(4 * int(self._starts[-1]) * math.prod(self.shape))
        self._unpacked: tuple[Path | None, np.ndarray] = None, np.empty(0)

    def take(self, indices: np.ndarray) -> np.ndarray:
        return self._whole.take(indices, axis=0) if self.is_small else self._read(indices)

    @cached_property
    def _whole(self) -> np.ndarray:
        return self._read(np.arange(self._starts[-1]))

    def _read(self, indices: np.ndarray) -> np.ndarray:
        values = np.empty((len(indices), *self.shape), np.float32)
        owners = np.searchsorted(self._starts, indices, side="right") - 1
        for owner in np.unique(owners):
            rows, places = np.unique(indices[owners == owner] - self._starts[owner], return_inverse=True)
            values[owners == owner] = self._read_rows(self._files[owner], rows)[places]
        return values

    def _read_rows(self, path: Path, rows: np.ndarray) -> np.ndarray:
        """`rows` increase, as the library demands."""
        unpacked_path, unpacked = self._unpacked
        if path == unpacked_path:
            stored = unpacked[rows]
        else:
            with _opened(path) as file:
                array = file[self._name]
                if rows[-1] - rows[0] + 1 == len(rows):
                    stored = array[rows[0] : rows[-1] + 1]
                elif array.compression and is_small(array.nbytes):  # scattered rows would unpack it again and again
                    self._unpacked = path, (unpacked := array[()])
                    stored = unpacked[rows]
                else:
                    stored = array[rows]
        with np.errstate(over="ignore"):
            values = stored.astype(np.float32, copy=False)
        if not (finite := np.isfinite(values)).all():
            place = f"row {rows[np.argwhere(~finite)[0, 0]]} of array {self._name!r} of {quoted(path)}"
            raise InputError(f"{place}: expected finite float32 values, found {stored[~finite][0]}")
        return values


def keep_rows(path: Path, count: int) -> int:
    """Cuts back what `append_rows` wrote to at most `count` rows, and returns how many are left."""
    with _h5py().File(path, "a" if count else "w") as file:
        count = min([count, *map(len, file.values())]) if len(file) else 0
        for array in file.values():
            array.resize(count, axis=0)
    return count


def append_rows(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    with _h5py().File(path, "a") as file:
        for name, rows in arrays.items():
            if name in file:
                file[name].resize(len(file[name]) + len(rows), axis=0)
                file[name][-len(rows) :] = rows
            else:
                file.create_dataset(name, data=rows, maxshape=(None, *rows.shape[1:]))


def holds_only(path: Path, names: Collection[str]) -> bool:
    """Whether this is a file that `append_rows` could have made of such arrays."""
    try:
        with _opened(path) as file:
            return all(name in names and getattr(file[name], "maxshape", ())[:1] == (None,) for name in file)
    except InputError:
        return False


def _files_in(path: Path) -> list[Path]:
    if _h5py().is_hdf5(path):
        return [path]
    files = [find_listed(name, path, number) for number, line in read_lines(path).items() for name in line.split()]
    if not files:
        raise InputError(f"{quoted(path)} is empty: expected the name of at least one HDF5 file")
    return files


def _shapes_in(path: Path, names: list[str]) -> dict[str, tuple[int, ...]]:
    shapes = {}
    with _opened(path) as file:
        for name in names:
            if not hasattr(array := file.get(name or "/"), "shape"):
                raise InputError(f"{quoted(path)} has no array {name!r}: found {', '.join(map(repr, file)) or 'none'}")
            what, shapes[name] = f"array {name!r} of {quoted(path)}", array.shape
            if not array.shape or array.dtype.kind not in "buif":
                raise InputError(f"{what}: expected rows of numbers, found shape {array.shape} of {array.dtype}")
            if array.shape[0] != (count := shapes[names[0]][0]):
                raise InputError(f"{what}: expected {count:,} rows, as {names[0]!r} has, found {array.shape[0]:,}")
    return shapes


def _h5py() -> Any:
    return import_extra("h5py", "hdf5", "HDF5")


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        with _h5py().File(path, "r") as file:
            yield file
    except (OSError, KeyError, IndexError) as error:
        raise InputError(f"cannot read {quoted(path)} as an HDF5 file: {error}") from error
