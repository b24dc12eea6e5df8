"""Dividing a product into tasks for the kernel in `tile_kernel`."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from netconf.backends.cpu.emit.kernel import Argument, Launch, ceil_div, even_block, launch, offsets
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.products.epilogue_kernel import Ending
from netconf.backends.cpu.products.tile_kernel import MOST_KEPT_ROWS, Panel, Share, Tile, multiply
from netconf.backends.cpu.products.tiles import choose_tile
from netconf.plan.tensor import Buffer

_TASK_MULTIPLIES = 60_000  # of whole vectors: about 10 microseconds
_LANEWISE_COST = 4  # of a multiply that has its own load, beside one that has not
_LEAST_TILES = 8  # in a task, so that fetching a panel is worth it
_PANEL_FLOATS = 8192  # of a panel that one sweep over the rows uses, so that they stay in cache
_LEAST_DEPTH = 256  # of a part of a long sum
_FEW_ROWS = 256  # with more, fetching b is too small a share of the time to be worth hiding
_WALKED_DEPTH, _WALKED_COLUMNS = 64, 256  # of one sweep of a task that walks b


def _cached_panels(target: Target, width: int, depth: int) -> int:
    return max(target.cached_floats // 2 // max(width * depth, 1), 1)


@dataclass(frozen=True, kw_only=True)
class Product:
    """c[c_rows[i] + j] = sum over d of a[a_rows[i] + a_depth[d]] * b[b_depth[d] + j], for each panel's columns j."""

    a: Buffer
    a_rows: np.ndarray
    a_depth: np.ndarray
    b: Buffer
    b_depth: np.ndarray
    c: Buffer
    c_rows: np.ndarray
    panels: Sequence[Panel]
    lanewise: bool = False  # a is read at + j too
    adds: bool = False  # to what c holds
    is_even: bool = False  # its tables are evenly spaced, and it is worth a kernel of its own
    walks_b: bool = False  # b is a large matrix as it is stored, which memory delivers best along its rows

    def launches(self, target: Target) -> list[Launch]:
        return self.launches_in_parts(target, parts=1, part_size=0)

    def launches_in_parts(self, target: Target, parts: int, part_size: int) -> list[Launch]:
        """Sums `parts` of the depth apart, each into a copy of c that lies `part_size` after the one before."""
        return self._launches(target, parts, lambda part: part * part_size * (parts > 1))

    def launches_with(self, target: Target, ending: Ending, first_part: int) -> list[Launch]:
        """Runs an epilogue, so `c_rows` are row numbers. Each block of rows has its own part of the epilogue's sums."""
        return self._launches(target, 1, lambda block: first_part + block, ending)

    def row_blocks(self, target: Target) -> int:
        alike = self._alike_panels(target).items()
        return max(self._shares(target, tile, len(panels), 1).part.max() + 1 for tile, panels in alike)

    def wanted_parts(self, target: Target) -> int:
        """A long sum with few results is divided, to give the threads work. No part is empty."""
        alike, depth = self._alike_panels(target).items(), len(self.a_depth)
        blocks = sum(ceil_div(len(self.a_rows), _LEAST_TILES * tile.rows) * len(panels) for tile, panels in alike)
        most = max(min(8 * target.cores // blocks, depth // _LEAST_DEPTH), 1)
        return ceil_div(depth, ceil_div(depth, most))

    def _launches(
        self,
        target: Target,
        parts: int,
        part_for_kernel: Callable[[np.ndarray], np.ndarray],
        ending: Ending | None = None,
    ) -> list[Launch]:
        """One for each kind of tile."""
        tables = [t if len(t) else offsets() for t in (self.c_rows, self.a_rows, self.a_depth, self.b_depth)]
        outputs: list[Argument] = ending.arguments if ending else [self.c, int(self.adds)]
        options = {
            "strides": tuple(int(table[-1]) // max(len(table) - 1, 1) for table in tables) if self.is_even else None,
            "lanewise": self.lanewise,
            "prefetches": len(self.a_rows) <= _FEW_ROWS and self.b.size > target.cached_floats and not self.lanewise,
            "epilogue": ending and ending.listing,
        }
        launches = []
        for tile, panels in self._alike_panels(target).items():
            share = self._shares(target, tile, len(panels), parts)
            shares = np.column_stack(share._replace(part=part_for_kernel(share.part))).astype(np.int32)
            panel_table = np.array([*panels, panels[0]], np.int32)  # the kernel looks one panel ahead
            sweep = self._sweep(target, tile, parts)
            arguments = shares, panel_table, sweep, self.a, self.b, *tables, *outputs
            in_registers = bool(ending and ending.is_short and sweep >= len(self.a_depth))
            launches.append(launch(multiply, len(shares), *arguments, tile=tile, in_registers=in_registers, **options))
        return launches

    def _alike_panels(self, target: Target) -> dict[Tile, list[Panel]]:
        widths = {panel.width for panel in self.panels}
        tiles = {width: choose_tile(target, len(self.a_rows), width, self.is_even) for width in widths}
        alike = defaultdict(list)
        for panel in self.panels:
            alike[tiles[panel.width]].append(panel)
        return alike

    def _sweep(self, target: Target, tile: Tile, parts: int) -> int:
        """The depth that a task takes all its rows through at a time."""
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
