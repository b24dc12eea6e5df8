"""The softmax, accuracy, and the losses that compare scores with labels."""

import functools
import math

import numpy as np

from netconf.layers.activations import softplus
from netconf.layers.ignored import note_ignored
from netconf.layers.labels import Positions, find_labels, weighs_samples_unevenly
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.scores import OverClasses, Scorer
from netconf.layers.views import add_reshaped_gradient
from netconf.plan.expr import Kind, axis, cast
from netconf.plan.functions import equal, log, maximum, minimum, sigmoid, sum_over, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

# SINGA and Caffe clamp the probabilities.
_LARGEST_LOSS = -math.log(2.0**-126)
_LEAST_PROBABILITY = 1e-20


@serves("kSoftmax", "kCudnnSoftmax")
class Softmax(OverClasses):
    conf_field = "softmax_conf"

    def setup(self) -> None:
        super().setup()
        self.add_output(self.shape)

    def compute_feature(self, plan: Plan) -> None:
        self.read_scores(plan)
        self.read_softmax(plan)
        plan.assign(self.y, self.probability)

    def compute_gradient(self, plan: Plan) -> None:
        y, dy = self.y, plan.gradient(self.y)
        self.add_score_gradient(plan, y * (dy - plan.store(sum_over([self.c], y * dy))))


@serves("kAccuracy")
class Accuracy(Scorer):
    """A second output has the accuracy for each class, which is 0 for one that no label names."""

    conf_field = "argsort_conf"

    def setup(self) -> None:
        super().setup()
        self.check_topk()
        if len(self.output_names) > 1:
            self.add_output((self.classes,))

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        plan.assign(self.y, self.report_accuracy(plan))
        for each_class in self.outputs[1:]:
            hits, cases = (self.positions.total(where(self.is_label, each, 0)) for each in (self.right, 1.0))
            plan.assign(each_class.tensor[self.c], hits / maximum(cases, 1))


@serves("kSoftmaxLoss")
class SoftmaxLoss(Scorer):
    conf_field = "softmaxloss_conf"
    is_loss = True

    def setup(self) -> None:
        super().setup()
        self.check_topk()

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        self.read_softmax(plan)
        self._share = self.conf.scale * self.positions.share(self.conf.averaging)
        self._target = cast(self.is_label, Kind.FLOAT)
        loss = minimum(self.surprise(self.true_score), _LARGEST_LOSS)
        if self.training and (smoothing := self.conf.label_smoothing):
            mean_score = plan.store(sum_over([self.c], self.scores)) / self.classes
            loss = (1 - smoothing) * loss + smoothing * self.surprise(mean_score)
            self._target = (1 - smoothing) * self._target + smoothing / self.classes
        plan.assign(self.y, self.positions.total(loss) * self._share)
        self.report_accuracy(plan)

    def compute_gradient(self, plan: Plan) -> None:
        error = self.positions.masked(self.probability - self._target)
        self.add_score_gradient(plan, error * (plan.gradient(self.y) * self._share))


@serves("kCudnnSoftmaxLoss")
class CudnnSoftmaxLoss(SoftmaxLoss):
    """As in SINGA, it ignores `scale` and `topk`, and reports no accuracy."""

    def setup(self) -> None:
        written = self.spec.softmaxloss_conf
        for field in written.written():
            if field not in ("scale", "topk"):
                raise written.error("does not apply to kCudnnSoftmaxLoss; write type: kSoftmaxLoss", field)
            note_ignored(written, field)
        self.conf = self.spec.empty("softmaxloss_conf")
        super().setup()

    def compute_feature(self, plan: Plan) -> None:
        super().compute_feature(plan)
        self.metrics.clear()


