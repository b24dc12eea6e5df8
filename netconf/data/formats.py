"""Opens the source that a `store_conf` describes."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError, Problems, suggest
from netconf.config.section import Section
from netconf.data.database import Database, open_database
from netconf.data.datasets import open_dataset
from netconf.data.detect import detect_backend
from netconf.data.hdf5 import Hdf5Source
from netconf.data.idx import open_idx
from netconf.data.image_list import ImageList
from netconf.data.images import Decoding
from netconf.data.kvfile import open_kvfile
from netconf.data.leveldb import LevelDb
from netconf.data.lmdb import Lmdb
from netconf.data.mean_image import read_mean_image
from netconf.data.memory import MemorySource
from netconf.data.npz import is_npy, open_npy, open_npz
from netconf.data.source import Source
from netconf.data.stored import Contents, StoredArray, quoted, shape_text
from netconf.data.streamed import Crop
from netconf.data.textfile import open_textfile

_BACKENDS = ("idx", "npz", "hdf5", "images", "lmdb", "leveldb", "kvfile", "textfile")
_PLANNED_BACKENDS = ("csv", "cifar")
_DATABASES: dict[str, Callable[[Path], Database]] = {"lmdb": Lmdb, "leveldb": LevelDb}
_ORDERED_BACKENDS = (*_DATABASES, "kvfile", "textfile")
_LISTING_BACKENDS = ("images", "hdf5")
_BACKENDS_OF_FIELD = {
    "label_path": ["idx"],
    "separator": ["textfile"],
    "path_prefix": ["images"],
    **{field: ["hdf5"] for field in ("array", "parallel_array")},
    **{field: ["images", *_DATABASES] for field in ("channels", "channel_order", "resize")},
}


def open_source(store: Section, phase: str, default_backend: str | None = None, crop_seed: int | None = None) -> Source:
    """Opens a source without loading it. `phase` is "train", "validation" or "test".

    A source that crops its images as it reads them draws the places from `crop_seed`, or takes the centre.
    """
    shape = () if store.crop_size else tuple(store.shape)
    if store.has("dataset"):
        return _open_named(store, phase, shape)
    if not store.has("path"):
        raise store.error("expected a path or a dataset in store_conf, found neither", "path")
    backend, path = _locate(store, default_backend)
    unused = [field for field, users in _BACKENDS_OF_FIELD.items() if backend not in users]
    _refuse(store, unused, f"backend {backend!r}")
    source = _open(store, backend, path, shape, _crop_on_reading(store, crop_seed))
    if store.has("has_label") and store.has_label and source.label_shape is None:
        raise store.error(f"has_label is true: expected labels for {quoted(path)}, found none", "has_label")
    if shape and shape != source.shape:
        text = f"expected the shape of the records of {source.name}, {list(source.shape)}, found {list(shape)}"
        raise store.error(text, "shape")
    return source


def open_raw_source(conf: Section, backend: str) -> Source:
    """The source of a deprecated data layer: an LMDB database, or a kvfile of `Record` messages."""
    path = conf.find_file("path")
    with blame(conf, "path"):
        if backend == "lmdb":
            return open_database(Lmdb(path), has_label=True)
        return MemorySource(backend, open_kvfile(path, has_label=True, flat=False, kind="Record"))


def shuffles(store: Section, source: Source) -> bool:
    """Whether training shuffles this source. SINGA's and Caffe's formats keep their order unless asked."""
    return store.shuffle if store.has("shuffle") else source.backend not in _ORDERED_BACKENDS


def read_statistic(store: Section, field: str, source: Source) -> np.ndarray:
    """The `mean_file` or `std_file`: one float32 for each element of a record."""
    path = store.find_file(field)
    with blame(store, field):
        if source.backend in (*_DATABASES, "images") and not is_npy(path):
            mean = read_mean_image(path, source.shape)
            contents = Contents(StoredArray(quoted(path), (1, *mean.shape), mean.dtype, lambda: mean), None)
        elif source.backend == "kvfile":
            contents = open_kvfile(path, has_label=False, flat=True)
        elif source.backend == "textfile":
            contents = open_textfile(path, store.separator, has_label=False)
        else:
            array = open_npy(path)
            contents = Contents(array._replace(shape=(1, *array.shape)), None)
        values = MemorySource(source.backend, contents, source.shape).read(np.array([0]))[0].astype(np.float32)
        if field == "std_file" and not values.all():
            element = np.flatnonzero(values == 0)[0]
            raise InputError(f"{quoted(path)} is a divisor: expected no zeros, found one at element {element}")
    return values


def _open(store: Section, backend: str, path: Path, shape: tuple[int, ...], crop: Crop | None) -> Source:
    decoding = _decoding(store, backend)
    contents = None if backend in (*_DATABASES, *_LISTING_BACKENDS) else _open_contents(store, backend, path)
    with blame(store, "path"):
        if contents:
            return MemorySource(backend, contents, shape)
        if backend == "hdf5":
            return Hdf5Source(path, store.array, store.has_label, store.parallel_array)
        if backend == "images":
            return ImageList(path, store.path_prefix, store.has_label, decoding, crop)
        return open_database(_DATABASES[backend](path), store.has_label, shape, decoding, crop)


def _decoding(store: Section, backend: str) -> Decoding:
    if store.channels == 2:
        raise store.error("expected 1 for grey or 3 for colour, found 2", "channels")
    if len(store.resize) not in (0, 2):
        raise store.error(f"expected a height and a width, found {store.resize}", "resize")
    channels = store.channels or (3 if backend == "images" else None)
    return Decoding(channels, store.channel_order == "BGR", tuple(store.resize))


def _crop_on_reading(store: Section, seed: int | None) -> Crop | None:
    """Images may differ in size if they are cropped as they are read, which a statistic for each pixel rules out."""
    if not store.crop_size or store.has("mean_file") or store.has("std_file"):
        return None
    return Crop(store.crop_size, seed)


def _open_named(store: Section, phase: str, shape: tuple[int, ...]) -> Source:
    _refuse(store, ["path", "backend", *_BACKENDS_OF_FIELD], "dataset")
    with blame(store, "dataset"):
        contents, class_names = open_dataset(store.dataset, phase)
        source = MemorySource("idx", contents if store.has_label else contents._replace(labels=None), shape)
    source.name, source.class_names = f"dataset {store.dataset!r}", class_names
    return source


def _locate(store: Section, default_backend: str | None) -> tuple[str, Path]:
    """The back end, written or detected, and the file or folder that it reads."""
    backend = store.backend if store.has("backend") else default_backend
    if backend in _PLANNED_BACKENDS:
        raise store.error(f"backend {backend!r} is not supported yet; use one of {', '.join(_BACKENDS)}", "backend")
    if backend is not None and backend not in _BACKENDS:
        raise store.error(f"unknown backend {backend!r}{suggest(backend, _BACKENDS)}", "backend")
    path = store.find_file("path")
    with blame(store, "path"):
        detected = detect_backend(path)
        if backend is None:
            if detected is None:
                raise InputError(f"{quoted(path)} is in no known format: expected one of {', '.join(_BACKENDS)}")
            return detected, path
        if detected not in (backend, None) and not (detected == "textfile" and backend in _LISTING_BACKENDS):
            raise InputError(f"expected backend {backend!r} in {quoted(path)}, found what looks like {detected!r}")
    return backend, path


def _open_contents(store: Section, backend: str, path: Path) -> Contents:
    if backend == "idx":
        return _open_idx_pair(store, path)
    with blame(store, "path"):
        if backend == "npz":
            return open_npz(path, store.has_label)
        if backend == "kvfile":
            return open_kvfile(path, store.has_label, flat=bool(store.shape))
        return open_textfile(path, store.separator, store.has_label)


def _open_idx_pair(store: Section, path: Path) -> Contents:
    with blame(store, "path"):
        records = open_idx(path)
    if not store.has_label:
        _refuse(store, ["label_path"], "has_label: false")
    if not store.has("label_path"):
        return Contents(records, None)
    label_path = store.find_file("label_path")
    with blame(store, "label_path"):
        labels = open_idx(label_path)
        if len(records.shape) == 1 < len(labels.shape):
            raise InputError(
                f"path and label_path seem to be swapped: expected records in {records.name}, found single values, "
                f"while the labels in {labels.name} are {shape_text(labels.shape[1:])} each"
            )
    return Contents(records, labels)


def _refuse(store: Section, fields: list[str], reason: str) -> None:
    problems = Problems()
    for field in filter(store.has, fields):
        problems.add(store.error(f"{field} has no effect together with {reason}; remove one of them", field))
    problems.raise_any()


@contextmanager
def blame(store: Section, field: str) -> Iterator[None]:
    """Gives a reader's error the place of the field that led to it."""
    try:
        yield
    except InputError as error:
        raise store.error(str(error), field) from error
