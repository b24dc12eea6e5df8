"""Max pooling of regions that the data chooses.

A formula's loops have fixed lengths, but a bin may have any size. So a table first holds the largest value of every
block of 1, 4, 16, ... rows by 1, 4, 16, ... columns. Any bin is then covered by 4 by 4 overlapping blocks of one kind.
"""

import functools
import itertools
import math
from typing import NamedTuple

import numpy as np

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.functions import (
    clamped,
    equal,
    flat_index,
    inside,
    max_over,
    maximum,
    min_over,
    minimum,
    sum_over,
    where,
    window_axes,
)
from netconf.plan.plan import Plan
from netconf.plan.tensor import MAX_ELEMENTS, Tensor

_GROWTH = 4
_FAR = 2**19  # coordinates are cut off here, so that products of indices fit in 32 bits
_LONGEST_ROUNDED = 1024


class _Table(NamedTuple):
    """The planes of each kind of block, stacked along the batch axis."""

    values: Tensor
    winners: Tensor  # row-major positions in (N, H, W)

    def search(self, axes: tuple[Expr, ...], at: tuple[Term, ...]) -> tuple[Expr, Expr]:
        largest = max_over(axes, self.values[at])
        return largest, min_over(axes, where(self.values[at] < largest, MAX_ELEMENTS, self.winners[at]))


class _Cover(NamedTuple):
    """How blocks cover a bin along one axis."""

    level: Expr
    block: Expr  # where each starts
    length: Expr  # of the bin


@serves("kROIPooling")
class ROIPooling(Layer):
    """Cuts each region into a fixed grid of bins, and takes the largest value of each."""

    conf_field = "roipooling_conf"
    source_count = (2, 2)
    mixes_samples = True

    def setup(self) -> None:
        self.expect_rank(4, 4, "(N, C, H, W)")
        regions = self.sources[1].tensor
        if not regions.rank or regions.size != 5 * regions.shape[0]:
            raise self.source_error("five numbers for each region", 1)
        self.add_output((regions.shape[0], self.x.shape[1], self.required("pooled_h"), self.required("pooled_w")))
        self._levels = [next(n for n in itertools.count(1) if _GROWTH**n >= size) for size in self.x.shape[2:]]
        self._table_shape = (self._levels[0] * self._levels[1] * self.x.shape[0], *self.x.shape[1:])
        self.check_size("the table of maxima", self._table_shape)

    def _build_table(self, plan: Plan) -> _Table:
        table = _Table(Tensor.new(self._table_shape), Tensor.new(self._table_shape, "int32"))
        (n, c, h, w), (i,) = self.x.axes, window_axes([_GROWTH])
        for kind, (rows, columns) in enumerate(np.ndindex(*self._levels)):
            if rows:
                below = clamped(h + i * _GROWTH ** (rows - 1), h.size)
                found = table.search((i,), ((kind - self._levels[1]) * n.size + n, c, below, w))
            elif columns:
                beside = clamped(w + i * _GROWTH ** (columns - 1), w.size)
                found = table.search((i,), ((kind - 1) * n.size + n, c, h, beside))
            else:
                found = self.x.as_expr(), flat_index((n, h, w), (n.size, h.size, w.size))
            plan.assign_together(*zip((each.narrow(0, kind * n.size, n.size) for each in table), found))
        return table

    def _cover(self, plan: Plan, regions: Tensor, dim: int, tap: Expr) -> _Cover:
        region, k, size = self.y.axes[0], self.y.axes[dim], self.x.shape[dim]
        first, last = (_rounded(regions[region, column - dim] * self.conf.spatial_scale) for column in (4, 6))
        extent, (low_slips, high_slips) = maximum(last - first + 1, 1), _float32_slips(k.size)
        low = k * extent // k.size + low_slips.get([extent, k])
        high = ((k + 1) * extent + k.size - 1) // k.size + high_slips.get([extent, k + 1])
        start, end = (plan.store(clamped(first + edge, size + 1)) for edge in (low, high))
        level = span = cast(0, Kind.INDEX)
        for each in range(self._levels[dim - 2]):
            fits = end - start >= _GROWTH**each
            level, span = where(fits, each, level), where(fits, _GROWTH**each, span)
        level, span = plan.store(level), plan.store(span)
        return _Cover(level, clamped(minimum(start + tap * span, end - span), size), end - start)

    def compute_feature(self, plan: Plan) -> None:
        (region, c, *_), batch, taps = self.y.axes, self.x.shape[0], window_axes([_GROWTH, _GROWTH])
        regions = plan.reshape(self.sources[1].tensor, (region.size, 5))
        sample = plan.store(cast(minimum(maximum(regions[region, 0], -1), batch), Kind.INDEX))
        rows, columns = (self._cover(plan, regions, dim, tap) for dim, tap in zip((2, 3), taps))
        plane = (rows.level * self._levels[1] + columns.level) * batch + clamped(sample, batch)
        largest, winner = self._build_table(plan).search(taps, (plane, c, rows.block, columns.block))
        filled = (rows.length > 0) & (columns.length > 0) & inside([sample], [batch])
        self._winners = Tensor.new(self.y.shape, "int32")
        plan.assign_together((self.y, where(filled, largest, 0)), (self._winners, where(filled, winner, -1)))

    def compute_gradient(self, plan: Plan) -> None:
        """The regions take turns. Of the bins that share a winner, the first brings the total for all."""
        self.check_steps("regions in a backward pass", self.y.shape[0])
        (region, c, *place), dy, grid = self.y.axes, plan.gradient(self.y), self.y.shape[2:]
        bins, places, own = window_axes(grid), self.x.size // c.size, flat_index(place, grid)
        alike = equal(self._winners[region, c, *bins], self._winners)
        leads = equal(min_over(bins, where(alike, flat_index(bins, grid), MAX_ELEMENTS)), own) & (self._winners >= 0)
        rows, totals = self._winners.twin(), dy.twin()
        plan.assign(rows, where(leads, self._winners, places + own))  # the other bins each have a spare row
        plan.assign(totals, sum_over(bins, where(alike, dy[region, c, *bins], 0)))
        plan.assign(dx := Tensor.new((places + math.prod(grid), c.size)), 0)
        for row, total in zip(rows.pieces(0, region.size), totals.pieces(0, region.size)):
            plan.assign(dx[row, c], dx[row, c] + total)
        plan.add_gradient(self.x, dx.recast(self.x.shape))


def _rounded(value: Expr) -> Expr:
    """The nearest whole number; halves go away from 0."""
    near = where(value < _FAR, maximum(value, -_FAR), _FAR)
    return cast(near + where(near < 0, -0.5, 0.5), Kind.INDEX)


@functools.cache
def _float32_slips(bins: int) -> tuple[Tensor, ...]:
    """By how much the floor and the ceiling of k · (extent / bins) are off in float32, for each extent and k.

    Published detectors learned with those edges. As a table, they are the same on every device.
    """
    extent, k = np.ogrid[:_LONGEST_ROUNDED, : bins + 1]
    edges = k.astype(np.float32) * (extent.astype(np.float32) / np.float32(bins))
    slips = np.floor(edges) - k * extent // bins, np.ceil(edges) + -k * extent // bins
    return tuple(Tensor.new(edges.shape, "int32").persistent(each.copy) for each in slips)
