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
    dtype: type[np.uint8] | type[np.float32]  # of what `read` gives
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
