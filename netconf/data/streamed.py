"""Sources whose records are read, and decoded, one by one when a batch needs them."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from netconf.config.errors import InputError
from netconf.data.images.framing import Draws, Framing
from netconf.data.source import Batch, Source
from netconf.data.stored import shape_text


class Record(NamedTuple):
    values: np.ndarray
    label: Any  # a number, an array or None


class StreamedSource(Source):
    """The first record, once it is framed, sets the shape."""

    streamed = True

    def __init__(self, has_label: bool, framing: Framing) -> None:
        self._framing = framing
        values, label = self.records([0], framing.draws(0, 1))[0]
        self.shape, self.dtype = values.shape, values.dtype.type
        self.label_shape = np.shape(label) if has_label and label is not None else None

    @abstractmethod
    def records(self, numbers: Sequence[int], draws: Sequence[Draws]) -> list[Record]: ...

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
        numbers = indices.tolist()
        records = self.records(numbers, self._framing.draws(position, len(numbers)))
        data = np.empty((len(numbers), *self.shape), self.dtype)
        for i, (number, record) in enumerate(zip(numbers, records)):
            data[i] = self._checked(record.values, number)
        if self.label_shape is None:
            return Batch(data, None)
        return Batch(data, np.array([0 if label is None else label for _, label in records], np.float32))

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
