"""Layers that multiply by, or add, an array that spans only some axes of the source."""

import math

from netconf.layers.axes import AlongAxis, chosen_axis
from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Param, Role
from netconf.layers.registry import serves
from netconf.layers.views import add_reshaped_gradient
from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class Broadcast(AlongAxis):
    """Its operands, each a parameter or a source, have the shape `span`, and in a formula the shape `layout`."""

    source_count = (1, 2)

    def setup(self) -> None:
        self.add_output(self.x.shape)
        given = self.sources[1].shape if len(self.sources) > 1 else None
        rank = self.conf.num_axes if given is None else len(given)
        dim = chosen_axis(self) if rank else 0
        self.span: Shape = self.x.shape[dim:] if rank < 0 else self.x.shape[dim : dim + rank]
        self.layout = (1,) * dim + self.span
        where = f"{self.x.shape} from axis {dim} on"
        if given not in (None, self.span):
            raise self.source_error(f"a shape that matches {where}", 1)
        if len(self.span) < rank:
            raise self.conf.error(f"expected at most the {len(self.span)} axes of {where}, found {rank}", "num_axes")

    def learned(self, role: Role) -> Param:
        return self.add_param(role, self.span, self.layout)

    def given_or_learned(self, role: Role) -> Tensor | Param:
        return self.sources[1].tensor if len(self.sources) > 1 else self.learned(role)

    def read(self, plan: Plan, operand: Tensor | Param) -> Tensor:
        return operand.use(plan) if isinstance(operand, Param) else plan.reshape(operand, self.layout)

    def add_operand_gradient(self, plan: Plan, operand: Tensor | Param, value: Term) -> None:
        """`value` is a formula over all axes of the source."""
        spanned = Tensor.new(self.layout).axes
        total = plan.sum(value, [axis for axis in self.x.axes if axis not in spanned])
        if isinstance(operand, Param):
            operand.add_gradient(plan, total)
        else:
            add_reshaped_gradient(plan, operand, self.layout, total)


@serves("kScale")
class Scale(Broadcast):
    """y = x · s + b, with s learned or a second source, by default one for each channel."""

    conf_field = "scale_conf"

    def setup(self) -> None:
        super().setup()
        self.factor = self.given_or_learned(Role("weight", 1))
        self.bias = self.learned(BIAS) if self.conf.bias_term else None

    def compute_feature(self, plan: Plan) -> None:
        self._factor = self.read(plan, self.factor)
        plan.assign(self.y, self.x * self._factor + (self.read(plan, self.bias) if self.bias else 0))

    def compute_gradient(self, plan: Plan) -> None:
        dy = plan.gradient(self.y)
        self.add_operand_gradient(plan, self.factor, dy * self.x)
        if self.bias:
            self.add_operand_gradient(plan, self.bias, dy)
        plan.add_gradient(self.x, dy * self._factor)


@serves("kBias")
class Bias(Broadcast):
    """y = x + b, with b learned or a second source, by default one for each channel."""

    conf_field = "bias_conf"

    def setup(self) -> None:
        super().setup()
        self.bias = self.given_or_learned(BIAS)

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, self.x + self.read(plan, self.bias))

    def compute_gradient(self, plan: Plan) -> None:
        self.add_operand_gradient(plan, self.bias, dy := plan.gradient(self.y))
        plan.add_gradient(self.x, dy)


@serves("kAxpy")
class Axpy(Layer):
    """a · x + z, for the sources a, (N, C), and x and z, (N, C, ...): the end of a squeeze-and-excitation block."""

    source_count = (3, 3)

    def setup(self) -> None:
        a, x, z = self.sources
        if len(x.shape) < 2:
            raise self.source_error("a source of shape (N, C, ...)", 1)
        if a.shape[:2] != x.shape[:2] or math.prod(a.shape[2:]) != 1:
            raise self.source_error(f"the shape {x.shape[:2]}, one value for each channel of {x.name!r}")
        if z.shape != x.shape:
            raise self.source_error(f"the shape {x.shape} of {x.name!r}", 2)
        self.add_output(x.shape)

    def compute_feature(self, plan: Plan) -> None:
        a, x, z = (source.tensor for source in self.sources)
        plan.assign(self.y, a * x + z)

    def compute_gradient(self, plan: Plan) -> None:
        (a, x, z), dy = (source.tensor for source in self.sources), plan.gradient(self.y)
        plan.add_gradient(a, plan.sum(dy * x, x.axes[2:]))
        plan.add_gradient(x, dy * a)
        plan.add_gradient(z, dy)
