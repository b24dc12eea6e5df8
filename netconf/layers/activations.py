"""Pointwise functions."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import Role
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import erf, exp, maximum, minimum, sigmoid, tanh, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class Pointwise(Layer):
    """A subclass gives a formula and its gradient. One that reads `y` and not `x` lets the source's memory go."""

    def function(self, x: Tensor) -> Term:
        raise NotImplementedError

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Term:
        raise NotImplementedError

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, self.function(self.x))

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.x, self.gradient(self.x, self.y, plan.gradient(self.y)))


@serves("kReLU")
class ReLU(Pointwise):
    conf_field = "relu_conf"
    default_slope = 0.0

    @property
    def slope(self) -> float:
        return self.conf.negative_slope if self.conf.has("negative_slope") else self.default_slope

    def function(self, x: Tensor) -> Expr:
        slope = self.slope
        return where(x > 0, x, slope * x) if slope else maximum(x, 0)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        slope = self.slope
        return where((y if slope >= 0 else x) > 0, dy, slope * dy if slope else 0)


@serves("kLeakyReLU")
class LeakyReLU(ReLU):
    default_slope = 0.01


@serves("kPReLU")
class PReLU(Layer):
    """He, Zhang, Ren and Sun (2015)."""

    conf_field = "prelu_conf"

    def setup(self) -> None:
        if self.conf.format not in ("NCHW", "NHWC"):
            raise self.conf.error(f'expected "NCHW" or "NHWC", found "{self.conf.format}"', "format")
        self.add_output(self.x.shape)
        layout = (1,) if self.conf.channel_shared else self._channel_layout()
        self.slopes = self.add_param(Role("weight", 0.25), layout[-1:], layout)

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


@serves("kGELU")
class GELU(Pointwise):
    """Hendrycks and Gimpel (2016), without the approximation by tanh."""

    def function(self, x: Tensor) -> Expr:
        return x * _normal_cdf(x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        density = exp(-0.5 * x * x) * math.tau**-0.5
        return dy * (_normal_cdf(x) + x * density)


def _normal_cdf(x: Tensor) -> Expr:
    return 0.5 + 0.5 * erf(x * math.sqrt(0.5))


@serves("kSiLU")
class SiLU(Pointwise):
    def function(self, x: Tensor) -> Expr:
        return x * sigmoid(x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        gate = sigmoid(x)
        return dy * gate * (1 + x * (1 - gate))


@serves("kSigmoid")
class Sigmoid(Pointwise):
    def function(self, x: Tensor) -> Expr:
        return sigmoid(x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return dy * y * (1 - y)


@serves("kTanh")
class Tanh(Pointwise):
    height, steepness = 1.0, 1.0

    def function(self, x: Tensor) -> Expr:
        return self.height * tanh(self.steepness * x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return dy * self.steepness * (self.height - y * y / self.height)


@serves("kSTanh")
class ScaledTanh(Tanh):
    height, steepness = 1.7159047, 0.66666667


@serves("kActivation", "kCudnnActivation")
class Activation(Pointwise):
    """Stands in for the layer that its settings name."""

    conf_field = "activation_conf"

    def setup(self) -> None:
        super().setup()
        named = {"RELU": ReLU, "SIGMOID": Sigmoid, "TANH": Tanh, "STANH": ScaledTanh}[self.conf.type]
        self._named = named(self.spec, self.context)

    def function(self, x: Tensor) -> Term:
        return self._named.function(x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Term:
        return self._named.gradient(x, y, dy)
