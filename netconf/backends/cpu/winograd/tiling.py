"""Whether Winograd's method pays for a convolution, with which tiles, and where those lie."""

import functools
import itertools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.emit.kernel import ceil_div, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.winograd.minimal_filters import PRODUCT_COUNTS, Filter, minimal_filter
from netconf.plan.ops import Convolution
from netconf.plan.tensor import MAX_ELEMENTS, Shape

ABSENT = -(2**31)  # in place of the offset of a point that lies outside the image
_MOST_PLANES = 96  # which also keeps the error within 1e-5 of the result's range
# In vector multiplies: transforming one vector along one axis, storing it and reading it back, and fetching a weight.
_AXIS_COST, _MOVING_COST, _WEIGHT_COST = 2.0, 6.0, 12.0


class Tiles(NamedTuple):
    """Point j of tile i is the pixel starts[i] + points[patterns[i] + j]."""

    starts: np.ndarray
    patterns: np.ndarray
    points: np.ndarray
    ahead: np.ndarray  # the first of the pixels that each tile fetches, for those a row of tiles later
    fetched: int  # how many pixels that is


@dataclass(frozen=True)
class Tiling:
    """Covers `extent` with tiles of `size` outputs. Under dilation, those of one tile lie as far apart as the taps."""

    batch: int
    extent: Shape
    size: Shape
    kernel: Shape
    dilation: Shape

    @property
    def filters(self) -> list[Filter]:
        return list(map(minimal_filter, self.size, self.kernel))

    @property
    def reach(self) -> Shape:
        return tuple(m + k - 1 for m, k in zip(self.size, self.kernel))

    @property
    def planes(self) -> int:
        """The products that a tile needs, for each pair of channels."""
        return math.prod(self.reach)

    @property
    def count(self) -> int:
        return self.batch * math.prod(map(len, map(_corners, self.extent, self.size, self.dilation)))

    def outputs(self, count: int) -> Tiles:
        return self._tiles(count, self.extent, self.size, [0] * len(self.size))

    def inputs(self, count: int, image: Shape, pad: Sequence[int]) -> Tiles:
        return self._tiles(count, image, self.reach, pad)

    def _tiles(self, count: int, image: Shape, sides: Shape, pad: Sequence[int]) -> Tiles:
        """Tiles past the last, up to `count`, have no points."""
        starts, patterns = offsets((self.batch, 1)), np.zeros(self.batch, np.int32)
        steps, present = offsets(), np.ones((1, 1), bool)
        for length, side, p, extent, m, d in zip(image, sides, pad, self.extent, self.size, self.dilation):
            corners = _corners(extent, m, d) - p
            places = corners[:, None] + np.arange(side) * d
            kinds, kind_of = np.unique((places >= 0) & (places < length), axis=0, return_inverse=True)
            starts, patterns = offsets(starts * length, corners), offsets(patterns * len(kinds), kind_of)
            steps, present = offsets(steps * length, (side, d)), np.kron(present, kinds)
        points = np.where(np.vstack([present, np.zeros(len(steps), bool)]), steps, ABSENT).astype(np.int32)
        spare = (0, count - len(starts))
        patterns = np.pad(patterns, spare, constant_values=len(present)) * len(steps)
        row = len(_corners(self.extent[-1], self.size[-1], self.dilation[-1])) if len(image) > 1 else 0
        pixels = self.batch * math.prod(image)
        ahead = (np.arange(count) + int(1.5 * row) + 2) * pixels // len(starts)
        fetched = math.prod(self.size)
        ahead = ahead.clip(max=max(pixels - fetched, 0))  # within the image, since an epilogue may read an index there
        return Tiles(np.pad(starts, spare), patterns, points, ahead.astype(np.int32), fetched)


@functools.lru_cache(256)
def _corners(extent: int, size: int, dilation: int) -> np.ndarray:
    corners = offsets((ceil_div(extent, size * dilation), size * dilation), (min(dilation, extent), 1))
    return corners[corners < extent]


def _has_32_bit_offsets(op: Convolution) -> bool:
    """A tile's points are counted from its corner, which may lie far out in the padding."""
    margins = np.add(op.window.pad, op.window.reach)
    return all(each.buffer.size + margins @ each.strides[2:] <= MAX_ELEMENTS for each in (op.x, op.y))


def choose_tiling(target: Target, op: Convolution) -> Tiling | None:
    """The cheapest way by a rule of shapes alone, so every run takes the same. None is the direct way."""
    (kernel, stride, _, dilation), out = op.window, op.x if op.result == "x" else op.y
    if max(stride) > 1 or max(kernel) == 1 or op.w.shape[1] == 1 or not _has_32_bit_offsets(op):
        return None
    filters, channels = op.w.shape[0] // op.groups, op.w.shape[1]
    depth, columns = (channels, filters) if op.result == "y" else (filters, channels)
    pair_vectors = op.groups * depth * ceil_div(columns, target.lanes)
    pixel_vectors = sum(ceil_div(each.shape[1], target.lanes) for each in (op.x, op.y))

    def cost(tiling: Tiling) -> float:
        transforming = pixel_vectors * (_MOVING_COST + _AXIS_COST * sum(k > 1 for k in kernel))
        return tiling.planes * (tiling.count * (pair_vectors + transforming) + _WEIGHT_COST * pair_vectors)

    sizes = ([n + 1 - k for n in PRODUCT_COUNTS if n > k > 1 or n == k == 1] for k in kernel)
    tilings = [Tiling(out.shape[0], out.shape[2:], size, kernel, dilation) for size in itertools.product(*sizes)]
    fitting = [each for each in tilings if each.planes <= min(_MOST_PLANES, MAX_ELEMENTS // (32 * pair_vectors))]
    turned_vectors = op.groups * columns * ceil_div(depth, target.lanes) if op.result == "w" else pair_vectors
    direct = math.prod(kernel) * min(pair_vectors, turned_vectors) * (out.size // out.shape[1] + _WEIGHT_COST)
    best = min(fitting, key=cost, default=None)
    return best if best and cost(best) < 0.85 * direct else None
