"""Opens the source that a `store_conf` describes."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError, Problems, suggest
from netconf.config.section import Section
from netconf.data.datasets import open_dataset
from netconf.data.detect import detect_backend
from netconf.data.idx import open_idx
from netconf.data.kvfile import open_kvfile
from netconf.data.lmdb import open_lmdb
from netconf.data.memory import MemorySource
from netconf.data.npz import open_npy, open_npz
from netconf.data.source import Source
from netconf.data.stored import Contents, quoted, shape_text
from netconf.data.textfile import open_textfile

_BACKENDS = ("idx", "npz", "lmdb", "kvfile", "textfile")
_PLANNED_BACKENDS = ("csv", "images", "hdf5", "cifar")
_ORDERED_BACKENDS = ("lmdb", "kvfile", "textfile")
_BACKEND_OF_FIELD = {"label_path": "idx", "separator": "textfile"}


def open_source(store: Section, phase: str, default_backend: str | None = None) -> Source:
    """Opens a source without loading it. `phase` is "train", "validation" or "test"."""
    shape = tuple(store.shape)
    if store.has("dataset"):
        return _open_named(store, phase, shape)
    if not store.has("path"):
        raise store.error("expected a path or a dataset in store_conf, found neither", "path")
    backend, path = _locate(store, default_backend)
    unused = [field for field, user in _BACKEND_OF_FIELD.items() if user != backend]
    _refuse(store, unused, f"backend {backend!r}")
    contents = _open_contents(store, backend, path)
    if store.has("has_label") and store.has_label and contents.labels is None:
        raise store.error(f"has_label is true: expected labels for {quoted(path)}, found none", "has_label")
    with blame(store, "path"):
        return _in_memory(backend, contents, shape)


def open_raw_source(conf: Section, backend: str) -> Source:
    """The source of a deprecated data layer: an LMDB database, or a kvfile of `Record` messages."""
    path = conf.find_file("path")
    with blame(conf, "path"):
        if backend == "lmdb":
            return _in_memory(backend, open_lmdb(path, has_label=True))
        return _in_memory(backend, open_kvfile(path, has_label=True, flat=False, kind="Record"))


def shuffles(store: Section, source: Source) -> bool:
    """Whether training shuffles this source. SINGA's and Caffe's formats keep their order unless asked."""
    return store.shuffle if store.has("shuffle") else source.backend not in _ORDERED_BACKENDS


def read_statistic(store: Section, field: str, source: Source) -> np.ndarray:
    """The `mean_file` or `std_file`: one float32 for each element of a record."""
    path = store.find_file(field)
    with blame(store, field):
        if source.backend == "kvfile":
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


def _in_memory(backend: str, contents: Contents, shape: tuple[int, ...] = ()) -> Source:
    if backend == "lmdb":  # a Datum says which axis holds the channels, so there is nothing to infer
        shape = shape or contents.records.shape[1:]
    return MemorySource(backend, contents, shape)


def _open_named(store: Section, phase: str, shape: tuple[int, ...]) -> Source:
    _refuse(store, ["path", "backend", *_BACKEND_OF_FIELD], "dataset")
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
            if detected in _PLANNED_BACKENDS:
                raise InputError(f"{quoted(path)} needs backend {detected!r}, which is not supported yet")
            return detected, path
        if detected != backend and detected in _BACKENDS:
            raise InputError(f"expected backend {backend!r} in {quoted(path)}, found what looks like {detected!r}")
    return backend, path


def _open_contents(store: Section, backend: str, path: Path) -> Contents:
    if backend == "idx":
        return _open_idx_pair(store, path)
    with blame(store, "path"):
        if backend == "npz":
            return open_npz(path, store.has_label)
        if backend == "lmdb":
            return open_lmdb(path, store.has_label)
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
