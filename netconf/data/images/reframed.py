"""Resizes the images of a source of arrays, and makes grey ones colour."""

from collections.abc import Sequence

import numpy as np

from netconf.config.errors import InputError
from netconf.data.images.framing import Draws, Framing
from netconf.data.images.resampling import framed
from netconf.data.source import Source, has_label_images
from netconf.data.stored import shape_text
from netconf.data.streamed import Record, StreamedSource


class Reframed(StreamedSource):
    def __init__(self, source: Source, framing: Framing, channels: int | None) -> None:
        if len(source.shape) != 3 or source.shape[0] not in (1, channels or source.shape[0]):
            expected = f"images of ({channels or 'C'}, H, W)"
            raise InputError(f"expected {expected} to resize, but {source.name} holds {shape_text(source.shape)}")
        self._source, self._framing, self._channels = source, framing, channels or source.shape[0]
        self.name, self.backend, self.count = source.name, source.backend, source.count
        self.class_names, self.file_counts, self.dtype = source.class_names, source.file_counts, source.dtype
        self.shape = self._channels, *(framing.output or source.shape[1:])
        self.label_shape = source.label_shape
        if has_label_images(source):
            self.label_shape = *(source.label_shape or ())[:-2], *self.shape[1:]

    def records(self, numbers: Sequence[int], draws: Sequence[Draws]) -> list[Record]:
        data, labels = self._source.batch(np.array(numbers), 0)
        images = [framed(image, self._framing, each, self.name) for image, each in zip(data, draws)]
        framed_labels = [None] * len(data) if labels is None else list(map(self._framed_label, labels, draws))
        return [Record(np.broadcast_to(image, self.shape), label) for image, label in zip(images, framed_labels)]

    def _framed_label(self, label: np.ndarray, draws: Draws) -> np.ndarray:
        if not has_label_images(self._source):
            return label
        planes, nearest = label.reshape(-1, *label.shape[-2:]), self._framing._replace(interpolation="NEAREST")
        return framed(planes, nearest, draws, self.name).reshape(self.label_shape or ())

    def record_name(self, number: int) -> str:
        return self._source.record_name(number)

    def load(self) -> None:
        self._source.load()

    @property
    def labels(self) -> np.ndarray | None:
        return None if has_label_images(self._source) else self._source.labels

    @property
    def fingerprint(self) -> str:
        return self._source.fingerprint
