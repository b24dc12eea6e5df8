"""Local response normalisation and batch normalisation."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Param, Role
from netconf.layers.registry import serves
from netconf.plan.collectives import gathered, summed
from netconf.plan.expr import Expr, Term
from netconf.plan.functions import equal, maximum, power, sqrt, sum_over, where, window_axes
from netconf.plan.plan import Plan
from netconf.plan.team import Portion
from netconf.plan.tensor import Tensor

_SAMPLES_IN_A_GUESS = 16  # one alone may be an outlier
_PLACES_ON_AN_AXIS = 4  # an image's centre is unlike the rest of it


@serves("kLRN", "kCudnnLRN")
class LRN(Layer):
    conf_field = "lrn_conf"

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        if self.conf.local_size % 2 == 0:
            raise self.conf.error(f"expected an odd number, found {self.conf.local_size}", "local_size")
        self._dims = range(1, 2) if self.conf.norm_region == "ACROSS_CHANNELS" else range(2, self.x.rank)
        self._share = self.conf.alpha / self.conf.local_size ** len(self._dims)
        self.add_output(self.x.shape)

    def _neighbours(self, tensor: Tensor) -> tuple[tuple[Expr, ...], Expr]:
        halves = [
            min(self.conf.local_size // 2, size - 1) * (dim in self._dims) for dim, size in enumerate(tensor.shape)
        ]
        axes = window_axes([2 * half + 1 for half in halves])
        return axes, tensor.get([i + j - half for i, j, half in zip(tensor.axes, axes, halves)])

    def compute_feature(self, plan: Plan) -> None:
        axes, x = self._neighbours(self.x)
        self._base = plan.store(self.conf.knorm + self._share * sum_over(axes, x * x))
        plan.assign(self.y, self.x * power(self._base, -self.conf.beta))

    def compute_gradient(self, plan: Plan) -> None:
        direct = plan.store(plan.gradient(self.y) * power(self._base, -self.conf.beta))
        plan.assign(through_base := self.y.twin(), direct * self.x / self._base)
        factor = 2 * self._share * self.conf.beta
        plan.add_gradient(self.x, direct - factor * self.x * sum_over(*self._neighbours(through_base)))


@serves("kBatchNorm", "kBM", "kCudnnBM")
class BatchNorm(Layer):
    """Ioffe and Szegedy (2015). A frozen layer uses its running statistics in training too, and leaves them alone."""

    conf_field = "batchnorm_conf"

    @property
    def mixes_samples(self) -> bool:
        running = self.conf.use_running_stats if self.conf.has("use_running_stats") else not self.training
        return not (running or self.spec.frozen)

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(N, C, ...)")
        self.add_output(self.x.shape)
        self.affine = [self._add_vector(role) for role in (Role("weight", 1), BIAS) if self.conf.affine]
        starts = {"mean_sum": 0, "var_sum": 0} if self.conf.running_sums else {"running_mean": 0, "running_var": 1}
        self.running = [self._add_vector(Role(name, start, learned=False)) for name, start in starts.items()]
        if self.conf.running_sums:
            self.running.append(self.add_param(Role("weight_sum", 0, learned=False), (1,)))
        n, c, *place = self.x.axes
        self._across, self._own_count = [n, *place], self.x.size // self.x.shape[1]
        self._count = math.prod(self.portion.whole_shape(self.x.shape) if self.portion else self.x.shape) // c.size

    def _add_vector(self, role: Role) -> Param:
        channels, rank = self.x.shape[1], self.conf.param_axes
        return self.add_param(role, (1, channels, *[1] * (rank - 2)) if rank > 1 else (channels,), (1, channels))

    def compute_feature(self, plan: Plan) -> None:
        mean, variance = self._measure(plan) if self.mixes_samples else self._recall(plan)
        self._centred = self.x - mean
        self._inverse_std = plan.store(1 / sqrt(variance + self.conf.eps))
        scale, shift = [param.use(plan) for param in self.affine] or (1, 0)
        self._gain = plan.store(self._inverse_std * scale)
        plan.assign(self.y, self._centred * self._gain + shift)

    def _recall(self, plan: Plan) -> tuple[Expr, Expr]:
        mean, variance, *weight = (each.use(plan).as_expr() for each in self.running)
        if not weight:
            return mean, variance
        factor = where(equal(weight[0], 0), 0, 1 / weight[0])
        return plan.store(mean * factor), variance * factor

    def _remember(self, plan: Plan, mean: Expr, variance: Expr) -> None:
        if self.conf.unbiased:
            variance *= self._count / max(self._count - 1, 1)
        is_number = variance <= math.inf  # or one batch with a NaN would spoil the statistics for good
        measured: list[Term] = [mean, variance, 1]
        for param, new, is_of_a_channel in zip(self.running, measured, (True, True, False)):
            old, share = param.tensor, self.conf.momentum
            updated = old * (1 - share) + new if self.conf.running_sums else old + share * (new - old)
            plan.assign(old, where(is_number, updated, old) if is_of_a_channel else updated)

    def _guess_mean(self) -> Expr:
        """From a grid of places in the first few samples."""
        n, c, *place = self.x.axes
        counts = [min(n.size, _SAMPLES_IN_A_GUESS), *(min(each.size, _PLACES_ON_AN_AXIS) for each in place)]
        i, *grid = few = window_axes(counts)
        gaps = [each.size // j.size for each, j in zip(place, grid)]
        return sum_over(few, self.x[i, c, *(j * gap + gap // 2 for j, gap in zip(grid, gaps))]) / math.prod(counts)

    def _measure(self, plan: Plan) -> tuple[Expr, Expr]:
        # One pass gives both moments. Measuring from a guess at the mean, not from 0, keeps them from cancelling.
        guess = plan.store(self._guess_mean())
        offset = self.x - guess
        first, second = (plan.sum(moment, self._across) / self._own_count for moment in (offset, offset * offset))
        mean, variance = guess + first, maximum(second - first * first, 0)
        if self.portion:
            mean, variance = _pooled(plan, self.portion, self.x.axes[1], mean, variance)
        mean, variance = plan.store(mean), plan.store(variance)
        if plan.updates_state:
            self._remember(plan, mean, variance)
        return mean, variance

    def compute_gradient(self, plan: Plan) -> None:
        dy, inverse_std = plan.gradient(self.y), self._inverse_std
        total, moment = plan.sum(dy, self._across), plan.sum(dy * self._centred, self._across)
        for param, gradient in zip(self.affine, (moment * inverse_std, total)):
            param.add_gradient(plan, gradient)
        if self.mixes_samples:
            if self.portion:
                total, moment = summed(plan, self.portion.team, total, moment, along=dy.axes[1])
            mean, slope = plan.store(total / self._count), plan.store(moment * inverse_std * inverse_std / self._count)
            plan.add_gradient(self.x, (dy - mean - self._centred * slope) * self._gain)
        else:
            plan.add_gradient(self.x, dy * self._gain)


def _pooled(plan: Plan, portion: Portion, c: Expr, mean: Expr, variance: Expr) -> tuple[Expr, Expr]:
    """The whole batch's moments, from those of each worker's samples."""
    (worker,) = workers = window_axes([portion.team.size])
    means, variances, shares = gathered(plan, portion.team, mean, variance, portion.share, along=c, worker=worker)
    mean = plan.store(sum_over(workers, shares * means))
    return mean, sum_over(workers, shares * (variances + (means - mean) * (means - mean)))
