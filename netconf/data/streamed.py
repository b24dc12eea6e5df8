"""Sources whose records are read, and decoded, one by one when a batch needs them."""

import os
from abc import abstractmethod
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple, TypeVar

import numpy as np

from netconf.config.errors import InputError
from netconf.data.source import Batch, Source
from netconf.data.stored import shape_text

_MOST_THREADS = 8
_Item = TypeVar("_Item")


class Crop(NamedTuple):
    side: int
    seed: int | None  # None takes the centre

    def cut(self, image: np.ndarray, position: int) -> np.ndarray:
        slack = np.subtract(image.shape[1:], self.side)
        random = None if self.seed is None else np.random.default_rng([self.seed % 2**64, position])
        top, left = random.integers(slack + 1) if random else slack // 2
        return image[:, top : top + self.side, left : left + self.side]


class Record(NamedTuple):
    values: np.ndarray
    label: int | None


def on_threads(read: Callable[[_Item], Record], items: Sequence[_Item]) -> list[Record]:
    """For work that releases the interpreter, as decoding does."""
    count = min(os.cpu_count() or 1, _MOST_THREADS, len(items))
    shares = [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]
    with ThreadPoolExecutor(count, "netconf-decode") as pool:
        return [record for records in pool.map(lambda share: list(map(read, share)), shares) for record in records]


class StreamedSource(Source):
    """The first record sets the shape. With a crop, the others may have any height and width that it fits in."""

    streamed = True

    def __init__(self, has_label: bool, crop: Crop | None) -> None:
        self._crop = crop
        values, label = self.records([0])[0]
        self.shape, self.dtype = self._cropped(values, 0, 0).shape, values.dtype.type
        self.label_shape = () if has_label and label is not None else None

    @abstractmethod
    def records(self, numbers: Sequence[int]) -> list[Record]: ...

    def describe(self, number: int) -> str:
        return f"record {number} of {self.name}"

    def load(self) -> None:
        pass

    @property
    def labels(self) -> np.ndarray | None:
        return None

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self.batch(indices, 0).data

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        data, records = np.empty((len(indices), *self.shape), self.dtype), self.records(indices.tolist())
        for i, (number, record) in enumerate(zip(indices, records)):
            data[i] = self._checked(self._cropped(record.values, number, position + i), number)
        labels = np.array([record.label or 0 for record in records], np.float32)
        return Batch(data, None if self.label_shape is None else labels)

    def _cropped(self, values: np.ndarray, number: int, position: int) -> np.ndarray:
        if self._crop is None:
            return values
        if values.ndim != 3 or min(values.shape[1:]) < self._crop.side:
            expected = f"an image of at least the crop's {self._crop.side} x {self._crop.side}"
            raise InputError(f"{self.describe(number)}: expected {expected}, found {shape_text(values.shape)}")
        return self._crop.cut(values, position)

    def _checked(self, values: np.ndarray, number: int) -> np.ndarray:
        if values.shape != self.shape or not np.can_cast(values.dtype, self.dtype):
            raise InputError(
                f"{self.describe(number)} differs from the first: expected {shape_text(self.shape)} values of "
                f"{self.dtype.__name__}, found {shape_text(values.shape)} of {values.dtype}"
                + ("; resize or crop the images" if values.shape[1:] != self.shape[1:] else "")
                + ("; decode all as grey or as colour" if values.shape[0] != self.shape[0] else "")
            )
        if values.dtype.kind == "f" and not (finite := np.isfinite(values)).all():
            raise InputError(f"{self.describe(number)}: expected finite values, found {values[~finite][0]}")
        return values
