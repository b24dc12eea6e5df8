"""Sums over the last axes."""

import math

from netconf.layers.activations import sign
from netconf.layers.axes import AlongAxis, chosen_axis
from netconf.layers.registry import serves
from netconf.plan.functions import absolute
from netconf.plan.plan import Plan


@serves("kReduction")
class Reduction(AlongAxis):
    """The sum, absolute sum, squared sum or mean over all axes from `axis` on."""

    conf_field = "reduction_conf"

    def setup(self) -> None:
        dim, shape = chosen_axis(self), self.x.shape
        self.add_output(shape[:dim])
        self.factor = self.conf.coeff / (math.prod(shape[dim:]) if self.conf.operation == "MEAN" else 1)

    def compute_feature(self, plan: Plan) -> None:
        x = self.x
        term = {"ABSOLUTE_SUM": absolute(x), "SQUARED_SUM": x * x}.get(self.conf.operation, x)
        plan.assign(self.y, plan.sum(term, x.axes[self.y.rank :]) * self.factor)

    def compute_gradient(self, plan: Plan) -> None:
        slope = {"ABSOLUTE_SUM": sign(self.x), "SQUARED_SUM": 2 * self.x}.get(self.conf.operation, 1)
        plan.add_gradient(self.x, plan.gradient(self.y) * self.factor * slope)
