"""Dividing a product into tasks for the kernel in `product_kernel`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.epilogue_kernel import Ending, ending_of
from netconf.backends.cpu.kernel import Launch, Stage, ceil_div, even_block, launch, offsets
from netconf.backends.cpu.maps import assign, lower_map
from netconf.backends.cpu.product_kernel import MOST_KEPT_ROWS, Panel, Share, Tile, multiply
from netconf.backends.cpu.target import Target
from netconf.plan.functions import sum_over
from netconf.plan.ops import Map
from netconf.plan.tensor import Buffer, Tensor

_TASK_MULTIPLIES = 60_000  # of whole vectors: about 10 microseconds
_LANEWISE_COST = 4  # of a multiply that has its own load, beside one that has not
_LEAST_TILES = 8  # in a task, so that fetching a panel is worth it
_PANEL_FLOATS = 8192  # of a panel that one sweep over the rows uses, so that they stay in cache
_LEAST_DEPTH = 256  # of a part of a long sum
_FEW_ROWS = 256  # with more, fetching b is too small a share of the time to be worth hiding
_WALKED_DEPTH, _WALKED_COLUMNS = 64, 256


class Result(NamedTuple):
    """A product's result as a matrix, and the map that is to run on it."""

    matrix: Tensor
    epilogue: Map | None

    def unfused_stages(self, target: Target) -> Iterator[Stage]:
        """The epilogue as a map of its own, for when the result has been stored after all."""
        stores = self.epilogue.stores if self.epilogue else ()
        if others := tuple(store for store in stores if store.buffer is not self.matrix.buffer):
            yield from lower_map(target, Map(self.matrix.axes, others))


def panels_across(target: Target, columns: int, a: int = 0, b: int = 0, c: int = 0) -> list[Panel]:
    """The panels of `columns` that lie side by side in both b and c."""
    return [Panel(a, b + j, c + j, min(target.widest, columns - j)) for j in range(0, columns, target.widest)]


def tile_cost(target: Target, rows: int, panels: Sequence[Panel]) -> float:
    """The time of one step of depth, in vector multiplies: idle lanes count, and narrow tiles wait for loads."""
    return sum(_cost(rows, tile_rows(target, rows, v), v) for v in (ceil_div(p.width, target.lanes) for p in panels))


def _cost(rows: int, tile_rows: int, vectors: int) -> float:
    return ceil_div(rows, tile_rows) * max(tile_rows * max(vectors, 1.3), 8)


def tile_rows(target: Target, rows: int, vectors: int, is_even: bool = False) -> int:
    """The tallest tile, unless a lower one wastes much less."""
    most = target.even_tile_rows[vectors - 1] if is_even else target.tile_rows[vectors - 1]
    return min(range(most, 0, -1), key=lambda r: _cost(rows, r, vectors) * (1 + 0.04 * (most - r)) + r / 100)


