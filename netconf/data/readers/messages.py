"""Records that are stored as protobuf messages, one for each sample."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.schema import message_class
from netconf.data.stored import Contents, StoredArray, shape_text


class Sample(NamedTuple):
    values: np.ndarray  # flat
    shape: Sequence[int]
    label: int | None
    encoded: bool = False  # whether the values are the bytes of an image file

    @property
    def stated_shape(self) -> tuple[int, ...]:
        """Flat, if the message's sizes do not fit its values."""
        fits = math.prod(self.shape) == len(self.values) and all(size > 0 for size in self.shape)
        return tuple(self.shape) if fits else self.values.shape


def _sample(message: Any, values: bytes | Sequence[float], shape: Sequence[int]) -> Sample:
    array = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else np.asarray(values, np.float32)
    return Sample(array, shape, message.label if message.HasField("label") else None)


def _from_record(record: Any) -> Sample:
    return _sample(record, record.data or record.pixel, record.shape)


def _from_datum(datum: Any) -> Sample:
    sample = _sample(datum, datum.data or datum.float_data, (datum.channels, datum.height, datum.width))
    return sample._replace(encoded=True) if datum.encoded else sample


def _from_wrapped_record(record: Any) -> Sample:
    if not record.HasField("image"):
        raise InputError("has no image: expected a Record; a file of RecordProto values is for kRecordInput")
    return _from_record(record.image)


_SAMPLE_OF = {"RecordProto": _from_record, "Record": _from_wrapped_record, "CaffeDatum": _from_datum}


def parse_sample(name: str, kind: str, number: int, value: bytes) -> Sample:
    """Record `number` of the source `name`, from the bytes of a message of the type `kind`."""
    try:
        return _SAMPLE_OF[kind](message_class(kind).FromString(value))
    except DecodeError as error:
        raise InputError(f"record {number} of {name} is damaged: expected a {kind}, found {value[:16]!r}") from error
    except InputError as error:
        raise InputError(f"record {number} of {name} {error}") from None


class Messages:
    """`count` messages of the type `kind`. Each call of `values` goes through their bytes from the start."""

    def __init__(self, name: str, kind: str, count: int, values: Callable[[], Iterator[bytes]]) -> None:
        self._name, self._kind, self._count, self._values = name, kind, count, values
        if not count:
            raise InputError(f"{name} is empty: expected at least one record")
        self.first = first = next(self._samples())
        self._width, self._dtype = len(first.values), first.values.dtype

        self._labels = np.zeros(count, np.float32)  # filled along with the records, to parse the file once

    def contents(self, has_label: bool, flat: bool) -> Contents:
        """With `flat`, the shape that the records state is ignored, as SINGA does."""
        shape = (self._width,) if flat else self.first.stated_shape
        records = StoredArray(self._name, (self._count, *shape), self._dtype, self._read_records)
        if has_label and any(sample.label is not None for sample in self._samples()):
            return Contents(records, StoredArray(self._name, (self._count,), self._labels.dtype, lambda: self._labels))
        return Contents(records, None)

    def have_one_shape(self) -> bool:
        return all(sample.shape == self.first.shape for sample in self._samples())

    def _read_records(self) -> np.ndarray:
        records = np.empty((self._count, self._width), self._dtype)
        number = -1
        for number, (values, shape, label, _) in zip(range(self._count), self._samples()):
            if len(values) != self._width or values.itemsize > records.itemsize:
                raise InputError(
                    f"record {number} of {self._name} differs from record 0: "
                    f"expected {self._width} values of {self._dtype}, found {len(values)} of {values.dtype}"
                )
            if self._kind == "CaffeDatum" and shape != self.first.shape:  # SINGA ignores the shapes of its own
                found = f"expected {shape_text(self.first.shape)}, found {shape_text(shape)}"
                raise InputError(f"record {number} of {self._name} differs from record 0: {found}")
            records[number], self._labels[number] = values, label or 0
        if number + 1 < self._count:
            raise InputError(f"{self._name} has shrunk: expected {self._count:,} records, found {number + 1:,}")
        return records

    def _samples(self) -> Iterator[Sample]:
        return (parse_sample(self._name, self._kind, *numbered) for numbered in enumerate(self._values()))
