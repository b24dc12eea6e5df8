"""Dividing a product into tasks for the kernel in `product_kernel`."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.epilogue_kernel import Ending, ending_of
from netconf.backends.cpu.kernel import Launch, Stage, ceil_div, even_block, launch
from netconf.backends.cpu.maps import assign, lower_map
from netconf.backends.cpu.product_kernel import MOST_KEPT_ROWS, Panel, Share, multiply
from netconf.backends.cpu.target import Target
from netconf.plan.functions import sum_over
from netconf.plan.ops import Map
from netconf.plan.tensor import Buffer, Tensor

_TASK_MULTIPLIES = 60_000  # of whole vectors: about 10 microseconds
_LANEWISE_COST = 4  # of a multiply that has its own load, beside one that has not
_LEAST_TILES = 8  # in a task, so that fetching a panel is worth it
_PANEL_FLOATS = 16384  # of a panel that one sweep over the rows uses, so that they stay in cache
_WANTED_TASKS, _LEAST_DEPTH = 64, 512  # for dividing long sums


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
    return sum(_cost(rows, _tile_rows(target, rows, v), v) for v in (ceil_div(p.width, target.lanes) for p in panels))


def _cost(rows: int, tile_rows: int, vectors: int) -> float:
    return ceil_div(rows, tile_rows) * max(tile_rows * max(vectors, 1.3), 8)


def _tile_rows(target: Target, rows: int, vectors: int) -> int:
    """The tallest tile, unless a lower one wastes much less."""
    most = target.tile_rows[vectors - 1]
    return min(range(most, 0, -1), key=lambda r: _cost(rows, r, vectors) * (1 + 0.04 * (most - r)) + r / 100)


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

    def _alike_panels(self, target: Target) -> dict[tuple[int, bool], list[Panel]]:
        alike = defaultdict(list)
        for panel in self.panels:
            alike[ceil_div(panel.width, target.lanes), panel.width % target.lanes > 0].append(panel)
        return alike

    def _shares(self, target: Target, vectors: int, panels: int, parts: int) -> Share:
        """A task's `part` is its block of rows, or with several `parts` of the depth, which of them it sums."""
        count, depth = len(self.a_rows), ceil_div(len(self.a_depth), parts)
        rows, width = _tile_rows(target, count, vectors), vectors * target.lanes
        room = _TASK_MULTIPLIES // (max(depth, 16) * vectors * (_LANEWISE_COST if self.lanewise else 1))
        # Tasks in a row share their rows if all panels stay in cache, and otherwise their panel.
        rows_first = panels * width * depth > target.cached_floats // 2
        most = max(room if rows_first else room // panels, _LEAST_TILES * rows)
        block = even_block(count, min(most, MOST_KEPT_ROWS - rows) if depth * width > _PANEL_FLOATS else most, rows)
        group = even_block(panels, room // block)
        counts = ceil_div(count, block), ceil_div(panels, group)
        part, *place = np.indices((parts, *(counts[::-1] if rows_first else counts)), np.int32).reshape(3, -1)
        row, panel = place[::-1] if rows_first else place
        spans = (panel, group, panels), (row, block, count), (part, depth, len(self.a_depth))
        bounds = [np.minimum((i + end) * step, size) for i, step, size in spans for end in (0, 1)]
        return Share._make([*bounds, part if parts > 1 else row])

    def row_blocks(self, target: Target) -> int:
        alike = self._alike_panels(target).items()
        return max(self._shares(target, vectors, len(panels), 1).part.max() + 1 for (vectors, _), panels in alike)

    def launches(
        self, target: Target, parts: int = 1, part_size: int = 0, ending: Ending | None = None, first_part: int = 0
    ) -> list[Launch]:
        """The sums of several `parts` of the depth lie `part_size` apart. With `ending`, `c_rows` are row numbers."""
        launches = []
        for (vectors, ragged), panels in self._alike_panels(target).items():
            share = self._shares(target, vectors, len(panels), parts)
            part = share.part + first_part if ending else share.part * part_size * (parts > 1)
            sweep = even_block(ceil_div(len(self.a_depth), parts), _PANEL_FLOATS // (vectors * target.lanes))
            arguments = (
                np.column_stack(share._replace(part=part)).astype(np.int32), np.array([*panels, panels[0]], np.int32),
                sweep, self.c_rows, self.a, self.a_rows, self.a_depth,
                self.b, self.b_depth if len(self.b_depth) else np.zeros(1, np.int32),
                *(ending.arguments if ending else (self.c, int(self.adds))),
            )  # fmt: skip
            rows, epilogue = _tile_rows(target, len(self.a_rows), vectors), ending and ending.listing
            options = {"rows": rows, "vectors": vectors, "ragged": ragged, "lanewise": self.lanewise}
            launches.append(launch(multiply, len(part), *arguments, **options, epilogue=epilogue))
        return launches

    def wanted_parts(self, target: Target) -> int:
        """A long sum with few results is divided, to give the threads work."""
        alike = self._alike_panels(target).items()
        tasks = sum(len(self._shares(target, vectors, len(panels), 1).part) for (vectors, _), panels in alike)
        return max(min(_WANTED_TASKS // tasks, len(self.a_depth) // _LEAST_DEPTH), 1)

    def stages(self, target: Target, result: Result | None = None) -> Iterator[Stage]:
        """For a product that writes all of `c`."""
        if (parts := self.wanted_parts(target)) == 1:
            yield from stages_of(target, [self], result)
            return
        partial = Tensor.row_major((parts, self.c.size))
        yield replace(self, c=partial.buffer).launches(target, parts, self.c.size)
        yield from add_parts(target, self.c, partial)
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
