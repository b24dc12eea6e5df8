"""The formulas of max pooling. A window's winner is its first largest value, as a row-major position in the plane."""

import math

import numpy as np

from netconf.plan.expr import Expr, Term, axis
from netconf.plan.functions import clamped, equal, flat_index, inside, max_over, min_over, sum_over, where, window_axes
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from netconf.plan.window import Window

_LONG_SEARCH, _BLOCK = 512, 16
_FEW_CHANNELS, _FEW_SETS = 4, 8


def flat_planes(tensor: Tensor) -> Tensor:
    return tensor.recast((*tensor.shape[:2], math.prod(tensor.shape[2:])))


def first_largest(axes: tuple[Expr, ...], value: Expr, position: Expr) -> tuple[Expr, Expr]:
    largest = max_over(axes, value)
    return largest, min_over(axes, where(value < largest, 2**31 - 1, position))


def take_largest(plan: Plan, x: Tensor, y: Tensor, window: Window, count: Term) -> Tensor:
    """Fills `y` and gives the winners. `count` is a window's real values; with none, its winner is -1."""
    (n, c, *place), sizes = y.axes, x.shape[2:]
    if window.kernel == sizes and not any(window.pad):
        largest, first = _search_plane(plan, flat_planes(x))
    else:  # a tap in the padding reads the nearest real value again, which changes no maximum
        position = flat_index(map(clamped, window.under(place), sizes), sizes)
        largest, first = first_largest(window.taps, flat_planes(x)[n, c, position], position)
    if isinstance(count, Expr):
        largest, first = where(count > 0, largest, 0), where(count > 0, first, -1)
    plan.assign_together((y, largest), (winners := Tensor.new(y.shape, "int32"), first))
    return winners


def _search_plane(plan: Plan, x: Tensor) -> tuple[Expr, Expr]:
    """A long plane is read only once, for the largest value of each block. Then the best block is searched."""
    n, c, whole = x.axes
    (i,) = taps = window_axes([whole.size if whole.size < _LONG_SEARCH else _BLOCK])
    position = i
    if i.size < whole.size:
        block = axis(2, -(-whole.size // _BLOCK))
        peaks = plan.store(max_over(taps, x[n, c, clamped(block * _BLOCK + i, whole.size)]))
        position = clamped(plan.store(first_largest((block,), peaks, block)[1]) * _BLOCK + i, whole.size)
    return first_largest(taps, x[n, c, position], position)


def give_to_winners(plan: Plan, x: Tensor, dy: Tensor, window: Window, winners: Tensor) -> Term:
    """The gradient of `x`. Each element asks the windows that cover it, unless it is quicker for them to tell it."""
    (n, c, *place), sizes, counts = x.axes, x.shape[2:], dy.shape[2:]
    gaps = [min(-(-k // s), count) for k, s, count in zip(window.kernel, window.stride, counts)]
    none_empty = all(p < k and (count - 1) * s - p < size for size, count, k, s, p, _ in zip(sizes, counts, *window))
    if none_empty and (math.prod(counts) == 1 or (c.size <= _FEW_CHANNELS and math.prod(gaps) <= _FEW_SETS)):
        plan.assign(dx := x.twin(), 0)
        for first in np.ndindex(*gaps):  # windows this far apart never overlap, so no two threads add to one place
            spans = [range(*each) for each in zip(first, counts, gaps)]
            at = n, c, *(span.start + axis(2 + i, len(span)) * span.step for i, span in enumerate(spans))
            plan.assign(flat_planes(dx)[n, c, winners[at]], flat_planes(dx)[n, c, winners[at]] + dy[at])
        return dx
    axes, outputs, _ = window.covering(place)
    at = n, c, *map(clamped, outputs, counts)
    position = where(inside(outputs, counts), flat_index(place, sizes), -2)
    return sum_over(axes, where(equal(winners[at], position), dy[at], 0))
