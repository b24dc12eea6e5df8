"""Reads whatever a user gives to predict on, a batch at a time."""

import copy
import logging
import math
import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from netconf.api.predicting.preprocessing import Preprocessing
from netconf.api.predicting.records import as_records, is_one_record
from netconf.backends.parallel import on_threads
from netconf.config.errors import InputError
from netconf.config.paths import as_path, exists, suggest_file
from netconf.config.tree import printable
from netconf.data.detect import TEXT_BACKENDS, detect_backend
from netconf.data.formats import DATABASES
from netconf.data.images.decoding import Decoding, decoding_faults
from netconf.data.images.folders import is_image_file, list_folder
from netconf.data.images.lists import read_image_list
from netconf.data.listing import Listing, find_listed
from netconf.data.readers.cifar import open_cifar
from netconf.data.readers.database import open_database
from netconf.data.readers.hdf5 import Hdf5Source
from netconf.data.readers.idx import open_idx
from netconf.data.readers.kvfile import open_kvfile
from netconf.data.readers.npz import array_names, open_npy, open_npz
from netconf.data.readers.textfile import open_textfile
from netconf.data.stored import StoredArray, quoted, shape_text
from netconf.data.tables.source import named_batches
from netconf.layers.arrays import as_numbers

_log = logging.getLogger(__name__)


class Chunk(NamedTuple):
    names: Sequence[str]
    records: np.ndarray  # not yet normalised


class InputReader:
    def __init__(self, how: Preprocessing, batch_size: int, skip_unreadable: bool = False) -> None:
        self._how, self._batch_size, self._skips = how, batch_size, skip_unreadable
        self.skipped: list[str] = []

    def chunks(self, inputs: Any) -> Iterator[Chunk]:
        """`inputs` is a path, an array, one of Pillow's images, or a list of those. Their order is kept."""
        items = [_checked_path(each) if isinstance(each, str | os.PathLike) else each for each in _as_items(inputs)]
        if not items:
            raise InputError("expected files or arrays to predict on, found none")
        for kind, group in groupby(items, _kind):
            if kind == "image file":
                yield from self._of_images(Listing(Path(), list(map(str, group))))
            elif kind == "path":
                for path in group:
                    yield from self._of_path(path)
            else:
                yield from self._of_values(list(group))

    def _parts(self, count: int) -> Iterator[range]:
        return (range(start, min(start + self._batch_size, count)) for start in range(0, count, self._batch_size))

    def _of_values(self, values: list) -> Iterator[Chunk]:
        arrays = [self._as_batch(each) for each in values]
        if len(arrays) == 1:
            return self._of_rows("the array", len(arrays[0]), arrays[0].__getitem__, is_ready=_is_picture(values[0]))
        ready = [
            array if _is_picture(value) else as_records(array, self._how, f"input {i}")
            for i, (value, array) in enumerate(zip(values, arrays))
        ]
        records = np.concatenate(ready)
        return self._of_rows("the arrays", len(records), records.__getitem__, is_ready=True)

    def _as_batch(self, value: Any) -> np.ndarray:
        if _is_picture(value):
            with decoding_faults("the image"):
                pixels = self._decoding("an image").picture_of(copy.copy(value), "the image").values
            return pixels.reshape(1, *self._how.record_shape)
        array = np.asarray(value, object) if self._how.fitted else as_numbers(value, "an input")
        if not array.size:
            raise InputError(f"expected an array of records, found one of shape {array.shape}")
        return array[None] if is_one_record(array.shape, self._how) else array

    def _of_rows(
        self, name: str, count: int, take: Callable[[np.ndarray], np.ndarray], is_ready: bool = False
    ) -> Iterator[Chunk]:
        for part in self._parts(count):
            rows = take(np.array(part))
            records = rows if is_ready else as_records(rows, self._how, printable(name))
            yield Chunk([f"{name}:{i}" for i in part], records)

    def _of_path(self, path: Path) -> Iterator[Chunk]:
        backend, store = detect_backend(path), self._how.store
        if self._how.fitted and backend in TEXT_BACKENDS and path.is_file():
            return (Chunk(*each) for each in named_batches(path, store, self._how.fitted, self._batch_size))
        if backend == "images":
            listing = list_folder(path, has_label=False) if path.is_dir() else _listed(path, store.path_prefix)
            return self._of_images(listing)
        if backend == "hdf5":
            source = Hdf5Source(path, store.array, has_label=False)
            return self._of_rows(str(path), source.count, source.read)
        if backend in DATABASES:
            records = open_database(DATABASES[backend](path), False, (), self._how.decoding or Decoding())
            return self._of_rows(str(path), records.count, records.read, records.shape == self._how.record_shape)
        array = self._open_array(backend, path)
        if not math.prod(array.shape):
            raise InputError(f"{array.name} holds no records: found shape {array.shape}")
        # A file's matrix is rows of records, or else just the right size: a wrong width must not pass for a picture.
        is_rows = len(array.shape) == 2 and (backend in TEXT_BACKENDS or array.shape != self._how.record_shape[-2:])
        if not is_rows and is_one_record(array.shape, self._how):
            return iter([Chunk([str(path)], as_records(array.read().reshape(1, *array.shape), self._how, array.name))])
        return self._of_rows(str(path), array.shape[0], array.rows())

    def _open_array(self, backend: str | None, path: Path) -> StoredArray:
        store, size = self._how.store, math.prod(self._how.record_shape)
        if backend == "npz":
            names = array_names(path)
            return open_npz(path, False, names[0] if len(names) == 1 else store.array).records
        if backend in ("npy", "idx"):
            return open_npy(path) if backend == "npy" else open_idx(path)
        if backend == "cifar":
            return open_cifar(path, training=False, has_label=False)[0].records
        if backend == "kvfile":
            return open_kvfile(path, has_label=False, flat=False).records
        if backend in ("textfile", "csv"):
            rows = open_textfile(path, store.separator, has_label=False).records
            return open_textfile(path, store.separator, has_label=True).records if rows.shape[1] == size + 1 else rows
        raise InputError(f"{quoted(path)} is in no known format: expected an image, a folder, a table or an array")

    def _decoding(self, found: str) -> Decoding:
        decoding = self._how.decoding
        if decoding is None or decoding.channels not in (1, 3, 4):
            expected = "a table" if self._how.fitted else f"arrays of {shape_text(self._how.record_shape)}"
            raise InputError(f"expected {expected}, as this net reads, found {found}")
        return decoding

    def _of_images(self, listing: Listing) -> Iterator[Chunk]:
        decoding = self._decoding(f"the image {listing.files[0]!r}")
        for note in listing.notes:
            _log.info("%s", note)

        def read(number: int) -> np.ndarray | InputError:
            try:
                return decoding.pixels(*listing.content(listing.files[number], number)).reshape(self._how.record_shape)
            except InputError as error:
                return error

        for part in self._parts(len(listing.files)):
            results = list(zip(listing.files[part.start : part.stop], on_threads(read, part)))
            self._skip({name: each for name, each in results if isinstance(each, InputError)})
            if images := [(name, each) for name, each in results if isinstance(each, np.ndarray)]:
                yield Chunk([name for name, _ in images], np.stack([each for _, each in images]))

    def _skip(self, faults: dict[str, InputError]) -> None:
        if faults and not self._skips:
            raise InputError(*map(str, faults.values()))
        self.skipped += faults
        for error in faults.values():
            _log.info("Leaving out %s", error)


