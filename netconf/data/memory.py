"""Sources that validate their arrays, and keep them in memory or else read them a batch at a time."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np

from netconf.config.errors import InputError
from netconf.data.source import FINGERPRINTED_RECORDS, Batch, Source, fingerprint_of
from netconf.data.stored import Contents, StoredArray, byte_count, shape_text

_MAX_RANK = 8
_COLOUR_CHANNELS = (3, 4)


class MemorySource(Source):
    def __init__(self, backend: str, contents: Contents, shape: tuple[int, ...] = ()) -> None:
        records, labels = self._contents = contents
        _check_header(records)
        self.name, self.backend, self.count = records.name, backend, records.shape[0]
        self.shape = _fit_shape(records, shape) if shape else _infer_shape(records)
        self.dtype = np.uint8 if records.dtype == np.uint8 else np.float32
        self.label_shape = None
        if labels is not None:
            _check_header(labels)
            if labels.shape[0] != self.count:
                raise InputError(
                    f"expected {self.count:,} labels, one for each record in {self.name}, "
                    f"found {labels.shape[0]:,} in {labels.name}"
                )
            self.label_shape = () if labels.shape[1:] == (1,) else labels.shape[1:]
        self._loaded: tuple[np.ndarray, np.ndarray | None] | None = None

    def load(self) -> None:
        self._arrays()

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self._arrays()[0].take(indices, axis=0)

    @property
    def labels(self) -> np.ndarray | None:
        return self._arrays()[1]

    @cached_property
    def fingerprint(self) -> str:
        return fingerprint_of(self.count, self._arrays())

    def _arrays(self) -> tuple[np.ndarray, np.ndarray | None]:
        if self._loaded is None:
            stored_records, stored_labels = self._contents
            records = _load(stored_records, self.dtype, "record").reshape(self.count, *self.shape)
            labels = None
            if stored_labels is not None and self.label_shape is not None:
                labels = _load(stored_labels, np.float32, "label").reshape(self.count, *self.label_shape)
            self._loaded = records, labels
        return self._loaded


class _LargeArrays(MemorySource):
    """Keeps only the labels, if those are small."""

    streamed = True

    def load(self) -> None:
        self.batch(np.arange(1), 0)

    def read(self, indices: np.ndarray) -> np.ndarray:
        return _take(self._contents.records, indices, self.dtype, "record").reshape(-1, *self.shape)

    @cached_property
    def labels(self) -> np.ndarray | None:
        if (stored := self._contents.labels) is None or stored.is_streamed:
            return None
        return _load(stored, np.float32, "label").reshape(-1, *self.label_shape or ())

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        if (stored := self._contents.labels) is None or self.labels is not None:
            return super().batch(indices, position)
        labels = _take(stored, indices, np.float32, "label")
        return Batch(self.read(indices), labels.reshape(-1, *self.label_shape or ()))

    @cached_property
    def fingerprint(self) -> str:
        start = self.batch(np.arange(min(self.count, FINGERPRINTED_RECORDS)), 0)
        return fingerprint_of(self.count, [*start, self.labels])


def open_arrays(backend: str, contents: Contents, shape: tuple[int, ...] = ()) -> Source:
    return (_LargeArrays if contents.records.is_streamed else MemorySource)(backend, contents, shape)


def _check_header(array: StoredArray) -> None:
    if not array.shape or min(array.shape) < 1:
        raise InputError(f"{array.name} holds no records: expected one or more values each, found shape {array.shape}")
    if len(array.shape) > _MAX_RANK:
        raise InputError(f"{array.name} has too many axes: expected at most {_MAX_RANK}, found {len(array.shape)}")


def _infer_shape(records: StoredArray) -> tuple[int, ...]:
    stored = records.shape[1:]
    if len(stored) in (0, 2):
        return (1, *stored)
    if len(stored) > 2 and stored[0] > max(_COLOUR_CHANNELS):
        if stored[-1] == 1:
            return (1, *stored[:-1])  # moving a single channel moves no value
        if stored[-1] in _COLOUR_CHANNELS:
            raise InputError(f"{_channels_last(records)}, or write shape: {list(stored)} if it is right as it is")
    return stored


def _fit_shape(records: StoredArray, shape: tuple[int, ...]) -> tuple[int, ...]:
    stored = records.shape[1:]
    if math.prod(shape) != math.prod(stored):
        raise InputError(
            f"shape {list(shape)} does not fit {records.name}: expected {math.prod(shape):,} values in a record, "
            f"found {math.prod(stored):,}" + f" ({shape_text(stored)})" * (len(stored) > 1)
        )
    given_axes, stored_axes = ([size for size in sizes if size > 1] for sizes in (shape, stored))
    if given_axes != stored_axes and given_axes == stored_axes[-1:] + stored_axes[:-1]:
        raise InputError(_channels_last(records))
    return shape


def _channels_last(records: StoredArray) -> str:
    stored = records.shape[1:]
    return (
        f"{records.name} seems to be channels-last: expected records of {shape_text(stored[-1:] + stored[:-1])}, "
        f"found {shape_text(stored)}; save it with the channels first (numpy.moveaxis(data, -1, 1))"
    )


def _load(array: StoredArray, dtype: type[np.generic], item: str) -> np.ndarray:
    needed = byte_count(array.shape, array.dtype)
    if array.dtype != dtype:
        needed += byte_count(array.shape, np.dtype(dtype))
    too_large = f"{array.name} does not fit in memory: {shape_text(array.shape)} values need {needed / 1e9:,.1f} GB"
    import psutil

    if needed > (memory := psutil.virtual_memory().total):
        raise InputError(f"{too_large}, and this machine has {memory / 1e9:,.1f} GB")
    try:
        return _converted(array.read(), dtype, range(array.shape[0]), item, array.name)
    except MemoryError as error:
        raise InputError(f"{too_large}, which is more than is free") from error


def _take(array: StoredArray, indices: np.ndarray, dtype: type[np.generic], item: str) -> np.ndarray:
    assert array.take
    return _converted(array.take(indices), dtype, indices.tolist(), item, array.name)


def _converted(stored: np.ndarray, dtype: type[np.generic], numbers: Sequence[int], item: str, name: str) -> np.ndarray:
    stored = stored.reshape(len(numbers), -1)
    with np.errstate(over="ignore", invalid="ignore"):
        values = np.ascontiguousarray(stored, dtype)
    # The extremes show any NaN or infinity without a mask as large as the data.
    if stored.dtype.kind == "f" and not np.isfinite([values.min(), values.max()]).all():
        row, element = divmod(int(np.isfinite(values).argmin()), values.shape[1])
        raise InputError(
            f"{item} {numbers[row]} (counting from 0) of {name}: "
            f"expected finite float32 values, found {stored[row, element]}"
        )
    return values
