"""The part of a parameter that one worker uses, when a layer's outputs are split over a team."""

from netconf.layers.param import Param
from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.team import Portion
from netconf.plan.tensor import Tensor


class ParamPart:
    """Stands in for `param` in its layer. `dim` is the slowest axis of the layout that is longer than 1."""

    def __init__(self, param: Param, dim: int, portion: Portion, aligned: bool) -> None:
        self.param, self._aligned = param, aligned
        self._values = param.tensor.narrow(dim, portion.start, portion.length)
        self.layout = self._values.shape
        self._apart = Tensor.new(self.layout)

    def use(self, plan: Plan) -> Tensor:
        if not self._aligned:
            return self._values
        plan.assign(self._apart, self._values)
        return self._apart

    def add_gradient(self, plan: Plan, value: Term) -> None:
        plan.add_gradient(self._apart, value)

    def gradient(self, plan: Plan) -> Tensor:
        return plan.gradient(self._apart)