@serves("kInfogainLoss")
class InfogainLoss(Scorer):
    """The mean of -Σₖ H[label, k] · ln softmax(x)[k], for a matrix H that rewards near misses."""

    conf_field = "infogain_conf"
    source_count, is_loss = (2, 3), True

    def setup(self) -> None:
        super().setup()
        if self.sources[2:] and self.conf.gain:
            raise self.conf.error("expected gain or a third source, found both", "gain")
        self._matrix = self.sources[2].tensor if len(self.sources) > 2 else self._written_matrix
        if self._matrix.size != self.classes**2:
            expected = f"a matrix of {self.classes} by {self.classes} values, as a third source or as gain"
            raise self.spec.error(f"expected {expected}, found {self._matrix.size} values")

    @functools.cached_property
    def _written_matrix(self) -> Tensor:
        return Tensor.new((len(self.conf.gain),)).persistent(lambda: np.array(self.conf.gain))

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        self.read_softmax(plan)
        matrix = plan.reshape(self._matrix, (self.classes, self.classes))
        self._gain = matrix.get([self.label, self.c], outside=math.nan)
        self._surprise = minimum(self.surprise(self.scores), -math.log(_LEAST_PROBABILITY))
        self._share = self.positions.share(self.conf.averaging)
        losses = plan.store(sum_over([self.c], self._gain * self._surprise))
        plan.assign(self.y, self.positions.total(losses) * self._share)

    def compute_gradient(self, plan: Plan) -> None:
        weight = plan.gradient(self.y) * self._share
        error = self.probability * plan.store(sum_over([self.c], self._gain)) - self._gain
        self.add_score_gradient(plan, self.positions.masked(error) * weight)
        row, slopes = axis(len(self.shape), self.classes), Tensor.new((self.classes, self.classes))
        plan.assign(
            slopes[row, self.c], self.positions.total(where(equal(row, self.label), self._surprise, 0)) * weight
        )
        plan.add_gradient(self._matrix, plan.reshape(slopes, self._matrix.shape))


@serves("kLogLoss")
class LogLoss(Scorer):
    """The batch's mean of -ln x[label], for probabilities x."""

    is_loss = True

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        self._probability = maximum(self.true_score, _LEAST_PROBABILITY)
        plan.assign(self.y, self.positions.total(-log(self._probability)) / self.count)

    def compute_gradient(self, plan: Plan) -> None:
        slope = plan.gradient(self.y) / (-self.count * self._probability)
        self.add_score_gradient(plan, where(self.is_label, slope, 0))


@serves("kHingeLoss")
class HingeLoss(Scorer):
    """The batch's mean of Σ max(0, 1 - t · x), where t is 1 at the label and -1 elsewhere."""

    conf_field = "hinge_conf"
    is_loss = True

    def compute_feature(self, plan: Plan) -> None:
        self.read_sources(plan)
        self._sign = where(self.is_label, 1.0, -1.0)
        gap = self._gap = maximum(1 - self._sign * self.scores, 0)
        plan.assign(self.y, plan.sum(gap * gap if self.conf.squared else gap, self.scores.axes) / self.count)

    def compute_gradient(self, plan: Plan) -> None:
        slope = 2 * self._gap if self.conf.squared else cast(self._gap > 0, Kind.FLOAT)
        self.add_score_gradient(plan, slope * self._sign * (plan.gradient(self.y) / -self.count))


@serves("kSigmoidLoss")
class SigmoidLoss(Layer):
    """The cross-entropy of sigmoid(x) with targets from 0 to 1, one for each score."""

    conf_field = "sigmoidloss_conf"
    source_count, is_loss = (2, 2), True

    @property
    def mixes_samples(self) -> bool:
        return weighs_samples_unevenly(self.conf)

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        self.labels = find_labels(self, 1, self.x.size, "score")
        self.add_output(())

    def compute_feature(self, plan: Plan) -> None:
        self._target = plan.reshape(self.labels.tensor, self.x.shape)
        self._positions = Positions(plan, self.conf, self._target, self.x.shape[:1])
        self._share = self._positions.share(self.conf.averaging)
        plan.assign(self.y, self._positions.total(softplus(self.x) - self._target * self.x) * self._share)

    def compute_gradient(self, plan: Plan) -> None:
        weight = self._positions.masked(plan.gradient(self.y) * self._share)
        plan.add_gradient(self.x, (sigmoid(self.x) - self._target) * weight)
        add_reshaped_gradient(plan, self.labels.tensor, self.x.shape, -self.x * weight)
