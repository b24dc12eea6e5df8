"""The softmax, its loss, accuracy and ranking. Each sees a sample as one flat row of scores."""

import math

from netconf.layers.layer import Layer, Metric
from netconf.layers.registry import serves
from netconf.plan.expr import TRUE, Expr, Kind, cast
from netconf.plan.functions import equal, exp, log, max_over, minimum, sum_over, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor

_LARGEST_LOSS = -math.log(2.0**-126)  # of one sample: SINGA and Caffe clamp the probability


def _rows_shape(layer: Layer) -> Shape:
    layer.expect_rank(1, math.inf, "(N, ...)")
    return layer.x.shape[0], math.prod(layer.x.shape[1:])


def _check_topk(layer: Layer, classes: int) -> None:
    if layer.conf.topk > classes:
        raise layer.conf.error(f"expected at most the {classes} classes, found {layer.conf.topk}", "topk")


def _softmax_parts(plan: Plan, rows: Tensor) -> tuple[Expr, Expr]:
    """Each row's largest score, and its sum of exp(score - largest)."""
    across = rows.axes[1:]
    largest = plan.store(max_over(across, rows))
    return largest, plan.store(sum_over(across, exp(rows - largest)))


@serves("kSoftmax", "kCudnnSoftmax")
class Softmax(Layer):
    conf_field = "softmax_conf"

    def setup(self) -> None:
        self.add_output(_rows_shape(self))

    def compute_feature(self, plan: Plan) -> None:
        rows = plan.reshape(self.x, self.y.shape)
        largest, total = _softmax_parts(plan, rows)
        plan.assign(self.y, exp(rows - largest) / total)

    def compute_gradient(self, plan: Plan) -> None:
        y, dy, dx = self.y, plan.gradient(self.y), self.y.twin()
        plan.assign(dx, y * (dy - plan.store(sum_over(y.axes[1:], y * dy))))
        plan.add_gradient(self.x, plan.reshape(dx, self.x.shape))


@serves("kArgSort")
class ArgSort(Layer):
    """Takes the best of the remaining scores `topk` times, which for a few is quicker than sorting."""

    conf_field = "argsort_conf"

    def setup(self) -> None:
        batch, classes = _rows_shape(self)
        _check_topk(self, classes)
        self.add_output((batch, self.conf.topk))

    def compute_feature(self, plan: Plan) -> None:
        rows = plan.reshape(self.x, _rows_shape(self))
        (n, c), remaining = rows.axes, TRUE
        for rank in range(self.conf.topk):
            score = plan.store(max_over([c], where(remaining, rows, -math.inf)))
            index = plan.store(max_over([c], where(remaining & equal(rows, score), cast(c, Kind.FLOAT), 0)))
            plan.assign(self.y[n, rank], index)
            remaining = where(c < index, rows <= score, rows < score)


class Scorer(Layer):
    """Compares scores with labels. The labels are the second source, or those that it carries."""

    source_count, label_source = (2, 2), 1

    def setup(self) -> None:
        self.batch, self.classes = _rows_shape(self)
        self.labels = self.sources[1].labels or self.sources[1]
        if self.labels.tensor.size != self.batch:
            if self.sources[1].labels:
                found = f"those of {self.sources[1].name!r} have shape {self.labels.shape}"
                raise self.spec.error(f"expected {self.batch} labels, one for each sample, but {found}", "srclayers", 1)
            raise self.source_error(f"a data layer that has labels, or {self.batch} labels, one for each sample", 1)
        _check_topk(self, self.classes)
        if not self.labels.classifier or self.classes < self.labels.classifier[1]:
            self.labels.classifier = self, self.classes
        self.add_output(())

    def read_sources(self, plan: Plan) -> None:
        self.rows = plan.reshape(self.x, (self.batch, self.classes))
        self.label = cast(plan.reshape(self.labels.tensor, (self.batch,)), Kind.INDEX)
        self.true_score = plan.store(self.rows.get([self.rows.axes[0], self.label], outside=math.nan))

    def report_accuracy(self, plan: Plan) -> Expr:
        (n, c), score = self.rows.axes, self.true_score
        ahead = where(c > self.label, self.rows >= score, self.rows > score)  # the higher class wins a tie
        right = (sum_over([c], cast(ahead, Kind.FLOAT)) < self.conf.topk) & equal(score, score)  # NaN is wrong
        self.metrics["accuracy"] = Metric(total := plan.sum(plan.store(cast(right, Kind.FLOAT)), [n]), self.batch)
        return total / self.batch


@serves("kAccuracy")
class Accuracy(Scorer):
    conf_field = "argsort_conf"

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        plan.assign(self.y, self.report_accuracy(plan))


@serves("kSoftmaxLoss")
class SoftmaxLoss(Scorer):
    conf_field = "softmaxloss_conf"
    is_loss = True

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        self._largest, self._total = _softmax_parts(plan, self.rows)
        losses = minimum(log(self._total) + (self._largest - self.true_score), _LARGEST_LOSS)
        plan.assign(self.y, plan.sum(losses, self.rows.axes[:1]) * (self.conf.scale / self.batch))
        self.report_accuracy(plan)

    def compute_gradient(self, plan: Plan) -> None:
        error = exp(self.rows - self._largest) / self._total - cast(equal(self.rows.axes[1], self.label), Kind.FLOAT)
        plan.assign(dx := Tensor.new(self.rows.shape), error * (plan.gradient(self.y) * (self.conf.scale / self.batch)))
        plan.add_gradient(self.x, plan.reshape(dx, self.x.shape))


@serves("kCudnnSoftmaxLoss")
class CudnnSoftmaxLoss(SoftmaxLoss):
    """As in SINGA, it ignores `scale` and `topk`, and reports no accuracy."""

    def setup(self) -> None:
        self.conf = self.spec.empty("softmaxloss_conf")
        super().setup()

    def compute_feature(self, plan: Plan) -> None:
        super().compute_feature(plan)
        self.metrics.clear()
