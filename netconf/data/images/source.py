"""Image files as a source, whether they are listed or in folders."""

import copy
import logging
import math
import zlib
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from netconf.config.errors import InputError
from netconf.data.images.decoding import Decoding, stored_size
from netconf.data.images.framing import Draws, Framing
from netconf.data.listing import Listing
from netconf.data.source import Batch, Source
from netconf.data.stored import quoted, shape_text
from netconf.data.streamed import Record, StreamedSource, on_threads

_KEPT_BYTES = 1 << 26  # a set that decodes to no more is decoded only once
_FILES_AT_ONCE = 256
_FAULTS_SHOWN = 20
_log = logging.getLogger(__name__)


class ImageFiles(StreamedSource):
    backend = "images"

    def __init__(
        self, listing: Listing, labels: np.ndarray | None, decoding: Decoding, skip_unreadable: bool = False
    ) -> None:
        self.name, self._listing, self._labels, self._decoding = quoted(listing.path), listing, labels, decoding
        self._notes, self._skips = list(listing.notes), skip_unreadable
        self._kept: Batch | None = None
        self._is_checked = False
        self._entries, self.count = np.arange(len(listing.files)), len(listing.files)  # those of the listing in use
        self.shape = ()  # until the first file has been read
        if skip_unreadable:
            self._drop_unreadable()
        try:
            super().__init__(True, decoding.framing)
        except InputError:
            self._refuse(self._faults(self._check_file))  # the first file may not be the only bad one
            raise
        self.streamed = self._is_read_anew()

    def _is_read_anew(self) -> bool:
        size = self.count * (math.prod(self.shape) + 4 * math.prod(self.label_shape or ()))
        return self._decoding.framing.is_random or size > _KEPT_BYTES

    def subset(self, numbers: np.ndarray) -> Source:
        """Unlike a view, it checks and keeps only its own files."""
        part = copy.copy(self)
        part._entries, part.count = self._entries[numbers], len(numbers)
        part.streamed = part._is_read_anew()
        return part

    @property
    def strata(self) -> np.ndarray | None:
        return self.labels if self.label_shape == () else None

    def record_name(self, number: int) -> str:
        return self._listing.files[self._entries[number]]

    def describe(self, number: int) -> str:
        return self._listing.describe(self.record_name(number), self._entries[number])

    def records(self, numbers: Sequence[int], draws: Sequence[Draws]) -> list[Record]:
        return list(map(self._record, numbers, draws))

    def _record(self, number: int, draws: Draws = None) -> Record:
        entry, label_files = self._entries[number], self._listing.label_files
        picture = self._decoding.picture(*self._listing.content(self._listing.files[entry], entry), draws)
        if label_files:
            content, name = self._listing.content(label_files[entry], entry)
            return Record(picture.values, self._decoding.label_image(content, name, picture.full_size, draws))
        return Record(picture.values, None if self._labels is None else self._labels[entry])

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        if self._kept is None:
            batch, draws = self._empty_batch(len(indices)), self._framing.draws(position, len(indices))
            on_threads(lambda row: self._decode_into(batch, row, indices[row], draws[row]), range(len(indices)))
            return batch
        data, labels = self._kept
        return Batch(data.take(indices, axis=0), None if labels is None else labels.take(indices, axis=0))

    def load(self) -> None:
        if self._is_checked:
            return
        for note in self._notes:
            _log.info("%s", note)
        self._notes.clear()  # shared with the other part of a holdout
        if not self.streamed:
            self._keep()
        else:
            self._refuse(self._faults(self._check_file))
        self._is_checked = True

    def _keep(self) -> None:
        kept = self._empty_batch(self.count)
        self._refuse(self._faults(lambda number: self._decode_into(kept, number, number)))
        self._kept = kept

    def _empty_batch(self, size: int) -> Batch:
        labels = None if self.label_shape is None else np.empty((size, *self.label_shape), np.float32)
        return Batch(np.empty((size, *self.shape), np.uint8), labels)

    def _decode_into(self, batch: Batch, row: int, number: int, draws: Draws = None) -> None:
        values, label = self._record(number, draws)
        self._check_size(values.shape[1:], self.shape[1:], number)
        batch.data[row] = values
        if batch.labels is not None:
            batch.labels[row] = label

    def _check_file(self, number: int) -> None:
        framing = self._decoding.framing
        if self._listing.label_files:
            size = self._record(number, framing.draws(0, 1)[0]).values.shape[1:]
        else:
            content, name = self._listing.content(self.record_name(number), self._entries[number])
            size = framing.window(*stored_size(content, name), framing.draws(0, 1)[0], name).size
        if self.shape and sorted(size) != sorted(self.shape[1:]):  # it may yet be turned
            self._check_size(size, self.shape[1:], number)

    def _check_size(self, size: Sequence[int], expected: Sequence[int], number: int) -> None:
        if size != expected:
            raise InputError(
                f"{self.describe(number)} differs from the first image: expected {shape_text(expected)} pixels, "
                f"found {shape_text(size)}; write shape: [{self.shape[0]}, height, width] to resize all"
            )

    def _faults(self, check: Callable[[int], object]) -> dict[int, str]:
        def fault(number: int) -> str | None:
            try:
                check(number)
            except InputError as error:
                return str(error)
            return None

        faults: dict[int, str] = {}
        for start in range(0, self.count, _FILES_AT_ONCE):
            numbers = range(start, min(start + _FILES_AT_ONCE, self.count))
            faults |= {number: text for number, text in zip(numbers, on_threads(fault, numbers)) if text}
        return faults

    def _refuse(self, faults: dict[int, str]) -> None:
        if faults:
            summary = f"{len(faults):,} of {self.count:,} images in {self.name} cannot be used"
            advice = "" if self._skips else "; skip_unreadable: true leaves out those that cannot be read"
            raise InputError(*list(faults.values())[:_FAULTS_SHOWN], summary + advice)

    def _drop_unreadable(self) -> None:
        probe = copy.copy(self)  # with the same framing in each phase, so that the parts of a holdout agree
        probe._decoding = self._decoding._replace(framing=Framing(size=(1, 1)))
        faults = self._faults(probe._record)
        if len(faults) == self.count:
            self._refuse(faults)
        if faults:
            self._notes.append(f"Leaving out {len(faults):,} of {self.count:,} images in {self.name}:")
            self._notes += [f"  {text}" for text in faults.values()]
        self._entries, self.count = np.delete(self._entries, list(faults)), self.count - len(faults)

    @property
    def labels(self) -> np.ndarray | None:
        if self._labels is not None:
            return self._labels[self._entries]
        return self._kept.labels if self._kept else None

    @cached_property
    def fingerprint(self) -> str:
        """Of the names and the labels. The names in a folder do not depend on the way to it."""
        start = 0 if self._listing.lines else len(str(self._listing.path))
        names = " ".join(self.record_name(number)[start:] for number in range(self.count))
        labels = np.zeros(self.count, np.float32) if self._labels is None else self._labels[self._entries]
        return f"{self.count}-{zlib.crc32(names.encode(errors='replace')):08x}-{zlib.crc32(labels.data):08x}"
