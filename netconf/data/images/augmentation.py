"""Shifts, crops, flips and cuts holes in whole batches of images."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from netconf.config.section import Section
from netconf.data.draws import uniform
from netconf.data.images.framing import has_pixel_statistics
from netconf.data.source import Batch, Source, View, has_label_images

AUGMENTING_FIELDS = ("pad", "flip", "cutout")


class Augmentation(NamedTuple):
    size: tuple[int, ...]  # the height and width of the result
    seed: int
    at_random: bool = False  # whether a crop is; otherwise it is central
    pad: int = 0
    flip: bool = False
    cutout: int = 0
    hole: np.ndarray = np.zeros(1)  # what fills a cutout: one value, or one for each channel
    ignored_label: int | None = None  # for the border of a label image, which otherwise repeats its edge
    statistics: tuple[np.ndarray, np.ndarray] | None = None  # a mean and std that must apply before pixels move


def read_augmentation(
    store: Section,
    source: Source,
    seed: int,
    training: bool,
    statistics: tuple[np.ndarray, np.ndarray],
    ignored_label: int | None,
) -> Augmentation | None:
    """None if the device can do all there is to do, which is at most to crop and mirror the images alone."""
    size = (store.crop_size,) * 2 if store.crop_size else source.shape[1:]
    crops, for_each_pixel = size != source.shape[1:], has_pixel_statistics(store)
    varies = training and any(getattr(store, field) for field in AUGMENTING_FIELDS)
    moves_labels = has_label_images(source) and (crops or store.mirror)
    if not (varies or moves_labels or (crops and training and source.backend == "images" and not for_each_pixel)):
        return None
    how = Augmentation(size, seed, training, flip=store.mirror, ignored_label=ignored_label)
    how = how._replace(statistics=statistics) if for_each_pixel else how._replace(hole=statistics[0])
    return how._replace(pad=store.pad, flip=store.flip or store.mirror, cutout=store.cutout) if training else how


class Augmented(View):
    """Label images move with their images."""

    def __init__(self, source: Source, augmentation: Augmentation) -> None:
        super().__init__(source)
        self._how, self.shape = augmentation, (source.shape[0], *augmentation.size)
        hole = augmentation.hole
        if augmentation.statistics or (augmentation.cutout and (hole != hole.clip(0, 255).round()).any()):
            self.dtype = np.float32
        if has_label_images(source):
            self.label_shape = *(source.label_shape or ())[:-2], *augmentation.size

    def read(self, indices: np.ndarray) -> np.ndarray:
        return self.batch(indices, 0).data

    def batch(self, indices: np.ndarray, position: int) -> Batch:
        how, (data, labels) = self._how, self._source.batch(indices, position)
        draws = uniform(how.seed, "augmentation", position, len(data), 5)
        if how.statistics:
            data = (data - how.statistics[0]) / how.statistics[1]
        data = self._moved(data, draws, 0).astype(self.dtype, order="C", copy=False)
        if labels is not None and has_label_images(self._source):
            labels = np.ascontiguousarray(self._moved(labels, draws, how.ignored_label))
        if how.cutout:
            hole = how.hole.reshape(-1, 1, 1)
            for image, (top, left) in zip(data, ((draws[:, 3:] * how.size).astype(int) - how.cutout // 2).tolist()):
                image[:, max(top, 0) : top + how.cutout, max(left, 0) : left + how.cutout] = hole
        return Batch(data, labels)

    def _moved(self, images: np.ndarray, draws: np.ndarray, border: int | None) -> np.ndarray:
        """The last two axes are the height and the width."""
        how = self._how
        if how.pad:
            widths = [(0, 0)] * (images.ndim - 2) + [(how.pad, how.pad)] * 2
            images = (
                np.pad(images, widths, "edge") if border is None else np.pad(images, widths, constant_values=border)
            )
        if (spare := np.subtract(images.shape[-2:], how.size)).any():
            top, left = (draws[:, :2] * (spare + 1)).astype(int).T if how.at_random else spare // 2
            crops = sliding_window_view(images, how.size, (-2, -1))
            images = crops[np.arange(len(images)), ..., top, left, :, :]
        if how.flip:
            for i in np.flatnonzero(draws[:, 2] < 0.5):  # one by one, each stays in the cache
                images[i] = images[i, ..., ::-1]
        return images
