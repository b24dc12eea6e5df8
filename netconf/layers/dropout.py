"""Dropout."""

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr
from netconf.plan.functions import where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kDropout")
class Dropout(Layer):
    """The mask is never stored: the backward pass draws the same one again."""

    conf_field = "dropout_conf"

    def setup(self) -> None:
        self.active = self.training and self.conf.dropout_ratio > 0
        self.add_output(self.x.shape if self.active else self.x)

    def _masked(self, values: Tensor) -> Expr:
        ratio = self.conf.dropout_ratio
        return where(self.random.uniform(values) >= ratio, values * (1 / (1 - ratio)), 0)

    def compute_feature(self, plan: Plan) -> None:
        if self.active:
            plan.assign(self.y, self._masked(self.x))

    def compute_gradient(self, plan: Plan) -> None:
        if self.active:
            plan.add_gradient(self.x, self._masked(plan.gradient(self.y)))
