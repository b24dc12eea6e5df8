"""Pooling in one to three dimensions. A window that holds no real value gives 0."""

import math

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.windows import count_windows, expect_spatial_source, read_window
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import (
    absolute,
    equal,
    flat_index,
    inside,
    max_over,
    maximum,
    min_over,
    minimum,
    power,
    sum_over,
    where,
)
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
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
        (n, c, *place), taps = self.y.axes, self.window.taps
        under = [n, c, *self.window.under(place)]
        if self.conf.pool != "MAX":
            total = sum_over(taps, math.prod([self.x.get(under)] * self.p))
            plan.assign(self.y, self._divided(_signed_root(total, self.p)))
            return
        x, count = self.x.get(under, -math.inf), self._count(with_padding=False)
        largest = max_over(taps, x)
        first = min_over(
            taps, where(equal(x, largest), flat_index(taps, self.window.kernel), math.prod(self.window.kernel))
        )
        self._winner = Tensor.new(self.y.shape, "int32")
        plan.assign_together(
            (self.y, where(count > 0, largest, 0) if isinstance(count, Expr) else largest), (self._winner, first)
        )

    def compute_gradient(self, plan: Plan) -> None:
        """Each source element gathers from the windows that cover it, so no two threads add to one place."""
        dy, (n, c, *place) = plan.gradient(self.y), self.x.axes
        axes, outputs, taps = self.window.covering(place)
        covers, at = inside(taps, self.window.kernel), [n, c, *outputs]
        if self.conf.pool == "MAX":
            covers &= equal(self._winner.get(at), flat_index(taps, self.window.kernel))
        share = dy
        if self.conf.pool == "AVG":
            plan.assign(share := dy.twin(), self._divided(dy))
        elif self.p > 1:
            plan.assign(share := dy.twin(), where(equal(self.y, 0), 0, dy / math.prod([self.y] * (self.p - 1))))
        gathered = sum_over(axes, where(covers, share.get(at), 0))
        plan.add_gradient(self.x, math.prod([gathered, *[self.x] * (self.p - 1)]))


def _signed_root(total: Expr, p: int) -> Expr:
    if p == 3:
        root = power(absolute(total), 1 / 3)
        return where(total < 0, -root, root)
    return power(total, 1 / p)
