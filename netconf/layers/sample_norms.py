"""Normalising each sample by its own statistics: its mean and deviation, or its length."""

import math

from netconf.layers.axes import mean_over
from netconf.layers.layer import Layer
from netconf.layers.param import Role
from netconf.layers.registry import serves
from netconf.plan.functions import equal, sqrt, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kMVN")
class MeanVarianceNorm(Layer):
    """y = (x - mean) / (std + eps), for each channel of each sample."""

    conf_field = "mvn_conf"

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        self.add_output(self.x.shape + (1,) * (self.conf.min_axes - self.x.rank))
        self._inner = self.x.axes[1 if self.conf.across_channels else 2 :]

    def _unpadded(self, tensor: Tensor) -> Tensor:
        return tensor.recast(self.x.shape)

    def compute_feature(self, plan: Plan) -> None:
        y = self._centred = self.x - mean_over(plan, self._inner, self.x)
        if self.conf.normalize_variance:
            self._std = plan.store(sqrt(mean_over(plan, self._inner, y * y)))
            self._gain = plan.store(1 / (self._std + self.conf.eps))
            y *= self._gain
        plan.assign(self._unpadded(self.y), y)

    def compute_gradient(self, plan: Plan) -> None:
        dy = self._unpadded(plan.gradient(self.y))
        dx = dy - mean_over(plan, self._inner, dy)
        if self.conf.normalize_variance:
            moment = mean_over(plan, self._inner, dy * self._centred)
            slope = plan.store(where(equal(self._std, 0), 0, moment * self._gain / self._std))
            dx = (dx - self._centred * slope) * self._gain
        plan.add_gradient(self.x, dx)


@serves("kNormalize")
class Normalize(Layer):
    """y = scale · x / √(Σ x² + eps), over the channels at each place or over a whole sample."""

    conf_field = "normalize_conf"

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        self.add_output(self.x.shape)
        (n, c, *place), role = self.x.axes, Role("weight", 1)
        self._inner = [c, *place] if self.conf.across_spatial else [c]
        if self.conf.channel_shared:
            self.scale, self._sharing = self.add_param(role, ()), [n, c, *place]
        else:
            self.scale, self._sharing = self.add_channel_param(role, c.size), [n, *place]

    def compute_feature(self, plan: Plan) -> None:
        self._inverse_length = plan.store(1 / sqrt(plan.sum(self.x * self.x, self._inner) + self.conf.eps))
        self._unit, self._scale = self.x * self._inverse_length, self.scale.use(plan)
        plan.assign(self.y, self._unit * self._scale)

    def compute_gradient(self, plan: Plan) -> None:
        dy = plan.gradient(self.y)
        self.scale.add_gradient(plan, plan.sum(dy * self._unit, self._sharing))
        d_unit = dy * self._scale
        along = plan.sum(d_unit * self._unit, self._inner)
        plan.add_gradient(self.x, (d_unit - self._unit * along) * self._inverse_length)
