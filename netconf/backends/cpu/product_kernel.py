"""One kernel for every matrix-like product:

    c[c_rows[i] + j] = sum over d of a[a_rows[i] + a_depth[d]] * b[b_depth[d] + j]

Index tables make it a matrix product, or any pass of a convolution of any rank, stride and dilation, with no copy of
the patches. The columns j come in panels, each with its own offsets into a, b and c, which also serves groups. With
`lanewise`, a is read at + j too, which is a depthwise convolution.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from netconf.backends.cpu.builder import Builder, Variable
from netconf.backends.cpu.epilogue_kernel import Finisher
from netconf.backends.cpu.listing import Listing
from netconf.backends.cpu.values import Pointer, Value

MOST_KEPT_ROWS = 128  # of a task that has an epilogue and needs several sweeps


class Panel(NamedTuple):
    a: int
    b: int
    c: int
    width: int


class Share(NamedTuple):
    """One task's panels, rows and depth."""

    first_panel: Any
    end_panel: Any
    top: Any
    bottom: Any
    first: Any
    last: Any
    part: Any  # of the epilogue's sums, or else an offset into c


def multiply(
    k: Builder, task: Value, shares: Pointer, panels: Pointer, sweep_depth: Value, c_rows: Pointer,
    a: Pointer, a_rows: Pointer, a_depth: Pointer, b: Pointer, b_depth: Pointer, *outputs: Any,
    rows: int, vectors: int, ragged: bool, lanewise: bool, epilogue: Listing | None,
) -> None:  # fmt: skip
    """`outputs` are the epilogue's arguments, or else c and whether to add to it.

    A sweep takes all the rows through as much of a panel's depth as stays in cache.
    """
    share = Share(*(shares[task * len(Share._fields) + i] for i in range(len(Share._fields))))
    top, bottom, first, last, width = share.top, share.bottom, share.first, share.last, vectors * k.lanes
    finisher = epilogue and Finisher(k, epilogue, outputs, share.part)
    c, adds = (k.array(MOST_KEPT_ROWS * width), k.index(0)) if finisher else (outputs[0] + share.part, outputs[1])

    for p in k.range(share.first_panel, share.end_panel):
        a_start, b_start, column, columns, _, next_b_start = (panels[p * len(Panel._fields) + i] for i in range(6))
        last_mask = k.first_lanes(columns - (width - k.lanes)) if ragged and not finisher else None
        for start in k.range(first, last.at_least(first + 1), sweep_depth):  # an empty sum still writes its zeros
            end = (start + sweep_depth).at_most(last)
            # While it multiplies, each tile fetches a share of what the next sweep will read.
            ahead = (
                b_depth[end.only(end < last, first)] - b_depth[start] + (next_b_start - b_start).only(last <= end, 0)
            )
            for row in k.range(top, bottom, rows):
                # Past the end the last row repeats, and is written twice with the same values.
                indices = [(row + r).at_most(bottom - 1) for r in range(rows)]
                if finisher:
                    kept = c + (row - top).only(first + sweep_depth < last, 0) * width
                    cells = [kept + r * width for r in range(rows)]
                    with k.when(last <= end):
                        numbers = (c_rows[i] for i in k.range(row, (row + rows).at_most(bottom)))
                        finisher.prefetch(numbers, [column + v * k.lanes for v in range(vectors)])
                left = [a + a_start + a_rows[i] for i in indices]
                fetched = b + b_start + ahead + (row - top) // rows % vectors * k.lanes
                tile = [[Variable(k.zeros()) for _ in range(vectors)] for _ in indices]
                for d in k.range(start, end):
                    if not lanewise:
                        (fetched + b_depth[d]).prefetch()
                    _accumulate(k, tile, [each + a_depth[d] for each in left], b + b_start + b_depth[d], lanewise)

                if not finisher:
                    cells = [c + column + c_rows[i] for i in indices]
                sums = [(cell + v * k.lanes, v, each) for cell, line in zip(cells, tile) for v, each in enumerate(line)]
                with k.when(first < start + adds):
                    for cell, _, total in sums:
                        total.value += cell.load(k.lanes)
                for cell, v, total in sums:
                    cell.store(total.value, last_mask if v == vectors - 1 else None)
                if finisher:
                    with k.when(last <= end):
                        for j in k.range(0, columns, k.lanes):
                            results = _kept_rows(k, kept + j, width, c_rows + row, (bottom - row).at_most(rows))
                            finisher.finish(column + j, k.first_lanes(columns - j) if ragged else None, results)


def _accumulate(k: Builder, tile: list[list[Variable]], left: list[Pointer], b_row: Pointer, lanewise: bool) -> None:
    right = [(b_row + v * k.lanes).load(k.lanes) for v in range(len(tile[0]))]
    for a, totals in zip(left, tile):
        factor = None if lanewise else a.load().spread(k.lanes)
        for v, (total, vector) in enumerate(zip(totals, right)):
            total.value += (factor or (a + v * k.lanes).load(k.lanes)) * vector


def _kept_rows(k: Builder, kept: Pointer, width: int, numbers: Pointer, count: Value) -> Iterator[tuple[Value, Value]]:
    for r in k.range(0, count):
        yield numbers[r], (kept + r * width).load(k.lanes)
