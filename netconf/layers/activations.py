"""Pointwise functions."""

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import maximum, sigmoid, tanh, where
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

    def function(self, x: Tensor) -> Expr:
        slope = self.conf.negative_slope
        return where(x > 0, x, slope * x) if slope else maximum(x, 0)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        slope = self.conf.negative_slope
        return where((y if slope >= 0 else x) > 0, dy, slope * dy if slope else 0)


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
