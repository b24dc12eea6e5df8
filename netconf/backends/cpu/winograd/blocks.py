"""Taking Winograd's tiles a block at a time, and the launches that transform them.

Where a block fits in a core's cache, one task takes it through every step as a chain. Otherwise the threads share each
step of a larger block.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.emit.kernel import Argument, Launch, Local, ceil_div, even_block, launch, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.products.epilogue_kernel import Ending
from netconf.backends.cpu.winograd.kernels import convert_planes, planes_to_tiles, tiles_to_planes
from netconf.backends.cpu.winograd.minimal_filters import Matrix
from netconf.backends.cpu.winograd.tiling import Tiles, Tiling
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Buffer, Tensor

_TASK_FLOATS = 2**14  # that one task of a transform writes
_SHARED_FLOATS_PER_CORE, _LEAST_SHARED_TILES = 2**16, 72  # in the planes of a block that the threads share
_LEAST_CHAINED_TILES = 24
_MOST_EVENED_TURNS = 5  # blocks for each core; with more, an odd one costs little


class Planes(NamedTuple):
    """Matrices that are `step` apart, with rows that are `pitch` apart."""

    buffer: Buffer
    columns: int
    pitch: int
    step: int


class Runs(NamedTuple):
    """Runs of floats, with where each starts in the first plane. The planes are `step` apart."""

    buffer: Buffer
    starts: np.ndarray
    step: int


def new_planes(target: Target, count: int, rows: int, columns: int, kind: type[Buffer] = Buffer) -> Planes:
    """Odd numbers of vectors keep rows, and planes, off each other's sets in the cache."""
    vectors = ceil_div(columns, target.lanes)
    vectors |= vectors > len(target.tile_rows)
    step = (rows * vectors | 1) * target.lanes
    return Planes(kind(count * step), columns, vectors * target.lanes, step)


def _items_in_a_task(target: Target, count: int, floats: int) -> int:
    return even_block(count, target.task_size(count * floats, _TASK_FLOATS) // floats)


def convert(
    target: Target, matrices: Sequence[Matrix], length: int, *, source: Runs, out: Runs, runs_in_a_task: int = 0
) -> Launch:
    """Transforms runs of `length` floats from a kernel's taps to planes, or back."""
    table = np.column_stack([out.starts, source.starts])
    block = runs_in_a_task or _items_in_a_task(target, len(table), length * math.prod(map(len, matrices)))
    arguments = table, block, len(table), length, out.buffer, out.step, source.buffer, source.step
    ragged = length % target.lanes > 0
    return launch(convert_planes, ceil_div(len(table), block), *arguments, matrices=tuple(matrices), ragged=ragged)


@dataclass(frozen=True)
class Blocks:
    """The tiles in `count` blocks of `size`; the last few tiles may be empty.

    A transform is launched for the blocks with some `numbers`. In a chain, each of them is one task.
    """

    target: Target
    tiling: Tiling
    count: int
    size: int
    chained: bool

    @property
    def tiles(self) -> int:
        return self.count * self.size

    def planes(self, rows: int, columns: int) -> Planes:
        """Scratch memory for working on one block."""
        return new_planes(self.target, self.tiling.planes, rows, columns, Local if self.chained else Buffer)

    def tiles_in_a_task(self, channels: int) -> int:
        return self.size if self.chained else _items_in_a_task(self.target, self.size, self.tiling.planes * channels)

    def to_planes(
        self, numbers: range, image: Tensor, tiles: Tiles, planes: Planes, matrices: Sequence[Matrix]
    ) -> Launch:
        in_floats = np.where(tiles.points < 0, tiles.points, tiles.points * image.shape[1] + image.offset)
        tasks, arguments = self._items(numbers, tiles, planes)
        options = {"matrices": tuple(matrices), "fetched": tiles.fetched}
        return launch(tiles_to_planes, tasks, *arguments, in_floats, image.buffer, **options)

    def to_tiles(
        self, numbers: range, planes: Planes, tiles: Tiles, ending: Ending, matrices: Sequence[Matrix]
    ) -> Launch:
        tasks, arguments = self._items(numbers, tiles, planes)
        ragged = planes.columns % self.target.lanes > 0
        options = {"matrices": tuple(matrices), "ragged": ragged, "epilogue": ending.listing, "fetched": tiles.fetched}
        return launch(planes_to_tiles, tasks, *arguments, tiles.points, *ending.arguments, **options)

    def _items(self, numbers: range, tiles: Tiles, planes: Planes) -> tuple[int, tuple[Argument, ...]]:
        """The count of tasks, and the arguments that both transforms start with."""
        chosen = slice(numbers.start * self.size, numbers.stop * self.size)
        places = offsets((len(numbers), 0), (self.size, planes.pitch))
        table = np.column_stack([tiles.starts[chosen], tiles.patterns[chosen], places, tiles.ahead[chosen]])
        block = self.tiles_in_a_task(planes.columns)
        return ceil_div(len(table), block), (table, block, len(table), planes.columns, planes.buffer, planes.step)


def choose_blocks(target: Target, tiling: Tiling, op: Convolution, can_chain: bool = True) -> Blocks:
    tile_floats = tiling.planes * sum(ceil_div(each.shape[1], target.lanes) for each in (op.x, op.y)) * target.lanes
    columns = op.w.shape[0] // op.groups if op.result == "y" else op.w.shape[1]
    rows = target.even_tile_rows[ceil_div(min(columns, target.widest), target.lanes) - 1]
    size = min(target.cached_floats // 2 // tile_floats, tiling.count // (2 * target.cores))
    size = ceil_div(max(size, _LEAST_CHAINED_TILES), rows) * rows
    largest, turns = 2 * target.cached_floats // tile_floats, ceil_div(tiling.count, size) // target.cores
    if 1 <= turns <= _MOST_EVENED_TURNS:  # an odd block would leave cores idle
        evened = ceil_div(tiling.count, turns * target.cores)
        size = evened if evened <= largest else size
    chained = can_chain and size <= largest and tiling.count >= target.cores * size
    if not chained:
        size = even_block(tiling.count, max(_SHARED_FLOATS_PER_CORE * target.cores // tile_floats, _LEAST_SHARED_TILES))
    return Blocks(target, tiling, ceil_div(tiling.count, size), size, chained)
