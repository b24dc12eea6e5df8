"""Checking a source's labels, and records that are ids, against the layers that read them."""

import numpy as np

from netconf.config.errors import InputError
from netconf.data.listing import some_of
from netconf.data.source import Batch, Source
from netconf.layers.blob import Blob


class RecordChecks:
    """Checks nothing before `start`, since the layers that read a data layer are set up after it."""

    _blobs: tuple[Blob | None, ...] = ()  # that the records and the labels become

    def start(self, source: Source, records: Blob | None, labels: Blob | None) -> None:
        """Checks all that the source keeps in memory."""
        self._source, self._blobs = source, (records, labels)
        if labels and labels.classifier and source.backend == "images" and not source.label_shape:
            (reader, classes), names = labels.classifier, source.class_names or []
            if classes < len(names):
                found = f"{source.name} has {len(names)}: {some_of(names)}"
                raise InputError(f"layer {reader.name!r} gets scores for {classes} classes, but {found}")
        has_ids = records and records.classifier and not source.streamed
        self._check(source.read(np.arange(source.count)) if has_ids else None, source.labels, source.name)

    def check_batch(self, batch: Batch, numbers: np.ndarray) -> None:
        """A streamed source is read only once, so its labels are checked as they pass."""
        try:
            self._check(*batch, "a batch")
        except InputError:  # find the record, to name it
            for i, number in enumerate(numbers):
                labels = None if batch.labels is None else batch.labels[i : i + 1]
                self._check(batch.data[i : i + 1], labels, f"{self._source.record_name(number)} of {self._source.name}")

    def _check(self, records: np.ndarray | None, labels: np.ndarray | None, what: str) -> None:
        for values, blob in zip((records, labels), self._blobs):
            if blob and values is not None:
                blob.check_labels(values, what)
