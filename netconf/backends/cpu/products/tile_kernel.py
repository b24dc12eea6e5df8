"""One kernel for every matrix-like product:

    c[c_rows[i] + j] = sum over d of a[a_rows[i] + a_depth[d]] * b[b_depth[d] + j]

Index tables make it a matrix product, or any pass of a convolution of any rank, stride and dilation, with no copy of
the patches. The columns j come in panels, each with its own offsets into a, b and c, which also serves groups.
"""

import functools
from typing import Any, NamedTuple

from netconf.backends.cpu.emit.builder import Builder, Variable
from netconf.backends.cpu.emit.values import Pointer, Value
from netconf.backends.cpu.maps.listing import Listing
from netconf.backends.cpu.products.epilogue_kernel import Finisher

MOST_KEPT_ROWS = 128  # of a task that has an epilogue and needs several sweeps; it has only one panel


class Panel(NamedTuple):
    a: Any
    b: Any
    c: Any
    width: Any


class Share(NamedTuple):
    """One task's panels, rows and depth."""

    first_panel: Any
    end_panel: Any
    top: Any
    bottom: Any
    first: Any
    last: Any
    part: Any  # of the epilogue's sums, or else an offset into c


class Tile(NamedTuple):
    """The sums that the registers hold."""

    rows: int
    vectors: int
    ragged: bool  # whether the last vector is partly empty
    whole: bool  # whether the rows fill every tile


def multiply(
    k: Builder, task: Value, shares: Pointer, panels: Pointer, sweep_depth: Value,
    a: Pointer, b: Pointer, *rest: Any,
    tile: Tile, strides: tuple[int, ...] | None, lanewise: bool, prefetches: bool, epilogue: Listing | None,
    in_registers: bool,
) -> None:  # fmt: skip
    """`rest` is the four tables, and then the epilogue's arguments, or else c and whether to add to it.

    A sweep takes all the rows through as much of a panel's depth as stays in cache. With `lanewise`, a is read at + j
    too, which makes a depthwise convolution. `strides` stand for evenly spaced tables: addresses are then constants.
    With `in_registers` there is one sweep, and the epilogue is repeated for each vector of the tile.
    """
    lookups = [k.index(stride).__mul__ for stride in strides] if strides else [table.__getitem__ for table in rest[:4]]
    c_row, a_row, a_step, b_step = lookups
    share, outputs, width = _record(Share, shares, task), rest[4:], tile.vectors * k.lanes
    top, bottom, first, last = share.top, share.bottom, share.first, share.last
    finisher = epilogue and Finisher(k, epilogue, outputs, share.part)
    c, adds = (k.array(MOST_KEPT_ROWS * width), k.index(0)) if finisher else (outputs[0] + share.part, outputs[1])

    for start in k.range(first, last.at_least(first + 1), sweep_depth):  # an empty sum still writes its zeros
        end = (start + sweep_depth).at_most(last)
        for p in k.range(share.first_panel, share.end_panel):
            # What comes next is the next panel, or the first again further down, or the top of the next task's.
            panel, is_last = _record(Panel, panels, p), share.end_panel <= p + 1
            following = _record(Panel, panels, share.first_panel.only(is_last & (end < last), p + 1))
            upcoming = b + following.b + (b_step(end.only(end < last, first).only(is_last, start)) - b_step(start))
            for row in k.range(top, bottom, tile.rows):
                # Past the end the last row repeats, and is written twice with the same values.
                indices = [row + r if tile.whole else (row + r).at_most(bottom - 1) for r in range(tile.rows)]
                if finisher and (not in_registers or finisher.row_loads):
                    with k.when(last <= end):
                        numbers = (c_row(i) for i in k.range(row, (row + tile.rows).at_most(bottom)))
                        finisher.prefetch(numbers, [panel.c + v * k.lanes for v in range(tile.vectors)])
                left = [a + panel.a + a_row(i) for i in indices]
                fetched = upcoming + (row - top) // tile.rows % (tile.vectors + 1) * k.lanes  # a share for each tile
                sums = [[Variable(k.zeros()) for _ in range(tile.vectors)] for _ in indices]
                for d in k.range(start, end):
                    if prefetches:
                        (fetched + b_step(d)).prefetch()
                    _accumulate(k, sums, [each + a_step(d) for each in left], b + panel.b + b_step(d), lanewise)

                mask = k.first_lanes(panel.width - (width - k.lanes)) if tile.ragged else None
                if not epilogue:
                    _store(k, sums, [c + panel.c + c_row(i) for i in indices], first < start + adds, mask)
                    continue
                if finisher and in_registers:
                    for v, totals in enumerate(zip(*sums)):
                        results = [(c_row(i), total.value) for i, total in zip(indices, totals)]
                        finisher.finish(panel.c + v * k.lanes, mask if v == tile.vectors - 1 else None, results)
                    continue
                kept = c + (row - top).only(first + sweep_depth < last, 0) * width
                _store(k, sums, [kept + r * width for r in range(tile.rows)], first < start, None)
                with k.when(last <= end):
                    place = rest[0] + row, (bottom - row).at_most(tile.rows), panel.c, panel.width, share.part
                    k.apart(functools.partial(_finish, tile=tile, epilogue=epilogue), kept, *place, *outputs)


def _record(kind: Any, table: Pointer, number: Value) -> Any:
    return kind._make(table[number * len(kind._fields) + i] for i in range(len(kind._fields)))


def _accumulate(k: Builder, sums: list[list[Variable]], left: list[Pointer], b_row: Pointer, lanewise: bool) -> None:
    right = [(b_row + v * k.lanes).load(k.lanes) for v in range(len(sums[0]))]
    for a, totals in zip(left, sums):
        factor = None if lanewise else a.load().spread(k.lanes)
        for v, (total, vector) in enumerate(zip(totals, right)):
            total.value += (factor or (a + v * k.lanes).load(k.lanes)) * vector


def _store(k: Builder, sums: list[list[Variable]], rows: list[Pointer], adds: Value, last_mask: Value | None) -> None:
    cells = [
        (row + v * k.lanes, total, total is line[-1]) for row, line in zip(rows, sums) for v, total in enumerate(line)
    ]
    with k.when(adds):
        for cell, total, _ in cells:
            total.value += cell.load(k.lanes)
    for cell, total, is_last in cells:
        cell.store(total.value, last_mask if is_last else None)


def _finish(
    k: Builder, kept: Pointer, rows: Pointer, count: Value, column: Value, columns: Value, part: Value, *outputs: Any,
    tile: Tile, epilogue: Listing,
) -> None:  # fmt: skip
    """Runs the epilogue on a tile."""
    finisher = Finisher(k, epilogue, outputs, part)
    for j in k.range(0, columns, k.lanes):
        results = ((rows[r], (kept + r * tile.vectors * k.lanes + j).load(k.lanes)) for r in k.range(0, count))
        finisher.finish(column + j, k.first_lanes(columns - j) if tile.ragged else None, results)