def listed_images(path: Path, how: Preprocessing) -> list[Path]:
    """Empty unless the file is a list of images."""
    if not (exists(path) and path.is_file()) or is_image_file(path) or detect_backend(path) != "images":
        return []
    listing = _listed(path, how.store.path_prefix)
    places = (folder / name.replace("\\", "/") for name in listing.files for folder in (Path(), path.parent))
    return list(filter(exists, places))


def _listed(path: Path, prefix: str) -> Listing:
    """A new list need not share the `path_prefix` of the job's own."""
    for each in (prefix, "") if prefix else ():
        with suppress(InputError):
            listing = read_image_list(path, each, False)
            find_listed(listing.files[0], path, 1)
            return listing
    return read_image_list(path, prefix, False)


def _as_items(inputs: Any) -> Sequence[Any]:
    """A list of numbers is one array."""
    is_list = isinstance(inputs, list | tuple)
    return inputs if is_list and not (inputs and all(isinstance(each, int | float) for each in inputs)) else [inputs]


def _checked_path(name: str | os.PathLike) -> Path:
    if not exists(path := as_path(name, "an input")):
        raise InputError(f"{printable(str(path))}: no such file{suggest_file([path])}")
    if not (path.is_file() or path.is_dir()):
        raise InputError(f"{printable(str(path))}: expected a file or a folder, found a pipe or a device")
    return path


def _kind(item: Any) -> str:
    if not isinstance(item, Path):
        return "values"
    return "image file" if item.is_file() and is_image_file(item) else "path"


def _is_picture(value: Any) -> bool:
    return hasattr(value, "getexif")
