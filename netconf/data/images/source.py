"""Image files as a source, whether they are listed or in folders."""

import copy
import hashlib
import logging
import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import NoReturn

import numpy as np

from netconf.backends.parallel import on_threads
from netconf.config.errors import InputError
from netconf.data.images.decoding import Decoding, stored_size
from netconf.data.images.framing import Draws, Framing
from netconf.data.listing import Listing
from netconf.data.source import Batch, Source, fingerprint_of
from netconf.data.stored import quoted, shape_text
from netconf.data.streamed import Record, StreamedSource

_KEPT_BYTES = 1 << 26  # a set that decodes to no more is decoded only once
_FAULTS_SHOWN = 20
_log = logging.getLogger(__name__)


class _MixedSizes(InputError):
    """A fault of the job and not of one file, so the first ends the search."""


class ImageFiles(StreamedSource):
    backend = "images"

    def __init__(
        self, listing: Listing, labels: np.ndarray | None, decoding: Decoding, skip_unreadable: bool = False
    ) -> None:
        self.name, self._listing, self._labels, self._decoding = quoted(listing.path), listing, labels, decoding
        self._notes, self._skips = list(listing.notes), skip_unreadable
        self._kept: Batch | None = None
        self._is_checked = self._suggests = False
        self._hashes = np.zeros((len(listing.files), 2), np.int64)  # of each image and label image, as they are checked
        self._entries, self.count = np.arange(len(listing.files)), len(listing.files)  # those of the listing in use
        self.shape = ()  # until the first file has been read
        if skip_unreadable:
            self._drop_unreadable()
        try:
            super().__init__(True, decoding.framing)
        except InputError:
            self._check_all(self._check_file)  # the first file may not be the only bad one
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
        entry = self._entries[number]
        picture = self._decoding.picture(*self._content(entry), draws)
        if self._listing.label_files:
            content, name = self._content(entry, of_label=True)
            return Record(picture.values, self._decoding.label_image(content, name, picture.full_size, draws))
        return Record(picture.values, None if self._labels is None else self._labels[entry])

    def _content(self, entry: int, of_label: bool = False) -> tuple[bytes, str]:
        files = (of_label and self._listing.label_files) or self._listing.files
        content, name = self._listing.content(files[entry], entry, self._suggests)
        if not self._is_checked:
            self._hashes[entry, int(of_label)] = int.from_bytes(hashlib.sha256(content).digest()[:7])
        return content, name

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
        if self.streamed:
            self._check_all(self._check_file)
        else:
            kept = self._empty_batch(self.count)
            self._check_all(lambda number: self._decode_into(kept, number, number))
            self._kept = kept
        self._is_checked = True

    def _empty_batch(self, size: int) -> Batch:
        labels = None if self.label_shape is None else np.empty((size, *self.label_shape), np.float32)
        return Batch(np.empty((size, *self.shape), np.uint8), labels)

    def _decode_into(self, batch: Batch, row: int, number: int, draws: Draws = None) -> None:
        values, label = self._record(number, draws)
        self._check_size(values, number)
        batch.data[row] = values
        if batch.labels is not None:
            batch.labels[row] = label

    def _check_file(self, number: int) -> None:
        """Decodes it only if its header leaves a doubt: a photograph of another size may yet be turned."""
        (draws,) = (framing := self._decoding.framing).draws(0, 1)
        content, name = self._content(self._entries[number])
        size = framing.window(*stored_size(content, name), draws, name).size
        if self._listing.label_files or (self.shape and size != self.shape[1:]):
            self._check_size(self._record(number, draws).values, number)

    def _check_size(self, values: np.ndarray, number: int) -> None:
        if self.shape and values.shape != self.shape:
            raise _MixedSizes(
                f"{self.describe(number)} differs from the first image: expected {shape_text(self.shape[1:])} pixels, "
                f"found {shape_text(values.shape[1:])}; all need one size, even in batches of 1, so write "
                f"shape: [{self.shape[0]}, height, width] (in Caffe's ImageData, new_height and new_width) or crop_size"
            )

    def _check_all(self, check: Callable[[int], object]) -> None:
        if faults := _faults(check, range(self.count)):
            self._refuse(faults, check)

    def _refuse(self, faults: dict[int, str], check: Callable[[int], object]) -> NoReturn:
        self._suggests = True  # for the first fault alone, since a search for each would take quadratic time
        faults |= _faults(check, [min(faults)])
        self._suggests = False
        summary = f"{len(faults):,} of {self.count:,} images in {self.name} cannot be used"
        advice = "" if self._skips else "; skip_unreadable: true leaves out those that cannot be read"
        raise InputError(*list(faults.values())[:_FAULTS_SHOWN], summary + advice)

    def _drop_unreadable(self) -> None:
        probe = copy.copy(self)  # with the same framing in each phase, so that the parts of a holdout agree
        probe._decoding = self._decoding._replace(framing=Framing(size=(1, 1)))
        faults = _faults(probe._record, range(self.count))
        if len(faults) == self.count:
            probe._refuse(faults, probe._record)
        if faults:
            self._notes.append(f"Leaving out {len(faults):,} of {self.count:,} images in {self.name}:")
            self._notes += [f"  {text}" for text in faults.values()]
        self._entries, self.count = np.delete(self._entries, list(faults)), self.count - len(faults)

    @property
    def labels(self) -> np.ndarray | None:
        if self._labels is not None:
            return self._labels[self._entries]
        return self._kept.labels if self._kept else None

    @property
    def file_hashes(self) -> np.ndarray:
        self.load()
        return self._hashes[self._entries, 0]

    @cached_property
    def fingerprint(self) -> str:
        """Of the files' bytes and the labels, in order. Names and places may change."""
        self.load()
        labels = None if self._labels is None else self._labels[self._entries]
        return fingerprint_of(self.count, [self._hashes[self._entries], labels])


def _faults(check: Callable[[int], object], numbers: Sequence[int]) -> dict[int, str]:
    """What is wrong with each of these files that fails the check."""

    def fault(number: int) -> str | None:
        try:
            check(number)
        except _MixedSizes:
            raise
        except InputError as error:
            return str(error)
        return None

    return {number: text for number, text in zip(numbers, on_threads(fault, numbers)) if text}
