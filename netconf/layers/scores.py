"""The bases of the layers that read a score for each class, alone or beside labels."""

import math

from netconf.layers.axes import chosen_axis, is_batch_axis
from netconf.layers.labels import Positions, expect_labels, find_labels, ignores_a_label, weighs_samples_unevenly
from netconf.layers.layer import Layer, Metric
from netconf.layers.views import add_reshaped_gradient, resized
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.functions import equal, exp, log, max_over, sum_over, where
from netconf.plan.plan import Plan


class OverClasses(Layer):
    """Sees its source as scores: along `axis` if that is written, and otherwise as one flat row for each sample."""

    @property
    def has_axis(self) -> bool:
        return "axis" in self.conf.written()

    @property
    def mixes_samples(self) -> bool:
        return self.has_axis and is_batch_axis(self, self.conf.axis)

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        shape = self.x.shape
        self.shape, self.dim = (shape, chosen_axis(self)) if self.has_axis else ((shape[0], math.prod(shape[1:])), 1)
        self.classes = self.shape[self.dim]

    def check_topk(self) -> None:
        if self.conf.topk > self.classes:
            raise self.conf.error(f"expected at most the {self.classes} classes, found {self.conf.topk}", "topk")

    def read_scores(self, plan: Plan) -> None:
        self.scores = plan.reshape(self.x, self.shape)
        self.c = self.scores.axes[self.dim]

    def read_softmax(self, plan: Plan) -> None:
        self._largest = plan.store(max_over([self.c], self.scores))
        self._total = plan.store(sum_over([self.c], exp(self.scores - self._largest)))
        self.probability = exp(self.scores - self._largest) / self._total

    def surprise(self, score: Term) -> Expr:
        """Minus the logarithm of a score's probability."""
        return log(self._total) + (self._largest - score)

    def add_score_gradient(self, plan: Plan, value: Term) -> None:
        add_reshaped_gradient(plan, self.x, self.shape, value)


class Scorer(OverClasses):
    """Compares scores with labels. The labels are the second source, or those that it carries."""

    source_count, label_source = (2, 2), 1

    @property
    def mixes_samples(self) -> bool:
        return super().mixes_samples or weighs_samples_unevenly(self.conf)

    def setup(self) -> None:
        super().setup()
        self.count = self.x.size // self.classes
        self.labels = find_labels(self, 1, self.count, "sample" if self.count == self.shape[0] else "position")
        expect_labels(self.labels, self, self.classes)
        self.add_output(())

    def read_sources(self, plan: Plan) -> None:
        self.read_scores(plan)
        labels = plan.reshape(self.labels.tensor, resized(self.shape, self.dim, 1))
        self.label = cast(labels, Kind.INDEX)
        self.is_label = equal(self.c, self.label)
        self.positions = Positions(plan, self.conf, labels, self.shape[: self.dim])
        at_label = [self.label if each is self.c else each for each in self.scores.axes]
        self.true_score = plan.store(self.scores.get(at_label, outside=math.nan))

    def report_accuracy(self, plan: Plan) -> Expr:
        score = self.true_score
        ahead = where(self.c > self.label, self.scores >= score, self.scores > score)  # the higher class wins a tie
        right = (sum_over([self.c], cast(ahead, Kind.FLOAT)) < self.conf.topk) & equal(score, score)  # NaN is wrong
        self.right = plan.store(cast(right, Kind.FLOAT))
        total = self.positions.total(self.right)
        if ignores_a_label(self.conf):
            total *= self.positions.share() * self.count
        self.metrics["accuracy"] = Metric(total, self.count)
        return total / self.count
