"""Opens the source that a `store_conf` describes."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import NamedTuple

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.classes import written_class_names
from netconf.data.datasets import open_dataset
from netconf.data.detect import locate
from netconf.data.fields import DATABASE_BACKENDS, blame, refuse, unused_fields
from netconf.data.holdout import rows_for
from netconf.data.images.decoding import Decoding, read_decoding
from netconf.data.images.folders import list_folder
from netconf.data.images.framing import is_resized
from netconf.data.images.labels import lists_numbers, read_labels
from netconf.data.images.lists import read_image_list
from netconf.data.images.reframed import Reframed
from netconf.data.images.source import ImageFiles
from netconf.data.listing import Listing
from netconf.data.memory import MemorySource, open_arrays
from netconf.data.readers.cifar import open_cifar
from netconf.data.readers.database import Database, open_database
from netconf.data.readers.hdf5 import Hdf5Source
from netconf.data.readers.idx import open_idx
from netconf.data.readers.kvfile import open_kvfile
from netconf.data.readers.leveldb import LevelDb
from netconf.data.readers.lmdb import Lmdb
from netconf.data.readers.npz import is_npy, open_npy, open_npz
from netconf.data.readers.textfile import open_textfile
from netconf.data.source import Source
from netconf.data.stored import Contents, shape_text
from netconf.data.tables.source import TableSource

DATABASES: dict[str, Callable[[Path], Database]] = {"lmdb": Lmdb, "leveldb": LevelDb}
_ORDERED_BACKENDS = (*DATABASE_BACKENDS, "kvfile", "textfile")
_FRAMING_BACKENDS = ("images", *DATABASE_BACKENDS)  # which resize and crop as they read


class FromTraining(NamedTuple):
    class_names: list[str] | None = None
    fitted: dict | None = None


def open_source(store: Section, phase: str, default_backend: str | None = None) -> Source:
    """Opens a source without loading it or cropping at random. `phase` is "train", "validation" or "test"."""
    return Opening(store, phase, default_backend).source()


def open_raw_source(conf: Section, backend: str) -> Source:
    """The source of a deprecated data layer: an LMDB database, or a kvfile of `Record` messages."""
    path = conf.find_file("path")
    with blame(conf, "path"):
        if backend == "lmdb":
            return open_database(Lmdb(path), has_label=True)
        return MemorySource(backend, open_kvfile(path, has_label=True, flat=False, kind="Record"))


def names_data(store: Section) -> bool:
    return store.has("path") or store.has("dataset")


def shuffles(store: Section, source: Source) -> bool:
    """Whether training shuffles this source. SINGA's and Caffe's formats keep their order unless asked."""
    return store.shuffle if store.has("shuffle") else source.backend not in _ORDERED_BACKENDS


@dataclass(frozen=True)
class Opening:
    store: Section
    phase: str
    default_backend: str | None = None
    seed: int | None = None  # for random crops, which only training has
    from_training: Callable[[], FromTraining] = FromTraining
    shared: dict[Section, Source] = field(default_factory=dict)  # what the phases of a holdout divide
    known_names: Callable[[], list[str] | None] | None = None  # in place of only those that the store writes

    def source(self) -> Source:
        store = self.store
        source = self.shared.get(store) or self._whole()
        if store.holdout:
            if source.backend not in _FRAMING_BACKENDS:
                self.shared[store] = source
            with blame(store, "holdout"):
                source = source.subset(rows_for(self.phase, source.count, store.holdout, source.strata))
        if source.backend not in _FRAMING_BACKENDS and self._changes_images:
            source = self._reframed(source)
        if store.has("has_label") and store.has_label and source.label_shape is None:
            raise store.error(f"has_label is true: expected labels for {source.name}, found none", "has_label")
        if store.shape and not store.crop_size and tuple(store.shape) != source.shape:
            text = f"expected the shape of the records of {source.name}, {list(source.shape)}, found {store.shape}"
            raise store.error(text, "shape")
        if not source.fitted:  # a table has already taken the written names into account
            source.class_names = self._written_names or source.class_names
        return source

    @cached_property
    def _written_names(self) -> list[str] | None:
        return self.known_names() if self.known_names else written_class_names(self.store)

    @property
    def _changes_images(self) -> bool:
        return is_resized(self.store) or self.store.has("channels")

    @property
    def _stored_shape(self) -> tuple[int, ...]:
        """`shape` says how to read a stored record only if nothing changes it afterwards."""
        store = self.store
        return () if store.crop_size or store.resize or store.resize_shorter or store.channels else tuple(store.shape)

    @property
    def _split(self) -> str:
        return "train" if self.store.holdout else self.phase

    def _reframed(self, source: Source) -> Source:
        store = self.store
        channels = store.channels or (store.shape[0] if len(store.shape) == 3 else None)
        framing = read_decoding(store, self.seed, of_files=False).framing
        with blame(store, "path"):
            return Reframed(source, framing, channels)

    def _whole(self) -> Source:
        store = self.store
        if store.has("dataset"):
            return self._named()
        if not store.has("path"):
            raise store.error("expected a path or a dataset in store_conf, found neither", "path")
        backend, path = locate(store, self.default_backend)
        refuse(store, unused_fields(backend), f"backend {backend!r}")
        if not store.has_label:
            refuse(store, ["label_path", "label_array"], "has_label: false")
        if backend == "images":
            return self._images(path)
        decoding = read_decoding(store, self.seed, of_files=False)
        if backend == "csv":
            return self._table(path)
        if backend in ("idx", "npy"):
            contents = _open_pair(store, path)
            with blame(store, "path"):
                return open_arrays(backend, contents, self._stored_shape)
        with blame(store, "path"):
            return self._self_contained(backend, path, decoding)

    def _self_contained(self, backend: str, path: Path, decoding: Decoding) -> Source:
        """A source whose records and labels both come from `path`."""
        store, shape, class_names = self.store, self._stored_shape, None
        if backend in DATABASES:
            return open_database(DATABASES[backend](path), store.has_label, shape, decoding)
        if backend == "hdf5":
            label_array = store.label_array if store.has("label_array") else ""
            return Hdf5Source(path, store.array, store.has_label, store.parallel_array, label_array)
        if backend == "cifar":
            contents, class_names = open_cifar(path, self._split == "train", store.has_label)
        elif backend == "npz":
            contents = open_npz(path, store.has_label, store.array, store.label_array)
        elif backend == "kvfile":
            contents = open_kvfile(path, store.has_label, flat=bool(shape))
        else:
            contents = open_textfile(path, store.separator, store.has_label)
        source = open_arrays(backend, contents, shape)
        source.class_names = class_names
        return source

    def _table(self, path: Path) -> Source:
        fitted, training_rows = self.from_training().fitted, partial(rows_for, "train", share=self.store.holdout)
        with blame(self.store, "path"):
            return TableSource(path, self.store, fitted, training_rows)

    def _named(self) -> Source:
        store = self.store
        refuse(store, ["path", "backend", *unused_fields(None)], "dataset")
        with blame(store, "dataset"):
            contents, class_names = open_dataset(store.dataset, self._split)
            if not store.has_label:
                contents = contents._replace(labels=None)
            source = open_arrays("idx", contents, self._stored_shape)
        source.name, source.class_names = f"dataset {store.dataset!r}", class_names
        return source

    def _images(self, path: Path) -> Source:
        store = self.store
        decoding, listing = read_decoding(store, self.seed, of_files=True), _list_images(store, path)
        names = self._written_names
        try:
            names = names or (self.from_training().class_names if listing.labels else None)
        except InputError:
            if not lists_numbers(listing):  # which can be tested without the training files
                raise
        with blame(store, "path"):
            labels, names = read_labels(listing, names, self._split == "train")
            source = ImageFiles(listing, labels, decoding, store.skip_unreadable)
        source.class_names = names
        return source


def _list_images(store: Section, path: Path) -> Listing:
    if path.is_dir():
        refuse(store, ["path_prefix"], "a folder")
        label_folder = store.find_file("label_path") if store.has("label_path") else None
        with blame(store, "path"):
            return list_folder(path, store.has_label, label_folder)
    refuse(store, ["label_path"], "a list")
    with blame(store, "path"):
        return read_image_list(path, store.path_prefix, store.has_label)


def _open_pair(store: Section, path: Path) -> Contents:
    """Records and labels, each in an idx or npy file."""
    with blame(store, "path"):
        records = open_npy(path) if is_npy(path) else open_idx(path)
    if not store.has("label_path"):
        return Contents(records, None)
    label_path = store.find_file("label_path")
    with blame(store, "label_path"):
        labels = open_npy(label_path) if is_npy(label_path) else open_idx(label_path)
        if len(records.shape) == 1 < len(labels.shape):
            raise InputError(
                f"path and label_path seem to be swapped: expected records in {records.name}, found single values, "
                f"while the labels in {labels.name} are {shape_text(labels.shape[1:])} each"
            )
    return Contents(records, labels)
