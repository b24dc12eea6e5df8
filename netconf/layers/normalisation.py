"""Local response normalisation and batch normalisation."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Role
from netconf.layers.registry import serves
from netconf.plan.expr import Expr
from netconf.plan.functions import maximum, power, sqrt, sum_over, window_axes
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

_SAMPLES_IN_A_GUESS = 16  # one alone may be an outlier


@serves("kLRN", "kCudnnLRN")
class LRN(Layer):
    conf_field = "lrn_conf"

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        if self.conf.local_size % 2 == 0:
            raise self.conf.error(f"expected an odd number, found {self.conf.local_size}", "local_size")
        self.add_output(self.x.shape)

    def _neighbours(self, tensor: Tensor) -> tuple[tuple[Expr, ...], Expr]:
        n, c, *place = tensor.axes
        half = min(self.conf.local_size // 2, c.size - 1)
        (j,) = axes = window_axes([2 * half + 1])
        return axes, tensor.get([n, c + j - half, *place])

    def compute_feature(self, plan: Plan) -> None:
        axes, x = self._neighbours(self.x)
        self._base = plan.store(self.conf.knorm + self.conf.alpha / self.conf.local_size * sum_over(axes, x * x))
        plan.assign(self.y, self.x * power(self._base, -self.conf.beta))

    def compute_gradient(self, plan: Plan) -> None:
        direct = plan.store(plan.gradient(self.y) * power(self._base, -self.conf.beta))
        plan.assign(through_base := self.y.twin(), direct * self.x / self._base)
        factor = 2 * self.conf.alpha * self.conf.beta / self.conf.local_size
        plan.add_gradient(self.x, direct - factor * self.x * sum_over(*self._neighbours(through_base)))


@serves("kBatchNorm", "kBM", "kCudnnBM")
class BatchNorm(Layer):
    """Ioffe and Szegedy (2015). A frozen layer uses its running statistics in training too, and leaves them alone."""

    conf_field = "batchnorm_conf"

    @property
    def mixes_samples(self) -> bool:
        return self.training and not self.spec.frozen

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        self.add_output(self.x.shape)
        roles = Role("weight", 1), BIAS, Role("running_mean", 0, learned=False), Role("running_var", 1, learned=False)
        self.scale, self.shift, *self.running = (self.add_channel_param(role, self.x.shape[1]) for role in roles)
        n, _, *place = self.x.axes
        self._across, self._count = [n, *place], self.x.size // self.x.shape[1]

    def compute_feature(self, plan: Plan) -> None:
        mean, variance = (
            self._measure(plan) if self.mixes_samples else (each.use(plan).as_expr() for each in self.running)
        )
        self._centred = self.x - mean
        self._inverse_std = plan.store(1 / sqrt(variance + self.conf.eps))
        self._gain = plan.store(self._inverse_std * self.scale.use(plan))
        plan.assign(self.y, self._centred * self._gain + self.shift.use(plan))

    def _measure(self, plan: Plan) -> tuple[Expr, Expr]:
        # One pass gives both moments. Measuring from a guess at the mean, not from 0, keeps them from cancelling.
        n, c, *place = self.x.axes
        (i,) = few = window_axes([min(n.size, _SAMPLES_IN_A_GUESS)])
        guess = plan.store(sum_over(few, self.x[i, c, *(each.size // 2 for each in place)]) / i.size)
        offset = self.x - guess
        first, second = (plan.sum(moment, self._across) / self._count for moment in (offset, offset * offset))
        mean, variance = plan.store(guess + first), plan.store(maximum(second - first * first, 0))
        if plan.updates_state:
            unbiased = variance * (self._count / max(self._count - 1, 1))
            for param, new in zip(self.running, (mean, unbiased)):
                plan.assign(param.tensor, param.tensor + self.conf.momentum * (new - param.tensor))
        return mean, variance

    def compute_gradient(self, plan: Plan) -> None:
        dy, inverse_std = plan.gradient(self.y), self._inverse_std
        total, moment = plan.sum(dy, self._across), plan.sum(dy * self._centred, self._across)
        self.shift.add_gradient(plan, total)
        self.scale.add_gradient(plan, moment * inverse_std)
        if self.mixes_samples:
            mean, slope = plan.store(total / self._count), plan.store(moment * inverse_std * inverse_std / self._count)
            plan.add_gradient(self.x, (dy - mean - self._centred * slope) * self._gain)
        else:
            plan.add_gradient(self.x, dy * self._gain)
