"""Layers that list the best scores."""

import math
from collections.abc import Iterator

from netconf.layers.registry import serves
from netconf.layers.scores import OverClasses
from netconf.layers.views import resized
from netconf.plan.expr import TRUE, Expr, Kind, cast
from netconf.plan.functions import equal, max_over, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


class Ranking(OverClasses):
    """Takes the best of the remaining scores `topk` times, which for a few is quicker than sorting."""

    def setup(self) -> None:
        super().setup()
        self.check_topk()
        self.check_steps("ranks in topk", self.conf.topk)
        self.ranked_shape = resized(self.shape, self.dim, self.conf.topk)

    def best(self, plan: Plan) -> Iterator[tuple[Expr, Expr]]:
        """The index and the score at each rank."""
        self.read_scores(plan)
        scores, c, remaining = self.scores, self.c, TRUE
        for _ in range(self.conf.topk):
            score = plan.store(max_over([c], where(remaining, scores, -math.inf)))
            index = plan.store(max_over([c], where(remaining & equal(scores, score), cast(c, Kind.FLOAT), 0)))
            yield index, score
            remaining = where(c < index, scores <= score, scores < score)


@serves("kArgSort")
class ArgSort(Ranking):
    conf_field = "argsort_conf"

    def setup(self) -> None:
        if self.conf.has("ignore_label"):
            raise self.conf.error("does not apply to kArgSort, which reads no labels", "ignore_label")
        super().setup()
        self.add_output(self.ranked_shape)

    def compute_feature(self, plan: Plan) -> None:
        for rank, (index, _) in enumerate(self.best(plan)):
            plan.assign(self.y.narrow(self.dim, rank, 1), index)


@serves("kArgMax")
class ArgMax(Ranking):
    """The indices of the `topk` largest values, or those values, along an axis or over each flattened sample."""

    conf_field = "argmax_conf"

    def setup(self) -> None:
        super().setup()
        padded = (self.shape[0], 1 + self.conf.values, self.conf.topk, *[1] * (self.x.rank - 3))
        self.add_output(self.ranked_shape if self.has_axis else padded)

    def _slot(self, y: Tensor, rank: int, of_values: bool) -> Tensor:
        return y.narrow(self.dim, rank, 1) if self.has_axis else y.narrow(1, of_values, 1).narrow(2, rank, 1)

    def compute_feature(self, plan: Plan) -> None:
        self._best = list(self.best(plan))
        for rank, (index, score) in enumerate(self._best):
            if not (self.has_axis and self.conf.values):
                plan.assign(self._slot(self.y, rank, of_values=False), index)
            if self.conf.values:
                plan.assign(self._slot(self.y, rank, of_values=True), score)

    def compute_gradient(self, plan: Plan) -> None:
        for rank, (index, _) in enumerate(self._best if self.conf.values else []):
            dy = self._slot(plan.gradient(self.y), rank, of_values=True)
            self.add_score_gradient(plan, where(equal(self.c, index), dy, 0))
