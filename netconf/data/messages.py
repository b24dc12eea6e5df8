"""Records that are stored as protobuf messages, one for each sample."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.schema import message_class
from netconf.data.stored import Contents, StoredArray


class Sample(NamedTuple):
    values: np.ndarray  # flat
    shape: Sequence[int]
    label: int | None


def _sample(message: Any, values: bytes | Sequence[float], shape: Sequence[int]) -> Sample:
    array = np.frombuffer(values, np.uint8) if isinstance(values, bytes) else np.asarray(values, np.float32)
    return Sample(array, shape, message.label if message.HasField("label") else None)


def _from_record(record: Any) -> Sample:
    return _sample(record, record.data or record.pixel, record.shape)


def _from_datum(datum: Any) -> Sample:
    if datum.encoded:
        raise InputError("is an encoded image, which is not supported yet; make the database without --encoded")
    return _sample(datum, datum.data or datum.float_data, (datum.channels, datum.height, datum.width))


def _from_wrapped_record(record: Any) -> Sample:
    if not record.HasField("image"):
        raise InputError("has no image: expected a Record; a file of RecordProto values is for kRecordInput")
    return _from_record(record.image)


_SAMPLE_OF = {"RecordProto": _from_record, "Record": _from_wrapped_record, "CaffeDatum": _from_datum}


class Messages:
    """`count` messages of the type `kind`. Each call of `values` goes through their bytes from the start."""

    def __init__(self, name: str, kind: str, count: int, values: Callable[[], Iterator[bytes]]) -> None:
        self._name, self._kind, self._count, self._values = name, kind, count, values
        if not count:
            raise InputError(f"{name} is empty: expected at least one record")
        first = next(self._samples())
        self._width, self._dtype = len(first.values), first.values.dtype
        self._stated_shape = tuple(first.shape) if math.prod(first.shape) == self._width else (self._width,)
        self._labels = np.zeros(count, np.float32)  # filled along with the records, to parse the file once

    def contents(self, has_label: bool, flat: bool) -> Contents:
        """With `flat`, the shape that the records state is ignored, as SINGA does."""
        shape = (self._width,) if flat else self._stated_shape
        records = StoredArray(self._name, (self._count, *shape), self._dtype, self._read_records)
        if has_label and any(sample.label is not None for sample in self._samples()):
            return Contents(records, StoredArray(self._name, (self._count,), self._labels.dtype, lambda: self._labels))
        return Contents(records, None)

    def _read_records(self) -> np.ndarray:
        records = np.empty((self._count, self._width), self._dtype)
        number = -1
        for number, (values, _, label) in zip(range(self._count), self._samples()):
            if len(values) != self._width or values.itemsize > records.itemsize:
                raise InputError(
                    f"record {number} of {self._name} differs from record 0: "
                    f"expected {self._width} values of {self._dtype}, found {len(values)} of {values.dtype}"
                )
            records[number], self._labels[number] = values, label or 0
        if number + 1 < self._count:
            raise InputError(f"{self._name} has shrunk: expected {self._count:,} records, found {number + 1:,}")
        return records

    def _samples(self) -> Iterator[Sample]:
        parse, sample_of = message_class(self._kind).FromString, _SAMPLE_OF[self._kind]
        for number, value in enumerate(self._values()):
            try:
                yield sample_of(parse(value))
            except DecodeError as error:
                raise InputError(
                    f"record {number} of {self._name} is damaged: expected a {self._kind}, found {value[:16]!r}"
                ) from error
            except InputError as error:
                raise InputError(f"record {number} of {self._name} {error}") from None
