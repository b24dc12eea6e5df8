"""The base of the pointwise layers, and the activation functions."""

import math

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.functions import absolute, erf, exp, log, maximum, minimum, sigmoid, tanh, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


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
    conf_field = "silu_conf"

    def function(self, x: Tensor) -> Expr:
        return x * sigmoid(self.conf.beta * x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        gate = sigmoid(steep := self.conf.beta * x)
        return dy * gate * (1 + steep * (1 - gate))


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


@serves("kELU")
class ELU(Pointwise):
    """y = x for x > 0, and otherwise `alpha` · (exp(x) - 1)."""

    conf_field = "elu_conf"

    def function(self, x: Tensor) -> Expr:
        return where(x > 0, x, self.conf.alpha * (exp(minimum(x, 0)) - 1))

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        alpha = self.conf.alpha
        return where((y if alpha >= 0 else x) > 0, dy, dy * (y + alpha))


def softplus(x: Term) -> Expr:
    """ln(1 + exp(x)), without overflow."""
    return maximum(x, 0) + log(1 + exp(-absolute(x)))


@serves("kSoftplus")
class Softplus(Pointwise):
    """y = ln(1 + exp(x))."""

    def function(self, x: Tensor) -> Expr:
        return softplus(x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return dy * sigmoid(x)


def sign(x: Tensor) -> Expr:
    return cast(x > 0, Kind.FLOAT) - cast(x < 0, Kind.FLOAT)


@serves("kAbs")
class Abs(Pointwise):
    """y = |x|."""

    def function(self, x: Tensor) -> Expr:
        return absolute(x)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return dy * sign(x)


@serves("kClip")
class Clip(Pointwise):
    """y = x, held between `min` and `max`."""

    conf_field = "clip_conf"

    def setup(self) -> None:
        super().setup()
        self.low = self.conf.min if self.conf.has("min") else -math.inf
        self.high = self.conf.max if self.conf.has("max") else math.inf
        if self.high < self.low:
            raise self.conf.error(f"expected at least min, {self.low:g}, found {self.high:g}", "max")

    def function(self, x: Tensor) -> Expr:
        return minimum(maximum(x, self.low), self.high)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return where((x >= self.low) & (x <= self.high), dy, 0)


@serves("kThreshold")
class Threshold(Layer):
    """y = 1 for x > `threshold`, and otherwise 0."""

    conf_field = "threshold_conf"

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, cast(self.x > self.conf.threshold, Kind.FLOAT))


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