def _cached_panels(target: Target, width: int, depth: int) -> int:
    return max(target.cached_floats // 2 // max(width * depth, 1), 1)


@dataclass(frozen=True)
class Product:
    c: Buffer
    c_rows: np.ndarray
    a: Buffer
    a_rows: np.ndarray
    a_depth: np.ndarray
    b: Buffer
    b_depth: np.ndarray
    panels: Sequence[Panel]
    lanewise: bool = False
    adds: bool = False  # to what c holds
    is_even: bool = False  # its tables are evenly spaced, and it is worth a kernel of its own
    walks_b: bool = False  # b is a large matrix as it is stored, which memory delivers best along its rows

    def _alike_panels(self, target: Target) -> dict[Tile, list[Panel]]:
        alike, count = defaultdict(list), len(self.a_rows)
        tiles = {}
        for panel in self.panels:
            if panel.width not in tiles:
                vectors = ceil_div(panel.width, target.lanes)
                rows = tile_rows(target, count, vectors, self.is_even)
                tiles[panel.width] = Tile(
                    rows, vectors, panel.width % target.lanes > 0, self.is_even and count % rows == 0
                )
            alike[tiles[panel.width]].append(panel)
        return alike

    def _sweep(self, target: Target, tile: Tile, parts: int) -> int:
        most = _WALKED_DEPTH if self.walks_b else _PANEL_FLOATS // (tile.vectors * target.lanes)
        return even_block(ceil_div(len(self.a_depth), parts), most)

    def _task_shape(self, target: Target, tile: Tile, panels: int, parts: int) -> tuple[int, int]:
        """The rows and the panels of one task."""
        count, depth, width = len(self.a_rows), ceil_div(len(self.a_depth), parts), tile.vectors * target.lanes
        row_cost = max(depth, 16) * tile.vectors * (_LANEWISE_COST if self.lanewise else 1)
        room = target.task_size(row_cost * count * panels * parts, _TASK_MULTIPLIES) // row_cost
        least = max(min(_LEAST_TILES * tile.rows, count * panels * parts // target.cores), tile.rows)
        if self.walks_b:
            return count, even_block(panels, min(_WALKED_COLUMNS // width, panels // target.cores))
        if depth > self._sweep(target, tile, parts):
            return even_block(count, min(max(room, least), MOST_KEPT_ROWS - tile.rows), tile.rows), 1
        if self.is_even:
            block = even_block(count, max(room, least), tile.rows)
            return block, even_block(panels, room // block)
        # Whole rows of the result suit memory best, and they reuse their part of a.
        group = even_block(
            panels, min(_cached_panels(target, width, depth), panels * count // tile.rows // target.cores)
        )
        return even_block(count, max(room // group, least // group), tile.rows), group

    def _shares(self, target: Target, tile: Tile, panels: int, parts: int) -> Share:
        """A task's `part` is its block of rows, or with several `parts` of the depth, which of them it sums."""
        count, depth = len(self.a_rows), ceil_div(len(self.a_depth), parts)
        block, group = self._task_shape(target, tile, panels, parts)
        # Tasks in a row share their rows if all panels stay in cache, and otherwise their panels.
        rows_first = panels > _cached_panels(target, tile.vectors * target.lanes, depth)
        counts = ceil_div(count, block), ceil_div(panels, group)
        part, *place = np.indices((parts, *(counts[::-1] if rows_first else counts)), np.int32).reshape(3, -1)
        row, panel = place[::-1] if rows_first else place
        spans = (panel, group, panels), (row, block, count), (part, depth, len(self.a_depth))
        bounds = [np.minimum((i + end) * step, size) for i, step, size in spans for end in (0, 1)]
        return Share._make([*bounds, part if parts > 1 else row])

    def row_blocks(self, target: Target) -> int:
        alike = self._alike_panels(target).items()
        return max(self._shares(target, tile, len(panels), 1).part.max() + 1 for tile, panels in alike)

    def launches(
        self, target: Target, parts: int = 1, part_size: int = 0, ending: Ending | None = None, first_part: int = 0
    ) -> list[Launch]:
        """The sums of several `parts` of the depth lie `part_size` apart. With `ending`, `c_rows` are row numbers."""
        tables = [t if len(t) else offsets() for t in (self.c_rows, self.a_rows, self.a_depth, self.b_depth)]
        options = {
            "strides": tuple(int(table[-1]) // max(len(table) - 1, 1) for table in tables) if self.is_even else None,
            "lanewise": self.lanewise,
            "prefetches": len(self.a_rows) <= _FEW_ROWS and self.b.size > target.cached_floats and not self.lanewise,
            "epilogue": ending and ending.listing,
        }
        launches = []
        for tile, panels in self._alike_panels(target).items():
            share = self._shares(target, tile, len(panels), parts)
            part = share.part + first_part if ending else share.part * part_size * (parts > 1)
            shares = np.column_stack(share._replace(part=part)).astype(np.int32)
            arguments = (
                shares,
                np.array([*panels, panels[0]], np.int32),
                self._sweep(target, tile, parts),
                self.a,
                self.b,
            )
            outputs = ending.arguments if ending else (self.c, int(self.adds))
            launches.append(launch(multiply, len(shares), *arguments, *tables, *outputs, tile=tile, **options))
        return launches

    def wanted_parts(self, target: Target) -> int:
        """A long sum with few results is divided, to give the threads work."""
        alike, depth = self._alike_panels(target).items(), len(self.a_depth)
        blocks = sum(ceil_div(len(self.a_rows), _LEAST_TILES * tile.rows) * len(panels) for tile, panels in alike)
        return max(min(8 * target.cores // blocks, depth // _LEAST_DEPTH), 1)

    def stages(self, target: Target, result: Result | None = None) -> Iterator[Stage]:
        """For a product that writes all of `c`."""
        if (parts := self.wanted_parts(target)) > 1:
            partial = Tensor.row_major((parts, self.c.size))
            yield replace(self, c=partial.buffer).launches(target, parts, self.c.size)
            yield from add_parts(target, self.c, partial)
        elif self.walks_b:
            yield self.launches(target)
        else:
            yield from stages_of(target, [self], result)
            return
        if result:
            yield from result.unfused_stages(target)


def add_parts(target: Target, total: Buffer, partial: Tensor) -> Iterator[Stage]:
    part, i = partial.axes
    return assign(target, Tensor(total, (total.size,), (1,))[i], sum_over([part], partial))


def stages_of(target: Target, products: Sequence[Product], result: Result | None) -> Iterator[Stage]:
    """For products that each write some rows of one result."""
    if not (result and result.epilogue):
        yield [each for product in products for each in product.launches(target)]
        return
    firsts = np.cumsum([0, *(product.row_blocks(target) for product in products)]).tolist()
    ending, columns = ending_of(target, result.epilogue, result.matrix, firsts[-1]), result.matrix.shape[1]
    yield from ending.before
    yield [
        each
        for product, first in zip(products, firsts)
        for each in replace(product, c_rows=product.c_rows // columns).launches(target, ending=ending, first_part=first)
    ]
    yield from ending.after
