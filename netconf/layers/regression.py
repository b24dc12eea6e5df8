"""Losses that measure the squared distance from a target."""

import math

from netconf.layers.layer import Blob, Layer
from netconf.layers.registry import serves
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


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
    factor = 0.5

    @property
    def label_source(self) -> int | None:  # type: ignore[override]
        return None if self.target is self.sources[1] else 1

    @property
    def target(self) -> Blob:
        labels = self.sources[1].labels
        return labels if labels and labels.tensor.size == self.x.size else self.sources[1]

    def compute_gradient(self, plan: Plan) -> None:
        super().compute_gradient(plan)
        plan.assign(opposite := Tensor.new(self.x.shape), -self._slope)
        plan.add_gradient(self.target.tensor, plan.reshape(opposite, self.target.shape))
