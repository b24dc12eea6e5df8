"""Exponentials, logarithms and powers."""

import math

from netconf.layers.activations import Pointwise
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import absolute, exp, log, power, where
from netconf.plan.tensor import Tensor


class OfLine(Pointwise):
    """A function of `scale` · x + `shift`."""

    def line(self, x: Tensor) -> Expr:
        return self.conf.scale * x + self.conf.shift

    @property
    def log_of_base(self) -> float:
        return math.log(self.conf.base) if self.conf.has("base") else 1


@serves("kExp")
class Exp(OfLine):
    """y = `base` ^ (`scale` · x + `shift`)."""

    conf_field = "exp_conf"

    def function(self, x: Tensor) -> Expr:
        return exp(self.log_of_base * self.line(x))

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return dy * y * (self.log_of_base * self.conf.scale)


@serves("kLog")
class Log(OfLine):
    """y = the logarithm of `scale` · x + `shift`."""

    conf_field = "log_conf"

    def setup(self) -> None:
        super().setup()
        if not self.log_of_base:
            raise self.conf.error("expected a base other than 1", "base")

    def function(self, x: Tensor) -> Expr:
        return log(self.line(x)) / self.log_of_base

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Expr:
        return dy * (self.conf.scale / self.log_of_base) / self.line(x)


@serves("kPower")
class Power(OfLine):
    """y = (`scale` · x + `shift`) ^ `power`."""

    conf_field = "power_conf"

    def function(self, x: Tensor) -> Expr:
        return _signed_power(self.line(x), self.conf.power)

    def gradient(self, x: Tensor, y: Tensor, dy: Tensor) -> Term:
        factor = self.conf.power * self.conf.scale
        return dy * factor * _signed_power(self.line(x), self.conf.power - 1) if factor else 0


def _signed_power(base: Expr, exponent: float) -> Expr:
    """A whole exponent allows a negative base."""
    if exponent % 1 or exponent in (-2, -1, 0, 1, 2):
        return power(base, exponent)
    size = power(absolute(base), exponent)
    return where(base < 0, -size, size) if exponent % 2 else size
