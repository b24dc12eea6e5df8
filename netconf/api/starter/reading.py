"""How a new job reads its records: their size, their scaling and their augmentation."""

import re

import numpy as np

from netconf.api.data.survey import Fields, Look, channel_moments, element_moments, open_store, rounded, sample_of
from netconf.api.starter.data import CLASSES, FLAGS, Data
from netconf.plan.tensor import Shape

_PHOTO_SIDE = 100  # smaller images are more often glyphs and patches, which a crop or a flip may turn into others
_LARGEST_SIDE = 64  # for a net that starts from nothing, and may have only a CPU
_MOST_WRITTEN_VALUES = 4096
_SIDED = re.compile(r"left|right|east|west|clockwise|mirror|^.$|^\d+$", re.IGNORECASE)


def are_photos(look: Look) -> bool:
    return look.channels == 3 and min(look.height, look.width) >= _PHOTO_SIDE


def own_shape(look: Look, side: int | None) -> Shape:
    """The images' own size if that is small."""
    if side or are_photos(look):
        return look.channels, side or _LARGEST_SIDE, side or _LARGEST_SIDE
    factor = min(_LARGEST_SIDE / (look.height * look.width) ** 0.5, 1)
    return look.channels, max(round(look.height * factor), 1), max(round(look.width * factor), 1)


def plain_reading(data: Data, shape: Shape) -> Fields:
    """Gives records of this shape, whole and not augmented."""
    if data.source.backend == "images":
        return {"shape": shape}
    resizing = {"resize": shape[1:], "interpolation": "BILINEAR"} if shape[1:] != data.source.shape[1:] else {}
    return resizing | ({"channels": shape[0]} if shape[0] != data.source.shape[0] else {})


def image_reading(data: Data, look: Look, shape: Shape, shifts: bool = True) -> tuple[Fields, Fields]:
    """For training and for testing. A quantity may depend on what a crop, a shift or a flip would change."""
    plain, side = plain_reading(data, shape), min(shape[1:])
    if data.task.kind not in (CLASSES, FLAGS):
        return plain, plain
    if not are_photos(look):
        return plain | ({"pad": round(side / 16)} if shifts and side >= 16 else {}), plain
    flip = {} if any(map(_SIDED.search, data.source.class_names or [])) else {"flip": True}
    testing = {"shape": shape, "resize_shorter": round(side * 1.1)} if shape[1] == shape[2] else plain
    training = {"shape": shape, "random_resized_crop": True, "min_crop_area": 0.5}
    return (training | flip, testing) if data.source.backend == "images" else (plain | flip, plain)


def measured_scaling(data: Data, reading: Fields) -> Fields:
    """The mean and deviation of each channel, over some of the training records."""
    source = open_store(data.stores["train"] | reading)
    mean, std = channel_moments(element_moments(source, sample_of(source)))
    if len(mean) > _MOST_WRITTEN_VALUES:
        mean, std = mean.mean(keepdims=True), np.sqrt((std**2).mean(keepdims=True) + mean.var())
    std = np.where(std > 0, std, 1)
    digits = 4 + int(np.log10(max(np.abs(mean / std).max(), 1)))  # a large mean needs more, to cancel
    return {"mean_value": rounded(mean, digits), "std_value": rounded(std)}
