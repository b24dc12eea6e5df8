"""Losses that measure the squared distance from a target."""

import math

from netconf.layers.blob import Blob
from netconf.layers.labels import find_labels
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.views import add_reshaped_gradient
from netconf.plan.expr import Kind, cast
from netconf.plan.functions import equal, maximum, sqrt, where
from netconf.plan.plan import Plan


class SquaredError(Layer):
    """The loss is `factor` times each sample's sum of squares, averaged over the batch."""

    source_count, is_loss = (2, 2), True
    factor: float

    @property
    def target(self) -> Blob:
        return self.sources[1]

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        if self.target.tensor.size != self.x.size:
            prediction = self.sources[0]
            raise self.source_error(f"as many values as {prediction.name!r} has in its shape {prediction.shape}", 1)
        self.batch = self.x.shape[0]
        self.add_output(())

    def compute_feature(self, plan: Plan) -> None:
        self._error = self.x - plan.reshape(self.target.tensor, self.x.shape)
        plan.assign(self.y, plan.sum(self._error * self._error, self.x.axes) * (self.factor / self.batch))

    def compute_gradient(self, plan: Plan) -> None:
        self._slope = self._error * (plan.gradient(self.y) / self.batch)
        plan.add_gradient(self.x, self._slope)


@serves("kEuclideanLoss")
class EuclideanLoss(SquaredError):
    """As in SINGA, the gradient is that of half the loss, and the target gets none."""

    factor = 1


@serves("kMSELoss")
class MSELoss(SquaredError):
    conf_field = "mse_conf"
    factor = 0.5

    @property
    def target(self) -> Blob:
        labels = self.sources[1].labels
        return labels if labels and labels.tensor.size == self.x.size and self.conf.reads_labels else self.sources[1]

    def setup(self) -> None:
        super().setup()
        self.label_source = None if self.target is self.sources[1] else 1

    def compute_gradient(self, plan: Plan) -> None:
        super().compute_gradient(plan)
        add_reshaped_gradient(plan, self.target.tensor, self.x.shape, -self._slope)


@serves("kContrastiveLoss")
class ContrastiveLoss(Layer):
    """Draws the pairs that are labelled alike together, and pushes the others `margin` apart."""

    conf_field = "contrastive_conf"
    source_count, is_loss = (3, 3), True

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        if self.sources[1].shape != self.x.shape:
            raise self.source_error(f"the shape {self.x.shape} of {self.sources[0].name!r}", 1)
        self.batch = self.x.shape[0]
        self.labels = find_labels(self, 2, self.batch, "sample")
        self.add_output(())

    def compute_feature(self, plan: Plan) -> None:
        self._difference = self.x - self.sources[1].tensor
        square = plan.sum(self._difference * self._difference, self.x.axes[1:])
        # The slopes are with respect to the square.
        if self.conf.squared_distance:
            loss = maximum(self.conf.margin - square, 0)
            slope = where(loss > 0, -1.0, 0)
        else:
            gap = maximum(self.conf.margin - sqrt(square), 0)
            loss, slope = gap * gap, where(square > 0, -gap / sqrt(square), 0)
        unlike = equal(cast(plan.reshape(self.labels.tensor, (self.batch,)), Kind.INDEX), 0)
        self._slope = plan.store(where(unlike, slope, 1))
        plan.assign(self.y, plan.sum(where(unlike, loss, square), self.x.axes[:1]) * (0.5 / self.batch))

    def compute_gradient(self, plan: Plan) -> None:
        pull = self._difference * self._slope * (plan.gradient(self.y) / self.batch)
        plan.add_gradient(self.x, pull)
        plan.add_gradient(self.sources[1].tensor, -pull)
