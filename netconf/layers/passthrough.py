"""Layers that change no value: other names for a blob, and other shapes of it."""

import math

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kBridgeSrc", "kBridgeDst")
class Identity(Layer):
    def setup(self) -> None:
        self.add_output(self.x)


@serves("kSplit")
class Split(Identity):
    """Any blob may have several readers, whose gradients add up, so there is nothing left to do."""

    conf_field = "split_conf"


@serves("kFlatten")
class Flatten(Layer):
    conf_field = "flatten_conf"

    @property
    def mixes_samples(self) -> bool:
        return self.conf.axis != 1

    def setup(self) -> None:
        shape, dim = self.x.shape, self.conf.axis
        if abs(dim) > len(shape):
            text = f"expected {-len(shape)} to {len(shape)} for the shape {shape}, found {dim}"
            raise self.conf.error(text, "axis")
        self.add_output((math.prod(shape[:dim]), math.prod(shape[dim:])))

    def _unflattened(self, matrix: Tensor) -> Tensor:
        return matrix.recast(self.x.shape, order=range(self.x.rank))

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self._unflattened(self.y), self.x)

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.x, self._unflattened(plan.gradient(self.y)))
