"""Caffe's databases as sources: small ones of raw Datums are loaded whole, and all others streamed."""

import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from functools import cached_property

from netconf.backends.parallel import on_threads
from netconf.data.images.decoding import Decoding
from netconf.data.images.framing import Draws
from netconf.data.images.resampling import framed
from netconf.data.memory import MemorySource
from netconf.data.readers.messages import Messages, Sample, parse_sample
from netconf.data.source import FINGERPRINTED_RECORDS, Source
from netconf.data.stored import is_small
from netconf.data.streamed import Record, StreamedSource

_KIND = "CaffeDatum"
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
    database: Database, has_label: bool, shape: tuple[int, ...] = (), decoding: Decoding = _AS_STORED
) -> Source:
    messages = Messages(database.name, _KIND, database.count, database.values)
    first, framing = messages.first, decoding.framing
    is_large = not is_small(database.count * first.values.nbytes)
    is_resized = framing.size or framing.shorter or framing.least_area
    if first.encoded or is_large or is_resized or (framing.crop and not messages.have_one_shape()):
        return _StreamedDatabase(database, has_label, decoding, first)
    # A Datum says which axis holds the channels, so there is nothing to infer.
    source = MemorySource(database.backend, messages.contents(has_label, flat=False), shape or first.stated_shape)
    source.uncropped_shape = source.shape
    return source


class _StreamedDatabase(StreamedSource):
    def __init__(self, database: Database, has_label: bool, decoding: Decoding, first: Sample) -> None:
        self.name, self.backend, self.count = database.name, database.backend, database.count
        self._database, self._decoding = database, decoding
        self.uncropped_shape = None if first.encoded else first.stated_shape
        super().__init__(has_label, decoding.framing)

    def records(self, numbers: Sequence[int], draws: Sequence[Draws]) -> list[Record]:
        values = self._database.values_at(numbers)
        samples = [parse_sample(self.name, _KIND, number, value) for number, value in zip(numbers, values)]
        items = list(zip(numbers, samples, draws))
        return on_threads(self._record, items) if samples[0].encoded else list(map(self._record, items))

    def _record(self, item: tuple[int, Sample, Draws]) -> Record:
        number, sample, draws = item
        if sample.encoded:
            return Record(self._decoding.pixels(sample.values.tobytes(), self.describe(number), draws), sample.label)
        values = sample.values.reshape(sample.stated_shape)
        return Record(framed(values, self._decoding.framing, draws, self.describe(number)), sample.label)

    @cached_property
    def fingerprint(self) -> str:
        start = self._database.values_at(range(min(self.count, FINGERPRINTED_RECORDS)))
        return f"{self.count}-{zlib.crc32(b''.join(start)):08x}"
