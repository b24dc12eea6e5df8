"""Updaters. Each is one formula; how gradients are clipped, shared and decayed is the same for all."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence

import numpy as np

from netconf.backends.backend import Memory
from netconf.config.section import Section
from netconf.layers.param import Param
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import absolute, maximum, minimum, sqrt, where
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

_TERMS_IN_A_FORMULA = 32


class Updater:
    slots: tuple[str, ...] = ()  # the arrays of state that it keeps for each parameter; they start at 0
    reads: tuple[str, ...] = ()  # the fields that it uses, of those that only some updaters do
    decays_gradient = True  # false if decay bypasses the rule

    def __init__(self, conf: Section, params: Iterable[Param]) -> None:
        self.conf, self.rate = conf, Tensor.new(())
        self.held = Tensor.new(()).persistent()  # 1 once a loss has not been finite
        self.check_settings()
        self._users = Counter(param.owner for param in params)
        self.state = {
            owner: {slot: owner.tensor.twin().persistent() for slot in self.slots}
            for owner in self._users
            if owner.trained
        }

    def check_settings(self) -> None:
        conf = self.conf
        if conf.clip_low > conf.clip_high:
            raise conf.error(f"expected at most clip_high ({conf.clip_high:g}), found {conf.clip_low:g}", "clip_low")
        for field in conf.written():
            if field.endswith("_conf") and field not in self.reads:
                readers = " or ".join(kind for kind, each in UPDATERS.items() if field in each.reads)
                raise conf.error(f"expected type: {readers} with it, found {conf.type}, which does not read it", field)

    @property
    def idle_settings(self) -> list[str]:
        """Settings that the job writes in vain. As in SINGA they are no error, so `--set` can try another type."""
        fields = ("momentum", "delta", "delta_outside_root", "bias_correction")
        return [f for f in fields if self.conf.has(f) and getattr(self.conf, f) and f not in self.reads]

    def inputs(self, rate: float, count: int) -> dict[Tensor, float]:
        """All that changes from step to step, for the `count`-th update (from 1). The rest is compiled in."""
        return {self.rate: rate}

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        """What to subtract from the parameter, and then the new state."""
        raise NotImplementedError

    def watch(self, plan: Plan, loss: Term) -> None:
        """From the first `loss` that is not finite, updates do nothing, so the host can look later."""
        plan.assign(self.held, where(absolute(loss) < math.inf, self.held, 1))

    def release(self, device: Memory) -> None:
        """Lets updates go on."""
        device.write(self.held, np.zeros(()))

    def record(self, plan: Plan, gradients: Mapping[Param, Tensor]) -> None:
        for param, gradient in self.prepared(plan, gradients).items():
            self.apply(plan, param, gradient, param.tensor, list(self.state[param].values()))

    def prepared(
        self, plan: Plan, gradients: Mapping[Param, Tensor], over_workers: Callable[[Term], Term] | None = None
    ) -> dict[Param, Expr]:
        """Clipped and shared. A worker that has only slices of the gradients says how to sum `over_workers`."""
        prepared = {param: self._clamped_and_shared(param, each.as_expr()) for param, each in gradients.items()}
        if (limit := self.conf.clip_norm) and self.state:
            square = _square_of_norm(plan, prepared, gradients)
            factor = plan.store(limit / maximum(sqrt(over_workers(square) if over_workers else square), limit))
            prepared = {param: gradient * factor for param, gradient in prepared.items()}
        return prepared

    def apply(self, plan: Plan, param: Param, gradient: Expr, values: Tensor, state: Sequence[Tensor]) -> None:
        """Updates `values` and `state`: those of `param`, or the same slice of each."""
        plan.origin = Origin(param.layer.name, "update")
        weight, rate = values.as_expr(), self.rate * param.spec.lr_scale
        if decay := self.conf.weight_decay * param.spec.wd_scale:
            slope = weight if self.conf.decay_norm == "L2" else where(weight > 0, 1, where(weight < 0, -1, 0))
            if self.decays_gradient:
                gradient += decay * slope
            else:
                weight -= rate * decay * slope
        change, *new_state = self.rule(gradient, rate, *state)
        self.assign_unless_held(plan, (values, weight - change), *zip(state, new_state))

    def assign_unless_held(self, plan: Plan, *changes: tuple[Tensor, Term]) -> None:
        plan.assign_together(*((tensor, where(self.held > 0, tensor, new)) for tensor, new in changes))

    def _root(self, square: Expr) -> Expr:
        """A root that is safe to divide by."""
        return sqrt(square) + self.conf.delta if self.conf.delta_outside_root else sqrt(square + self.conf.delta)

    def _clamped_and_shared(self, param: Param, gradient: Expr) -> Expr:
        conf = self.conf
        if conf.clip_high > conf.clip_low:
            gradient = minimum(maximum(gradient, conf.clip_low), conf.clip_high)
        return gradient * (1 / self._users[param]) if conf.share_gradient == "MEAN" else gradient


def _square_of_norm(plan: Plan, gradients: Mapping[Param, Expr], like: Mapping[Param, Tensor]) -> Term:
    """That of all the gradients together."""
    squares = []
    for param, gradient in gradients.items():
        plan.origin = Origin(param.layer.name, "backward")  # it has to end before any update starts
        squares.append(plan.sum(gradient * gradient, like[param].axes))
    while len(squares) > _TERMS_IN_A_FORMULA:
        squares = [*squares[_TERMS_IN_A_FORMULA:], plan.store(sum(squares[:_TERMS_IN_A_FORMULA]))]
    return sum(squares)


def _running_mean(old: Tensor, new: Expr, kept: float) -> Expr:
    return kept * old + (1 - kept) * new


class SGD(Updater):
    """The rate is inside the velocity, as in SINGA and Caffe."""

    reads = ("momentum",)

    def __init__(self, conf: Section, params: Iterable[Param]) -> None:
        self.slots = ("velocity",) if conf.momentum else ()
        super().__init__(conf, params)

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        velocity = rate * gradient + sum(self.conf.momentum * old for old in state)
        return velocity, velocity


class Nesterov(SGD):
    """Looks one step of momentum ahead (Sutskever et al., 2013)."""

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        _, velocity = super().rule(gradient, rate, *state)
        return rate * gradient + self.conf.momentum * velocity, velocity


class AdaGrad(Updater):
    """Duchi et al., 2011."""

    slots, reads = ("squares",), ("delta", "delta_outside_root")

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        squares = state[0] + gradient * gradient
        return rate * gradient / self._root(squares), squares


class RMSProp(Updater):
    """Tieleman and Hinton, 2012."""

    slots, reads = ("mean_square",), ("rmsprop_conf", "delta", "delta_outside_root")

    def check_settings(self) -> None:
        super().check_settings()
        if not self.conf.has("rmsprop_conf"):  # SINGA would take 0, and keep only each gradient's sign
            raise self.conf.error("kRMSProp needs rmsprop_conf { rho: ... }, such as 0.9, found none", "type")

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        square = _running_mean(state[0], gradient * gradient, self.conf.rmsprop_conf.rho)
        return rate * gradient / self._root(square), square


class AdaDelta(Updater):
    """Zeiler, 2012, with a rate."""

    slots, reads = ("mean_square", "mean_square_change"), ("adadelta_conf", "delta")

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        rho, delta = self.conf.adadelta_conf.rho, self.conf.delta
        square = _running_mean(state[0], gradient * gradient, rho)
        change = gradient * sqrt((state[1] + delta) / (square + delta))
        return rate * change, square, _running_mean(state[1], change * change, rho)


class Adam(Updater):
    """Kingma and Ba, 2015. As in SINGA, their bias correction is left out unless the job asks for it."""

    slots = ("mean", "mean_square")
    reads: tuple[str, ...] = ("adam_conf", "delta", "delta_outside_root", "bias_correction")

    def inputs(self, rate: float, count: int) -> dict[Tensor, float]:
        if self.conf.bias_correction:
            rate *= (1 - self.conf.adam_conf.beta2**count) ** 0.5 / (1 - self.conf.adam_conf.beta1**count)
        return super().inputs(rate, count)

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        mean = _running_mean(state[0], gradient, self.conf.adam_conf.beta1)
        square = _running_mean(state[1], gradient * gradient, self.conf.adam_conf.beta2)
        return rate * self.direction(mean, square), mean, square

    def direction(self, mean: Expr, square: Expr) -> Expr:
        return mean / self._root(square)


class AdamW(Adam):
    """Loshchilov and Hutter, 2019, with bias correction: PyTorch's numbers."""

    reads, decays_gradient = ("adam_conf", "delta"), False

    def __init__(self, conf: Section, params: Iterable[Param]) -> None:
        super().__init__(conf, params)
        self._mean_correction, self._square_correction = Tensor.new(()), Tensor.new(())

    def inputs(self, rate: float, count: int) -> dict[Tensor, float]:
        return {
            self.rate: rate,
            self._mean_correction: 1 / (1 - self.conf.adam_conf.beta1**count),
            self._square_correction: 1 / (1 - self.conf.adam_conf.beta2**count),
        }

    def direction(self, mean: Expr, square: Expr) -> Expr:
        return mean * self._mean_correction / (sqrt(square * self._square_correction) + self.conf.delta)


class AdamMax(Updater):
    """Kingma and Ba's AdaMax as in SINGA: without bias correction, and δ stays in the state."""

    slots, reads = ("mean", "peak"), ("adammax_conf", "delta")

    def rule(self, gradient: Expr, rate: Expr, *state: Tensor) -> tuple[Term, ...]:
        conf = self.conf.adammax_conf
        mean = _running_mean(state[0], gradient, conf.beta1)
        peak = maximum(absolute(gradient), conf.beta2 * state[1]) + self.conf.delta
        return rate * mean / peak, mean, peak


UPDATERS: dict[str, type[Updater]] = {
    f"k{each.__name__}": each for each in (SGD, Nesterov, AdaGrad, RMSProp, AdaDelta, Adam, AdamW, AdamMax)
}
