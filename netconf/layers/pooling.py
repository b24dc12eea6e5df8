"""Pooling in one to three dimensions. A window that holds no real value gives 0."""

import math

from netconf.layers.layer import Layer
from netconf.layers.max_pooling import give_to_winners, take_largest
from netconf.layers.registry import serves
from netconf.layers.windows import count_windows, expect_spatial_source, read_window
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import (
    absolute,
    equal,
    inside,
    maximum,
    minimum,
    power,
    sum_over,
    where,
)
from netconf.plan.plan import Plan
from netconf.plan.window import Window


@serves("kPooling", "kCPooling", "kCudnnPool")
class Pooling(Layer):
    conf_field = "pooling_conf"

    def setup(self) -> None:
        if self.conf.global_pool:
            expect_spatial_source(self)
            sizes = self.x.shape[2:]
            self.window = Window(sizes, sizes, (0,) * len(sizes), (1,) * len(sizes))
        else:
            self.window = read_window(self, dilated=False)
        self.add_output((*self.x.shape[:2], *count_windows(self, self.window, self.conf.convention)))
        self.p = self.conf.p_value if self.conf.pool == "LP" else 1

    def _count(self, with_padding: bool) -> Term:
        """How many values the window at the output's axes holds."""
        count: Term = 1
        for o, size, kernel, stride, pad, _ in zip(self.y.axes[2:], self.x.shape[2:], *self.window):
            low, high = (-pad, size + pad) if with_padding else (0, size)
            start = o * stride - pad
            whole = low <= -pad and (o.size - 1) * stride - pad + kernel <= high
            count *= kernel if whole else maximum(minimum(start + kernel, high) - maximum(start, low), 0)
        return count

    def _divided(self, total: Term) -> Term:
        if self.conf.pool != "AVG":
            return total
        written = self.conf.has("count_include_pad")
        count = self._count(self.conf.count_include_pad if written else self.type != "kCudnnPool")
        return total * (1 / (count if isinstance(count, int) else maximum(count, 1)))

    def compute_feature(self, plan: Plan) -> None:
        if self.conf.pool == "MAX":
            self._winners = take_largest(plan, self.x, self.y, self.window, self._count(with_padding=False))
            return
        n, c, *place = self.y.axes
        total = sum_over(self.window.taps, math.prod([self.x.get([n, c, *self.window.under(place)])] * self.p))
        plan.assign(self.y, self._divided(_signed_root(total, self.p)))

    def compute_gradient(self, plan: Plan) -> None:
        """Each source element gathers from the windows that cover it, so no two threads add to one place."""
        dy, (n, c, *place) = plan.gradient(self.y), self.x.axes
        if self.conf.pool == "MAX":
            plan.add_gradient(self.x, give_to_winners(plan, self.x, dy, self.window, self._winners))
            return
        share = dy
        if self.conf.pool == "AVG":
            plan.assign(share := dy.twin(), self._divided(dy))
        elif self.p > 1:
            plan.assign(share := dy.twin(), where(equal(self.y, 0), 0, dy / math.prod([self.y] * (self.p - 1))))
        axes, outputs, taps = self.window.covering(place)
        gathered = sum_over(axes, where(inside(taps, self.window.kernel), share.get([n, c, *outputs]), 0))
        plan.add_gradient(self.x, math.prod([gathered, *[self.x] * (self.p - 1)]))


def _signed_root(total: Expr, p: int) -> Expr:
    if p == 3:
        root = power(absolute(total), 1 / 3)
        return where(total < 0, -root, root)
    return power(total, 1 / p)
