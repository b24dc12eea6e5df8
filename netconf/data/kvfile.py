"""Reads SINGA's kvfile: keys and `RecordProto` values back to back, each after its 64-bit length."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from google.protobuf.message import DecodeError

from netconf.config.errors import InputError
from netconf.config.schema import message_class
from netconf.data.stored import Contents, StoredArray, quoted, reading

SHARD_NAME = "shard.dat"


def open_kvfile(path: Path, has_label: bool, flat: bool) -> Contents:
    """With `flat`, the shape that the records state is ignored, as SINGA does."""
    file = _KvFile(path / SHARD_NAME if path.is_dir() else path)
    shape = (file.count, file.width) if flat else (file.count, *file.stated_shape)
    records = StoredArray(file.name, shape, file.dtype, file.read_records)
    if has_label and any(record.HasField("label") for record in file.messages()):
        return Contents(records, StoredArray(file.name, (file.count,), file.labels.dtype, lambda: file.labels))
    return Contents(records, None)


class _KvFile:
    def __init__(self, path: Path) -> None:
        self.path, self.name = path, quoted(path)
        self.count = sum(1 for _ in self._values())
        if not self.count:
            raise InputError(f"{self.name} is empty: expected at least one record")
        first = next(self.messages())
        self.width = len(first.data) or len(first.pixel)
        self.dtype = np.dtype(np.float32 if first.data else np.uint8)
        self.stated_shape = tuple(first.shape) if math.prod(first.shape) == self.width else (self.width,)
        self.labels = np.zeros(self.count, np.float32)  # filled along with the records, to parse the file once

    def read_records(self) -> np.ndarray:
        records = np.empty((self.count, self.width), self.dtype)
        number = -1
        for number, record in zip(range(self.count), self.messages()):
            values = np.asarray(record.data, np.float32) if record.data else np.frombuffer(record.pixel, np.uint8)
            if len(values) != self.width or values.itemsize > records.itemsize:
                raise InputError(
                    f"record {number} of {self.name} differs from record 0: "
                    f"expected {self.width} values of {self.dtype}, found {len(values)} of {values.dtype}"
                )
            records[number], self.labels[number] = values, record.label
        if number + 1 < self.count:
            raise InputError(f"{self.name} has shrunk: expected {self.count:,} records, found {number + 1:,}")
        return records

    def messages(self) -> Iterator[Any]:
        parse = message_class("RecordProto").FromString
        for number, value in enumerate(self._values()):
            try:
                yield parse(value)
            except DecodeError as error:
                raise InputError(
                    f"record {number} of {self.name} is damaged: expected a RecordProto, found {value[:16]!r}"
                ) from error

    def _values(self) -> Iterator[bytes]:
        with reading(self.name), self.path.open("rb", buffering=1 << 18) as file:
            left, number = self.path.stat().st_size, 0
            while left:
                for part in ("key", "value"):
                    length = int.from_bytes(file.read(8), "little")
                    if 8 + length > left:
                        raise InputError(
                            f"{self.name} is cut off or is not a kvfile: "
                            f"expected {8 + length:,} bytes for the {part} of record {number}, found {left:,}"
                        )
                    left -= 8 + length
                    content = file.read(length)
                yield content
                number += 1
