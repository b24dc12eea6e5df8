"""What every source of records offers, wherever it keeps them."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

FINGERPRINTED_RECORDS = 64  # of a source that is too large to read for that


class Batch(NamedTuple):
    data: np.ndarray
    labels: np.ndarray | None


class Source(ABC):
    """Numbered records of one shape, with or without labels.

    Opening a source sets the attributes below and reads as little as it can. Every failure is an `InputError`.
    """

    name: str  # for messages, already quoted
    backend: str
    count: int
    shape: tuple[int, ...]  # of one record, channels first
    dtype: type[np.generic]  # of what `read` gives: uint8 or float32
    label_shape: tuple[int, ...] | None  # of one label, or None without labels
    class_names: list[str] | None = None
    fitted: dict | None = None  # what it learnt from the training rows, as JSON; testing and predicting get it back
    wording: str | None = None  # a checksum of any texts that its records stand for, which `fingerprint` leaves out
    uncropped_shape: tuple[int, ...] | None = None  # of the raw records in a database, which may be cropped as read
    streamed = False  # whether records are read, and validated, only when a batch needs them
    file_counts: tuple[int, ...] = ()  # if a shuffle is to keep each file's records together: how many each has

    @abstractmethod
    def load(self) -> None:
        """Reads and validates, once, all that is kept in memory. The members below do so on first use."""

    @abstractmethod
    def read(self, indices: np.ndarray) -> np.ndarray:
        """The raw records with these numbers, in a new C-contiguous array."""

    @property
    @abstractmethod
    def labels(self) -> np.ndarray | None:
        """The labels of all records, as float32, if they are kept in memory."""

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        """These records with their labels. `position` is that of the first in the stream, and seeds any draws."""
        labels = self.labels
        return Batch(self.read(indices), None if labels is None else labels.take(indices, axis=0))

    def record_name(self, number: int) -> str:
        """The file or row that a record comes from."""
        return f"record {number}"

    def subset(self, numbers: np.ndarray) -> "Source":
        """The records with these increasing numbers."""
        return _Subset(self, numbers)

    @property
    def strata(self) -> np.ndarray | None:
        """Each record's class, if a holdout is to take its share of each."""
        return None

    @property
    def file_hashes(self) -> np.ndarray | None:
        """If each record is a file of its own: a hash of its bytes. It goes into stored fingerprints."""
        return None

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A checksum of the records and labels, by which a resumed run notices changed data."""


def has_label_images(source: Any) -> bool:
    """Whether a source, or its form, has a label for each pixel, which has to move with it."""
    return len(source.shape) == 3 and (source.label_shape or ())[-2:] == source.shape[1:]


def shared_file_count(part: Source, whole: Source) -> int | None:
    """How many files of `part` are also in `whole`, themselves or as copies. None unless both consist of files."""
    if (wanted := part.file_hashes) is None or (present := whole.file_hashes) is None:
        return None
    return int(np.isin(wanted, present).sum())


def fingerprint_of(count: int, arrays: Iterable[np.ndarray | None]) -> str:
    return "-".join([str(count), *(f"{zlib.crc32(array.data):08x}" for array in arrays if array is not None)])


class View(Source):
    """Gives what another source does."""

    def __init__(self, source: Source) -> None:
        self._source, self.name, self.backend, self.count = source, source.name, source.backend, source.count
        self.shape, self.dtype, self.label_shape = source.shape, source.dtype, source.label_shape
        self.class_names, self.fitted, self.uncropped_shape = source.class_names, source.fitted, source.uncropped_shape
        self.streamed, self.file_counts, self.wording = source.streamed, source.file_counts, source.wording

    def record_name(self, number: int) -> str:
        return self._source.record_name(number)

    def load(self) -> None:
        self._source.load()

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self._source.read(indices)

    @property
    def labels(self) -> np.ndarray | None:
        return self._source.labels

    @property
    def fingerprint(self) -> str:
        return self._source.fingerprint


class _Subset(View):
    def __init__(self, source: Source, numbers: np.ndarray) -> None:
        super().__init__(source)
        self._numbers, self.count = numbers, len(numbers)
        self.file_counts = tuple(np.diff(np.searchsorted(numbers, np.cumsum([0, *source.file_counts]))).tolist())

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self._source.read(self._numbers[indices])

    @cached_property
    def labels(self) -> np.ndarray | None:
        return None if (labels := self._source.labels) is None else labels[self._numbers]

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        return self._source.batch(self._numbers[indices], position)

    def record_name(self, number: int) -> str:
        return self._source.record_name(int(self._numbers[number]))

    @property
    def fingerprint(self) -> str:
        return f"{self.count}-of-{self._source.fingerprint}"


class RecordNumbers(View):
    """Another source's labels, with each record's number in place of the record."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.shape, self.dtype = (), np.int32

    def read(self, indices: np.ndarray) -> np.ndarray:
        return indices.astype(np.int32)


class Checked(View):
    """Another source, each of whose batches passes `check`, which also gets the numbers of its records."""

    def __init__(self, source: Source, check: Callable[[Batch, np.ndarray], None]) -> None:
        super().__init__(source)
        self._check = check

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        self._check(batch := self._source.batch(indices, position), indices)
        return batch
