"""Cuts a window from an image and resizes it."""

import functools
from typing import Any

import numpy as np

from netconf.config.errors import InputError
from netconf.data.images.framing import Draws, Framing, Window
from netconf.data.stored import shape_text

_WEIGHT_ONE = 2048


def resampled(image: Any, window: Window, interpolation: str) -> np.ndarray:
    """Values of (C, H, W), from one of Pillow's images."""
    from PIL import Image

    height, width = window.size
    if window.only_cuts or (interpolation == "OPENCV" and image.mode != "F"):
        return resized_as_opencv(np.atleast_3d(np.asarray(image)[window.slices]), height, width).transpose(2, 0, 1)
    method = Image.Resampling["BILINEAR" if interpolation == "OPENCV" else interpolation]
    box = window.left, window.top, min(window.right, image.width), min(window.bottom, image.height)
    image = image.resize((width, height), method, box)
    if image.mode == "RGB":  # Pillow parts the colours three times as fast as NumPy
        return np.frombuffer(b"".join(image.tobytes("raw", each) for each in "RGB"), np.uint8).reshape(3, height, width)
    return np.atleast_3d(image).transpose(2, 0, 1)


def framed(planes: np.ndarray, framing: Framing, draws: Draws, name: str) -> np.ndarray:
    """A record of bytes or float32, (C, H, W), resized and cropped."""
    if not (framing.output or framing.least_area):
        return planes
    if planes.ndim != 3:
        raise InputError(f"{name}: expected an image of (C, H, W) to resize or crop, found {shape_text(planes.shape)}")
    window = framing.window(planes.shape[1], planes.shape[2], draws, name)
    if window.only_cuts:
        return planes[:, *window.slices]
    from PIL import Image

    return np.stack([resampled(Image.fromarray(plane), window, framing.interpolation)[0] for plane in planes])


def resized_as_opencv(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
    """Bytes of (H, W, C), by OpenCV's bilinear rule, whose fixed-point arithmetic decides the last bit."""
    if pixels.shape[:2] == (height, width):
        return pixels
    channels = pixels.shape[2]
    columns, column_weights = _neighbours(pixels.shape[1], width)
    elements = (columns[..., None] * channels + np.arange(channels)).reshape(2, -1)
    lines, element_weights = pixels.reshape(len(pixels), -1), column_weights.repeat(channels, axis=1)
    wide = sum(lines.take(each, axis=1) * weight for each, weight in zip(elements, element_weights)) >> 4
    rows, row_weights = _neighbours(len(pixels), height)
    top, bottom = (np.take(wide, each, axis=0) * weight[:, None] >> 16 for each, weight in zip(rows, row_weights))
    return ((top + bottom + 2) >> 2).astype(np.uint8).reshape(height, width, channels)


@functools.lru_cache(1024)
def _neighbours(old: int, new: int) -> tuple[np.ndarray, np.ndarray]:
    """For each new pixel, the two old ones that its centre lies between, and their weights."""
    centres = ((np.arange(new) + 0.5) * (1 / (new / old)) - 0.5).astype(np.float32)
    before = np.floor(centres)
    weights = np.rint(np.stack([1 - (centres - before), centres - before]) * _WEIGHT_ONE)
    return np.clip([before, before + 1], 0, old - 1).astype(np.intp), weights.astype(np.int32)
