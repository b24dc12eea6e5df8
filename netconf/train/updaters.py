"""Updaters. Each is one formula; clipping, sharing and weight decay are the same for all."""

from collections import Counter
from collections.abc import Iterable, Mapping

from netconf.config.section import Section
from netconf.layers.param import Param
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import maximum, minimum
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


class Updater:
    def __init__(self, conf: Section, params: Iterable[Param]) -> None:
        if conf.clip_low > conf.clip_high:
            raise conf.error(f"expected at most clip_high ({conf.clip_high:g}), found {conf.clip_low:g}", "clip_low")
        self.conf, self.rate = conf, Tensor.new(())
        self._users = Counter(param.owner for param in params)
        self.state = {
            owner: {slot: owner.tensor.twin().persistent() for slot in self.slots}
            for owner in self._users
            if owner.trained
        }

    @property
    def slots(self) -> tuple[str, ...]:
        """The arrays of state that it keeps for each parameter. They start at 0."""
        return ()

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        """What to subtract from the parameter, and then the new state."""
        raise NotImplementedError

    def record(self, plan: Plan, gradients: Mapping[Param, Tensor]) -> None:
        conf = self.conf
        for param, state in self.state.items():
            plan.origin = Origin(param.layer.name, "update")
            gradient = gradients[param].as_expr()
            if conf.clip_high > conf.clip_low:
                gradient = minimum(maximum(gradient, conf.clip_low), conf.clip_high)
            if conf.share_gradient == "MEAN":
                gradient *= 1 / self._users[param]
            if decay := conf.weight_decay * param.spec.wd_scale:
                gradient += decay * param.tensor
            change, *new_state = self.rule(gradient, self.rate * param.spec.lr_scale, *state.values())
            plan.assign_together((param.tensor, param.tensor - change), *zip(state.values(), new_state))


class SGD(Updater):
    """The rate is inside the velocity, as in SINGA and Caffe."""

    @property
    def slots(self) -> tuple[str, ...]:
        return ("velocity",) if self.conf.momentum else ()

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        velocity = rate * gradient + sum(self.conf.momentum * old for old in state)
        return velocity, velocity


UPDATERS: dict[str, type[Updater]] = {"kSGD": SGD}
