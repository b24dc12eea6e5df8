"""Which part of an image is used, and at what size."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.draws import uniform
from netconf.data.stored import shape_text

Draws: TypeAlias = Sequence[float] | None  # one image's random numbers, or None for the centre

_RESIZING_FIELDS = ("resize", "resize_shorter", "random_resized_crop")
_WIDEST_ASPECT = 4 / 3
_ATTEMPTS = 10  # to find a random part that fits in the image


class Window(NamedTuple):
    """A part of an image, in its pixels or fractions of them, and the height and width that the part is given."""

    left: float
    top: float
    right: float
    bottom: float
    size: tuple[int, ...]

    @property
    def shrinkage(self) -> float:
        return min((self.bottom - self.top) / self.size[0], (self.right - self.left) / self.size[1])

    @property
    def only_cuts(self) -> bool:
        return (self.bottom - self.top, self.right - self.left) == self.size and not (self.top % 1 or self.left % 1)

    @property
    def slices(self) -> tuple[slice, ...]:
        """The nearest whole rows and columns, at least one of each."""
        rows, columns = (self.top, self.bottom), (self.left, self.right)
        return tuple(slice(int(start), max(round(end), int(start) + 1)) for start, end in (rows, columns))

    def within(self, down: float, across: float) -> "Window":
        """The same part of the image after it has been stretched by these factors."""
        return Window(self.left * across, self.top * down, self.right * across, self.bottom * down, self.size)

    def moved(self, down: float, across: float) -> "Window":
        return Window(self.left + across, self.top + down, self.right + across, self.bottom + down, self.size)


class Framing(NamedTuple):
    size: tuple[int, ...] = ()  # the height and width to resize to
    shorter: int = 0  # or else the length to give the shorter side
    crop: tuple[int, ...] = ()  # the height and width to cut out after that
    least_area: float = 0  # above 0, a part of random area takes the place of all that
    interpolation: str = "BILINEAR"
    seed: int | None = None  # None takes the centre

    @property
    def output(self) -> tuple[int, ...]:
        """The height and width of the result, unless they are each image's own."""
        return self.crop or self.size

    @property
    def is_random(self) -> bool:
        return self.seed is not None and bool(self.crop or self.least_area)

    def draws(self, position: int, count: int) -> Sequence[Draws]:
        if self.seed is None or not self.is_random:
            return [None] * count
        return uniform(self.seed, "framing", position, count, 2 + 2 * _ATTEMPTS * bool(self.least_area)).tolist()

    def window(self, height: int, width: int, draws: Draws, name: str) -> Window:
        if self.least_area and draws:
            tall, wide = _random_part(height, width, self.least_area, draws[2:])
            top, left = _corner(height - tall, width - wide, draws)
            return Window(left, top, left + wide, top + tall, self.output or (height, width))
        whole = self.size or (height, width)
        if self.shorter:
            whole = tuple(side * self.shorter // min(height, width) for side in (height, width))
        tall, wide = self.crop or whole
        if tall > whole[0] or wide > whole[1]:
            expected = f"an image of at least the crop's {shape_text(self.crop)}"
            raise InputError(f"{name}: expected {expected}, found {shape_text(whole)}; resize_shorter would enlarge it")
        top, left = _corner(whole[0] - tall, whole[1] - wide, draws)
        return Window(left, top, left + wide, top + tall, (tall, wide)).within(height / whole[0], width / whole[1])


def _corner(spare_rows: int, spare_columns: int, draws: Draws) -> tuple[int, int]:
    if draws is None:
        return spare_rows // 2, spare_columns // 2
    return int(draws[0] * (spare_rows + 1)), int(draws[1] * (spare_columns + 1))


def _random_part(height: int, width: int, least_area: float, draws: Sequence[float]) -> tuple[int, int]:
    for for_area, for_aspect in zip(draws[::2], draws[1::2]):
        area = height * width * (least_area + (1 - least_area) * for_area)
        aspect = _WIDEST_ASPECT ** (2 * for_aspect - 1)
        tall, wide = round(math.sqrt(area / aspect)), round(math.sqrt(area * aspect))
        if 0 < tall <= height and 0 < wide <= width:
            return tall, wide
    return min(height, round(width * _WIDEST_ASPECT)), min(width, round(height * _WIDEST_ASPECT))


def has_pixel_statistics(store: Section) -> bool:
    return store.has("mean_file") or store.has("std_file")


def is_resized(store: Section) -> bool:
    return any(getattr(store, field) for field in _RESIZING_FIELDS)


def read_framing(store: Section, seed: int | None, shape_resizes: bool) -> Framing:
    """What a `store_conf` has done to images as they are read. Only training has a `seed`.

    Images that already have one size are left whole, to be cropped after any mean image has been subtracted.
    """
    _check_fields(store)
    side = (store.crop_size,) * 2 if store.crop_size else ()
    written = tuple(store.shape[1:]) if len(store.shape) == 3 else ()
    method = "OPENCV" if store.resize and not store.has("interpolation") else store.interpolation
    framing = Framing(interpolation=method, seed=seed)
    if store.random_resized_crop and seed is not None:
        return framing._replace(size=side or tuple(store.resize) or written, least_area=store.min_crop_area)
    if store.resize:
        return framing._replace(size=tuple(store.resize))
    if shorter := store.resize_shorter or (store.crop_size if store.random_resized_crop else 0):
        crop = side or written
        if not crop or shorter < min(crop):
            found = shape_text(crop) if crop else "neither"
            raise store.error(f"expected a crop_size or shape of at most {shorter}, found {found}", "resize_shorter")
        return framing._replace(shorter=shorter, crop=crop)
    if side:
        return framing if has_pixel_statistics(store) else framing._replace(crop=side)
    return framing._replace(size=written) if shape_resizes or store.random_resized_crop else framing


def _check_fields(store: Section) -> None:
    if len(store.resize) not in (0, 2):
        raise store.error(f"expected a height and a width, found {store.resize}", "resize")
    if store.resize and store.resize_shorter:
        raise store.error("expected resize or resize_shorter, found both", "resize_shorter")
    if store.has("min_crop_area") and not store.has("random_resized_crop"):
        raise store.error("min_crop_area has no effect without random_resized_crop", "min_crop_area")
    for field in ("resize_shorter", "random_resized_crop"):
        if getattr(store, field) and has_pixel_statistics(store):
            text = f"{field} moves the pixels from under a mean_file or std_file; use mean_value and std_value"
            raise store.error(text, field)
