"""Caffe's databases as sources: small ones of raw Datums are loaded whole, and all others streamed."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

from netconf.config.errors import InputError
from netconf.data.images import Decoding
from netconf.data.memory import MemorySource
from netconf.data.messages import Messages, Sample, parse_sample
from netconf.data.source import Source
from netconf.data.stored import is_small
from netconf.data.streamed import Crop, Record, StreamedSource, on_threads

_KIND = "CaffeDatum"
_FINGERPRINTED_RECORDS = 64
_AS_STORED = Decoding()


class Database(ABC):
    """Values that are numbered in the order of their keys."""

    name: str
    backend: str
    count: int

    @abstractmethod
    def values(self) -> Iterator[bytes]: ...

    @abstractmethod
    def values_at(self, numbers: Sequence[int]) -> list[bytes]: ...


def open_database(
    database: Database,
    has_label: bool,
    shape: tuple[int, ...] = (),
    decoding: Decoding = _AS_STORED,
    crop: Crop | None = None,
) -> Source:
    messages = Messages(database.name, _KIND, database.count, database.values)
    first = messages.first
    if decoding.size and not first.encoded:
        raise InputError(f"only image files can be resized, but {database.name} holds raw records")
    if first.encoded or not is_small(database.count * first.values.nbytes) or (crop and not messages.have_one_shape()):
        return _StreamedDatabase(database, has_label, decoding, crop)
    # A Datum says which axis holds the channels, so there is nothing to infer.
    return MemorySource(database.backend, messages.contents(has_label, flat=False), shape or first.stated_shape)


class _StreamedDatabase(StreamedSource):
    def __init__(self, database: Database, has_label: bool, decoding: Decoding, crop: Crop | None) -> None:
        self.name, self.backend, self.count = database.name, database.backend, database.count
        self._database, self._decoding = database, decoding
        super().__init__(has_label, crop)

    def records(self, numbers: Sequence[int]) -> list[Record]:
        values = self._database.values_at(numbers)
        samples = [(number, parse_sample(self.name, _KIND, number, value)) for number, value in zip(numbers, values)]
        return on_threads(self._record, samples) if samples[0][1].encoded else list(map(self._record, samples))

    def _record(self, numbered: tuple[int, Sample]) -> Record:
        number, sample = numbered
        if sample.encoded:
            return Record(self._decoding.pixels(sample.values.tobytes(), self.describe(number)), sample.label)
        return Record(sample.values.reshape(sample.stated_shape), sample.label)

    @cached_property
    def fingerprint(self) -> str:
        start = self._database.values_at(range(min(self.count, _FINGERPRINTED_RECORDS)))
        return f"{self.count}-{zlib.crc32(b''.join(start)):08x}"
