"""Turns image files into arrays, with the pixels that OpenCV gives, since published models were trained on those."""

import io
import math
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.images.framing import Draws, Framing, Window, read_framing
from netconf.data.images.resampling import resampled
from netconf.data.stored import shape_text

_FORMATS = ("JPEG", "PNG", "BMP", "PPM", "TIFF", "WEBP", "GIF", "JPEG2000")  # Pillow runs other programs for some
_GREY_MODES = ("1", "L")
_PNG_LUMA = np.array([9797, 19234, 3737], np.int32)  # in 15 bits; libpng rounds the sum down
_ORIENTATION_TAG = 0x0112
_QUARTER_TURNS = ("TRANSPOSE", "ROTATE_270", "TRANSVERSE", "ROTATE_90")
_TURNS = dict(enumerate(["FLIP_LEFT_RIGHT", "ROTATE_180", "FLIP_TOP_BOTTOM", *_QUARTER_TURNS], start=2))
_REVERSING_ROWS = ("FLIP_TOP_BOTTOM", "ROTATE_180", "ROTATE_90", "TRANSVERSE")
_REVERSING_COLUMNS = ("FLIP_LEFT_RIGHT", "ROTATE_180", "ROTATE_270", "TRANSVERSE")
_DRAFT_MARGIN = 2  # a JPEG is decoded small only as far as leaves twice the pixels needed, which hides its blocks


class Picture(NamedTuple):
    values: np.ndarray  # bytes of (C, H, W)
    full_size: tuple[int, int]  # the file's height and width, upright


class Decoding(NamedTuple):
    channels: int | None = None  # None keeps the file's own
    bgr: bool = False
    framing: Framing = Framing()

    def pixels(self, content: bytes, name: str, draws: Draws = None) -> np.ndarray:
        """Bytes of the shape (C, H, W)."""
        return self.picture(content, name, draws).values

    def picture(self, content: bytes, name: str, draws: Draws = None) -> Picture:
        with _opened(content, name) as image:
            return self.picture_of(image, name, draws)

    def picture_of(self, image: Any, name: str, draws: Draws = None) -> Picture:
        """From one of Pillow's images, which is changed if it has not been loaded yet."""
        turn = _turn(image) if self.channels else None
        height, width = image.size if turn in _QUARTER_TURNS else image.size[::-1]
        window = self.framing.window(height, width, draws, name)
        reduction = self._draft(image, window)
        image = _turned(self._in_channels(image, name), turn)
        if reduction > 1:  # its size is rounded up, and a turn may bring the spare part of a pixel to the front
            down = (image.height - height / reduction) * (turn in _REVERSING_ROWS)
            across = (image.width - width / reduction) * (turn in _REVERSING_COLUMNS)
            window = window.within(1 / reduction, 1 / reduction).moved(down, across)
        planes = resampled(image, window, self.framing.interpolation)
        return Picture(planes[[2, 1, 0, 3][: len(planes)]] if self.bgr and len(planes) > 1 else planes, (height, width))

    def label_image(self, content: bytes, name: str, size: tuple[int, ...], draws: Draws = None) -> np.ndarray:
        """The class of each pixel, (H, W), framed like its image of this size."""
        with _opened(content, name) as image:
            turn = _turn(image)
            image = _turned(_as_numbers(image, name), turn)
            if (found := image.size[::-1]) != size:
                raise InputError(
                    f"{name}: expected the size of its image, {shape_text(size)}, found {shape_text(found)}"
                )
            return resampled(image, self.framing.window(image.height, image.width, draws, name), "NEAREST")[0]

    def _draft(self, image: Any, window: Window) -> float:
        """Has a JPEG decode no more than is needed, in size and colour. Returns how many times smaller it now is."""
        spare = window.shrinkage / _DRAFT_MARGIN if self.framing.interpolation in ("BILINEAR", "BICUBIC") else 0
        least = [math.ceil(side / spare) for side in image.size] if spare >= 2 else None
        width, drafted = image.width, image.draft("L" if self.channels == 1 else None, least)
        return width / drafted[1][2] if drafted else 1

    def _in_channels(self, image: Any, name: str) -> Any:
        from PIL import Image

        is_png = image.format == "PNG"
        if image.mode == "F":
            raise InputError(f"{name}: expected 8 or 16 bits for each value, found floats; save such images as npy")
        if image.mode.startswith("I"):  # 16 bits
            image = Image.fromarray((np.asarray(image).clip(0, 0xFFFF) >> 8).astype(np.uint8))
        channels = self.channels or (1 if image.mode in _GREY_MODES else 4 if image.has_transparency_data else 3)
        if image.mode == "P":
            image = image.convert("RGBA")
        if channels == 1 and is_png and image.mode not in _GREY_MODES:
            return Image.fromarray((np.asarray(image.convert("RGB")) @ _PNG_LUMA >> 15).astype(np.uint8))
        mode = {1: "L", 3: "RGB", 4: "RGBA"}[channels]
        return image if image.mode == mode else image.convert(mode)


def read_decoding(store: Section, seed: int | None, of_files: bool) -> Decoding:
    """Only training has a `seed`. Unlike a database's images, files are colour by default, and `shape` resizes."""
    if store.channels == 2:
        raise store.error("expected 1 for grey or 3 for colour, found 2", "channels")
    if of_files and store.shape and (len(store.shape) != 3 or store.shape[0] not in (1, 3, 4)):
        raise store.error(f"expected [channels, height, width] with 1, 3 or 4 channels, found {store.shape}", "shape")
    channels = store.channels or ((store.shape or [3])[0] if of_files else None)
    return Decoding(channels, store.channel_order == "BGR", read_framing(store, seed, of_files))


def stored_size(content: bytes, name: str) -> tuple[int, int]:
    """The height and width before any turn. It finds a file that is cut off, without decoding if the format allows."""
    with _opened(content, name) as image:
        size = image.size[::-1]
        if image.format == "PNG":
            image.verify()
        elif not (image.format == "JPEG" and content.endswith(b"\xff\xd9")):
            image.draft(None, (1, 1))
            image.load()
        return size


@contextmanager
def decoding_faults(name: str) -> Iterator[None]:
    from PIL import Image  # only jobs that read images need the library

    try:
        yield
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is too large: {str(error).partition(', could be')[0]}") from error
    except (OSError, ValueError, SyntaxError, IndexError, EOFError) as error:
        raise InputError(f"{name} is a damaged image: {error}") from error


@contextmanager
def _opened(content: bytes, name: str) -> Iterator[Any]:
    from PIL import Image

    with decoding_faults(name):
        try:
            yield Image.open(io.BytesIO(content), formats=_FORMATS)
        except Image.UnidentifiedImageError:
            found = repr(content[:12]) if content else "an empty file"
            raise InputError(f"{name} is not an image: expected JPEG, PNG or the like, found {found}") from None


def _turn(image: Any) -> str | None:
    """What sets a photograph upright. Pillow turns a TIFF by itself."""
    return None if image.format == "TIFF" else _TURNS.get(image.getexif().get(_ORIENTATION_TAG))


def _turned(image: Any, turn: str | None) -> Any:
    from PIL import Image

    return image.transpose(Image.Transpose[turn]) if turn else image


def _as_numbers(image: Any, name: str) -> Any:
    """A label image's palette indices or grey levels, as floats."""
    from PIL import Image

    values = np.atleast_3d(np.asarray(image))
    if values.shape[2] > 2 and (values[..., 1:3] != values[..., :1]).any():
        raise InputError(f"{name}: expected a class number in each pixel, as grey or a palette's index, found colours")
    return Image.fromarray(values[..., 0].astype(np.float32))
