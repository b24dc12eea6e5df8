"""What every source of records offers, wherever it keeps them."""

from abc import ABC, abstractmethod

import numpy as np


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

    @abstractmethod
    def load(self) -> None:
        """Reads and validates everything, once. The members below do so on first use."""

    @abstractmethod
    def read(self, indices: np.ndarray) -> np.ndarray:
        """The raw records with these numbers, in a new C-contiguous array."""

    @property
    @abstractmethod
    def labels(self) -> np.ndarray | None:
        """The labels of all records, as float32."""

    @property
    @abstractmethod
    def fingerprint(self) -> str:
        """A checksum of the records and labels, by which a resumed run notices changed data."""


class RecordNumbers(Source):
    """Another source's labels, with each record's number in place of the record."""

    def __init__(self, source: Source) -> None:
        self._source, self.name, self.backend, self.count = source, source.name, source.backend, source.count
        self.shape, self.dtype, self.label_shape = (), np.int32, source.label_shape

    def load(self) -> None:
        self._source.load()

    def read(self, indices: np.ndarray) -> np.ndarray:
        return indices.astype(np.int32)

    @property
    def labels(self) -> np.ndarray | None:
        return self._source.labels

    @property
    def fingerprint(self) -> str:
        return self._source.fingerprint
