"""The rectifier whose slopes are learned."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import Role
from netconf.layers.registry import serves
from netconf.plan.functions import minimum, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape


@serves("kPReLU")
class PReLU(Layer):
    """He, Zhang, Ren and Sun (2015)."""

    conf_field = "prelu_conf"

    def setup(self) -> None:
        if self.conf.format not in ("NCHW", "NHWC"):
            raise self.conf.error(f'expected "NCHW" or "NHWC", found "{self.conf.format}"', "format")
        self.add_output(self.x.shape)
        layout = (1,) if self.conf.channel_shared else self._channel_layout()
        shape = () if self.conf.channel_shared and self.conf.scalar_slope else layout[-1:]
        self.slopes = self.add_param(Role("weight", 0.25), shape, layout)

    def _channel_layout(self) -> Shape:
        """The shape that, in a formula, lines up with the channels."""
        self.expect_rank(2, math.inf, "(N, C, ...) or (N, ..., C)")
        dim = 1 if self.conf.format == "NCHW" else self.x.rank - 1
        return (1,) * dim + (self.x.shape[dim],)

    def compute_feature(self, plan: Plan) -> None:
        self._slope = self.slopes.use(plan).as_expr()
        plan.assign(self.y, where(self.x > 0, self.x, self._slope * self.x))

    def compute_gradient(self, plan: Plan) -> None:
        dy = plan.gradient(self.y)
        sharing_a_slope = [axis for axis in dy.axes if axis not in self._slope.axes]
        self.slopes.add_gradient(plan, plan.sum(dy * minimum(self.x, 0), sharing_a_slope))
        plan.add_gradient(self.x, where(self.x > 0, dy, self._slope * dy))
