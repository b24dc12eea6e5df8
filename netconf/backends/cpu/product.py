"""One kernel for every matrix-like product:

    c[c_rows[i] + j] = sum over d of a[a_rows[i] + a_depth[d]] * b[b_depth[d] + j]

Index tables make it a matrix product, or any pass of a convolution of any rank, stride and dilation, with no copy of
the patches. The columns j come in panels, each with its own offsets into a, b and c, which also serves groups.
"""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from netconf.backends.cpu.builder import Builder, Variable
from netconf.backends.cpu.epilogue import Epilogue
from netconf.backends.cpu.kernel import Stage, ceil_div, even_block, launch
from netconf.backends.cpu.listing import Listing
from netconf.backends.cpu.map_kernel import apply_formula
from netconf.backends.cpu.maps import assign
from netconf.backends.cpu.target import Target
from netconf.backends.cpu.values import Pointer, Value
from netconf.plan.functions import sum_over
from netconf.plan.tensor import Buffer, Tensor

_TASK_MULTIPLIES = 60_000  # of whole vectors: about 10 microseconds
_LEAST_TILES = 8  # in a task, so that fetching a panel is worth it
_PANEL_FLOATS = 16384  # of a panel that one sweep over the rows uses, so that they stay in cache
_CACHED_FLOATS = 65536  # what stays in a core's own cache from one task to the next
_WANTED_TASKS, _LEAST_DEPTH = 32, 1024  # for dividing long sums


class Panel(NamedTuple):
    a: int
    b: int
    c: int
    width: int


def multiply(
    k: Builder, task: Value, c: Pointer, c_rows: Pointer, c_size: Value,
    a: Pointer, a_rows: Pointer, a_depth: Pointer, b: Pointer, b_depth: Pointer,
    panels: Pointer, panel_count: Value, tasks_per_panel: Value,
    row_count: Value, row_block: Value, tasks_per_block: Value,
    depth: Value, part_depth: Value, sweep_depth: Value, *extra: Any,
    rows: int, vectors: int, ragged: bool, epilogue: Listing | None,
) -> None:  # fmt: skip
    """One task: a block of rows times a panel, over one part of the depth. Each part has a `c` of its own."""
    row_blocks = (row_count + row_block - 1) // row_block
    part, panel = (
        task // (row_blocks * panel_count),
        panels + task // tasks_per_panel % panel_count * len(Panel._fields),
    )
    top, first = task // tasks_per_block % row_blocks * row_block, part * part_depth
    bottom, last = (top + row_block).at_most(row_count), (first + part_depth).at_most(depth)
    column = panel[2]
    a, b, c = a + panel[0], b + panel[1], c + column + part * c_size
    masks = [None] * (vectors - 1) + [k.first_lanes(panel[3] - (vectors - 1) * k.lanes) if ragged else None]

    for start in k.range(first, last.at_least(first + 1), sweep_depth):  # an empty sum still writes its zeros
        for row in k.range(top, bottom, rows):
            # Past the end the last row repeats, and is written twice with the same values.
            indices = [(row + r).at_most(bottom - 1) for r in range(rows)]
            left = [a + a_rows[i] for i in indices]
            tile = [[Variable(k.zeros()) for _ in range(vectors)] for _ in indices]
            for d in k.range(start, (start + sweep_depth).at_most(last)):
                a_offset, b_row = a_depth[d], b + b_depth[d]
                right = [(b_row + v * k.lanes).load(k.lanes) for v in range(vectors)]
                for a_row, sums in zip(left, tile):
                    factor = (a_row + a_offset).load().spread(k.lanes)
                    for total, vector in zip(sums, right):
                        total.value += factor * vector

            c_starts = [c_rows[i] for i in indices]
            cells = [(c_row, v, total) for c_row, sums in zip(c_starts, tile) for v, total in enumerate(sums)]
            with k.when(first < start):
                for c_row, v, total in cells:
                    total.value += (c + c_row + v * k.lanes).load(k.lanes)
            if epilogue:
                with k.when(last <= start + sweep_depth):
                    for c_row, v, total in cells:
                        total.value = apply_formula(k, epilogue, extra, total.value, c_row, column + v * k.lanes)
            for c_row, v, total in cells:
                (c + c_row + v * k.lanes).store(total.value, masks[v])


def panels_across(target: Target, columns: int, a: int = 0, b: int = 0, c: int = 0) -> list[Panel]:
    """The panels of `columns` that lie side by side in both b and c."""
    return [Panel(a, b + j, c + j, min(target.widest, columns - j)) for j in range(0, columns, target.widest)]


def tile_cost(target: Target, rows: int, panels: Sequence[Panel]) -> float:
    """The time of one step of depth, in vector multiplies: idle lanes count, and narrow tiles wait for loads."""
    widths = [ceil_div(panel.width, target.lanes) for panel in panels]
    return sum(
        max(ceil_div(rows, target.tile_rows[v - 1]) * _tile_rows(target, rows, v) * max(v, 1.3), 8) for v in widths
    )


def _tile_rows(target: Target, rows: int, vectors: int) -> int:
    most = target.tile_rows[vectors - 1]
    return even_block(rows, most) if rows < 8 * most else most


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
    epilogue: Epilogue | None = None

    def _row_block(self, target: Target, vectors: int, depth: int) -> int:
        rows = _tile_rows(target, len(self.a_rows), vectors)
        return even_block(
            len(self.a_rows), max(_TASK_MULTIPLIES // max(depth * vectors, 16), _LEAST_TILES * rows), rows
        )

    def launches(self, target: Target, parts: int = 1) -> Stage:
        alike = defaultdict(list)
        for panel in self.panels:
            alike[ceil_div(panel.width, target.lanes), panel.width % target.lanes > 0].append(panel)
        row_count, depth, stage = len(self.a_rows), len(self.a_depth), []
        part_depth, (formula, extra) = ceil_div(depth, parts), self.epilogue or (None, [])
        for (vectors, ragged), panels in alike.items():
            row_block = self._row_block(target, vectors, part_depth)
            row_blocks, width = ceil_div(row_count, row_block), vectors * target.lanes
            # Tasks in a row share their rows if all panels stay in cache, and otherwise their panel.
            rows_first = len(panels) * width * part_depth > _CACHED_FLOATS
            arguments = (
                self.c, self.c_rows, self.c.size // parts, self.a, self.a_rows, self.a_depth, self.b, self.b_depth,
                np.array(panels, np.int32), len(panels), row_blocks if rows_first else 1,
                row_count, row_block, 1 if rows_first else len(panels),
                depth, part_depth, even_block(part_depth, _PANEL_FLOATS // width),
            )  # fmt: skip
            tasks, rows = parts * row_blocks * len(panels), _tile_rows(target, row_count, vectors)
            options = {"rows": rows, "vectors": vectors, "ragged": ragged, "epilogue": formula}
            stage.append(launch(multiply, tasks, *arguments, *extra, **options))
        return stage

    def stages(self, target: Target) -> Iterator[Stage]:
        """For a product that writes all of `c`. A long sum with few results is divided, to give the threads work."""
        whole = self.launches(target)
        parts = min(_WANTED_TASKS // sum(each.tasks for each in whole), len(self.a_depth) // _LEAST_DEPTH)
        if parts < 2:
            yield whole
            return
        partial = Tensor.row_major((parts, self.c.size))
        yield replace(self, c=partial.buffer).launches(target, parts)
        part, i = partial.axes
        yield from assign(target, Tensor(self.c, (self.c.size,), (1,))[i], sum_over([part], partial))
