"""Layer normalisation."""

import math

from netconf.layers.axes import mean_over
from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Role
from netconf.layers.registry import serves
from netconf.plan.functions import sqrt
from netconf.plan.plan import Plan


@serves("kLayerNorm")
class LayerNorm(Layer):
    """Ba, Kiros and Hinton (2016)."""

    conf_field = "layernorm_conf"

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        shape, dim = self.x.shape, self.conf.axis
        if not 0 < abs(dim) < len(shape):
            raise self.conf.error(f"expected an axis of the shape {shape} other than the batch, found {dim}", "axis")
        self.add_output(shape)
        self._outer, self._inner = self.x.axes[:dim], self.x.axes[dim:]
        layout = (1,) * len(self._outer) + shape[dim:]
        self.weight, self.bias = (self.add_param(role, shape[dim:], layout) for role in (Role("weight", 1), BIAS))

    def compute_feature(self, plan: Plan) -> None:
        centred = self.x - mean_over(plan, self._inner, self.x)
        self._inverse_std = plan.store(1 / sqrt(mean_over(plan, self._inner, centred * centred) + self.conf.eps))
        self._normal, self._weight = centred * self._inverse_std, self.weight.use(plan)
        plan.assign(self.y, self._normal * self._weight + self.bias.use(plan))

    def compute_gradient(self, plan: Plan) -> None:
        dy, normal = plan.gradient(self.y), self._normal
        self.weight.add_gradient(plan, plan.sum(dy * normal, self._outer))
        self.bias.add_gradient(plan, plan.sum(dy, self._outer))
        d_normal = dy * self._weight
        mean, moment = (mean_over(plan, self._inner, each) for each in (d_normal, d_normal * normal))
        plan.add_gradient(self.x, (d_normal - (mean + normal * moment)) * self._inverse_std)
