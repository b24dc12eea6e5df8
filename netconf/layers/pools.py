"""The ways to take one value from each window. A window that holds no real value gives 0."""

import math
from dataclasses import dataclass

from netconf.layers.max_pooling import first_largest, flat_planes, give_to_winners, take_largest
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import (
    absolute,
    clamped,
    equal,
    flat_index,
    inside,
    log,
    maximum,
    minimum,
    power,
    sum_over,
    where,
)
from netconf.plan.plan import Plan
from netconf.plan.random import RandomStream
from netconf.plan.tensor import Tensor
from netconf.plan.window import Window


@dataclass
class Pool:
    """Sums the windows of `x` into `y`. Subclasses take other things from them."""

    x: Tensor
    y: Tensor
    window: Window

    def forward(self, plan: Plan) -> None:
        plan.assign(self.y, self.total())

    def gradient(self, plan: Plan, dy: Tensor) -> Term:
        """That of `x`."""
        return self.gathered(dy)

    def total(self, exponent: int = 1) -> Expr:
        n, c, *place = self.y.axes
        return sum_over(self.window.taps, math.prod([self.x.get([n, c, *self.window.under(place)])] * exponent))

    def count(self, with_padding: bool = False) -> Term:
        """How many values the window at the output's axes holds."""
        count: Term = 1
        for o, size, kernel, stride, pad, _ in zip(self.y.axes[2:], self.x.shape[2:], *self.window):
            low, high = (-pad, size + pad) if with_padding else (0, size)
            start = o * stride - pad
            whole = low <= -pad and (o.size - 1) * stride - pad + kernel <= high
            count *= kernel if whole else maximum(minimum(start + kernel, high) - maximum(start, low), 0)
        return count

    def gathered(self, shares: Tensor) -> Expr:
        """Each source element gathers from the windows that cover it, so no two threads add to one place."""
        n, c, *place = self.x.axes
        axes, outputs, taps = self.window.covering(place)
        return sum_over(axes, where(inside(taps, self.window.kernel), shares.get([n, c, *outputs]), 0))

    def spread(self, plan: Plan, share: Term) -> Expr:
        plan.assign(shares := self.y.twin(), share)
        return self.gathered(shares)


@dataclass
class AveragePool(Pool):
    counts_padding: bool

    def _divided(self, total: Term) -> Term:
        count = self.count(self.counts_padding)
        return total * (1 / (count if isinstance(count, int) else maximum(count, 1)))

    def forward(self, plan: Plan) -> None:
        plan.assign(self.y, self._divided(self.total()))

    def gradient(self, plan: Plan, dy: Tensor) -> Term:
        return self.spread(plan, self._divided(dy))


@dataclass
class PowerPool(Pool):
    p: int  # 2 or 3

    def forward(self, plan: Plan) -> None:
        total = self.total(self.p)
        root = power(absolute(total), 1 / self.p)
        plan.assign(self.y, where(total < 0, -root, root))

    def gradient(self, plan: Plan, dy: Tensor) -> Term:
        share = where(equal(self.y, 0), 0, dy / math.prod([self.y] * (self.p - 1)))
        return math.prod([self.spread(plan, share), *[self.x] * (self.p - 1)])


class MaxPool(Pool):
    def forward(self, plan: Plan) -> None:
        self.winners = take_largest(plan, self.x, self.y, self.window, self.count())

    def gradient(self, plan: Plan, dy: Tensor) -> Term:
        return give_to_winners(plan, self.x, dy, self.window, self.winners)


@dataclass
class DrawnPool(MaxPool):
    """Zeiler and Fergus (2013). Divided by exponential draws, a value is the largest in proportion to its size."""

    random: RandomStream
    draw: int

    def forward(self, plan: Plan) -> None:
        (n, c, *place), sizes, window = self.y.axes, self.x.shape[2:], self.window
        keys = Tensor.new((*self.y.shape, *window.kernel))
        under = [o * s - p + t for o, s, p, t in zip(place, window.stride, window.pad, keys.axes[self.y.rank :])]
        waiting = -log(maximum(self.random.uniform(keys, self.draw), 2.0**-25))
        plan.assign(keys, where(inside(under, sizes), self.x.get([n, c, *under]) / waiting, -math.inf))
        position = flat_index(map(clamped, window.under(place), sizes), sizes)
        _, first = first_largest(window.taps, keys[n, c, *place, *window.taps], position)
        self.winners, count = Tensor.new(self.y.shape, "int32"), self.count()
        plan.assign(self.winners, where(count > 0, first, -1) if isinstance(count, Expr) else first)
        plan.assign(self.y, flat_planes(self.x).get([n, c, self.winners]))


class WeightedPool(Pool):
    """Σ x² / Σ x, which is what `DrawnPool` gives on average."""

    def forward(self, plan: Plan) -> None:
        total = self.total()
        self._inverse = plan.store(where(equal(total, 0), 0, 1 / total))
        plan.assign(self.y, self.total(2) * self._inverse)

    def gradient(self, plan: Plan, dy: Tensor) -> Term:
        share = dy * self._inverse
        return 2 * self.x * self.spread(plan, share) - self.spread(plan, share * self.y)
