"""What every source of records offers, wherever it keeps them."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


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

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A checksum of the records and labels, by which a resumed run notices changed data."""


class _View(Source):
    """Gives what another source does."""

    def __init__(self, source: Source) -> None:
        self._source, self.name, self.backend, self.count = source, source.name, source.backend, source.count
        self.shape, self.dtype, self.label_shape = source.shape, source.dtype, source.label_shape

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


class RecordNumbers(_View):
    """Another source's labels, with each record's number in place of the record."""

    def __init__(self, source: Source) -> None:
        super().__init__(source)
        self.shape, self.dtype = (), np.int32

    def read(self, indices: np.ndarray) -> np.ndarray:
        return indices.astype(np.int32)


class Checked(_View):
    """Another source, each of whose batches passes `check`, which also gets the numbers of its records."""

    def __init__(self, source: Source, check: Callable[[Batch, np.ndarray], None]) -> None:
        super().__init__(source)
        self._check = check

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        self._check(batch := self._source.batch(indices, position), indices)
        return batch
