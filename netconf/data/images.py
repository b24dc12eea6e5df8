"""Turns image files into arrays, with the pixels that OpenCV gives, since published models were trained on those."""

import functools
import io
from typing import Any, NamedTuple

import numpy as np

from netconf.config.errors import InputError

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "JPEG2000")  # Pillow runs other programs for some
_GREY_MODES = ("1", "L")
_PNG_LUMA = np.array([9797, 19234, 3737], np.int32)  # in 15 bits; libpng rounds the sum down
_WEIGHT_ONE = 2048


class Decoding(NamedTuple):
    channels: int | None = None  # None keeps the file's own
    bgr: bool = False
    size: tuple[int, ...] = ()  # height and width

    def pixels(self, content: bytes, name: str) -> np.ndarray:
        """Bytes of the shape (C, H, W)."""
        from PIL import Image  # only jobs that read images need the library

        try:
            pixels = np.atleast_3d(self._decode(Image.open(io.BytesIO(content), formats=_FORMATS)))
        except Image.UnidentifiedImageError:
            raise InputError(
                f"{name} is not an image: expected JPEG, PNG or the like, found {content[:12]!r}"
            ) from None
        except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
            raise InputError(f"{name} is a damaged image: {error}") from error
        planes = (resized(pixels, *self.size) if self.size else pixels).transpose(2, 0, 1)
        return planes[[2, 1, 0, 3][: len(planes)]] if self.bgr and len(planes) > 1 else planes

    def _decode(self, image: Any) -> np.ndarray:
        from PIL import Image, ImageOps

        is_png = image.format == "PNG"
        if self.channels == 1:
            image.draft("L", None)  # a JPEG holds its grey values already
        if self.channels:
            ImageOps.exif_transpose(image, in_place=True)
        if image.mode.startswith("I"):  # 16 bits
            image = Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
        channels = self.channels or (1 if image.mode in _GREY_MODES else 4 if image.has_transparency_data else 3)
        if image.mode == "P":
            image = image.convert("RGBA")
        if channels == 1 and is_png and image.mode not in _GREY_MODES:
            return (np.asarray(image.convert("RGB")) @ _PNG_LUMA >> 15).astype(np.uint8)
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
        return np.asarray(image if image.mode == mode else image.convert(mode))


def resized(pixels: np.ndarray, height: int, width: int) -> np.ndarray:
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
