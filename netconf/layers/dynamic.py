"""Layers that run on the host and whose outputs' shapes depend on the data."""

import functools
import math
from collections.abc import Sequence

import numpy as np

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.ops import HostCall
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class ShapesChanged(Exception):
    """Ends a run whose plan guessed a layer's shapes wrongly. The pass plans again for those found."""

    def __init__(self, layer: "DataShaped") -> None:
        self.layer = layer


class DataShaped(Layer):
    """A plan is made for a guess at the shapes, and made again when a run finds others."""

    found_shapes: list[Shape] | None = None  # set while a pass is planned again
    is_read = True  # false if only the caller wants the outputs, so that any shape will do
    reuses_latest = False  # so that a run that starts again does not compute it twice
    latest: Sequence[np.ndarray] = ()

    @functools.cached_property
    def _token(self) -> Tensor:
        """Stands for the effects of a layer without outputs, which would otherwise be pruned."""
        return Tensor.new(()).persistent()

    def guess_shapes(self) -> list[Shape]:
        raise NotImplementedError

    def compute(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        """The outputs, given the sources and then the parameters."""
        raise NotImplementedError

    def setup(self) -> None:
        guessed = self.guess_shapes()
        for shape in self.found_shapes or guessed:
            self.add_output(shape)

    def arguments(self, plan: Plan) -> tuple[Tensor, ...]:
        return *(source.tensor for source in self.sources), *(param.use(plan) for param in self.params)

    def compute_feature(self, plan: Plan) -> None:
        outputs = tuple(blob.tensor for blob in self.outputs)
        shapes = [tensor.shape for tensor in outputs] if self.is_read and outputs else None
        outputs = outputs or (self._token,)
        plan.add(HostCall(functools.partial(self._call, shapes, plan.updates_state), self.arguments(plan), outputs))

    def _call(self, shapes: list[Shape] | None, is_new_pass: bool, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        if is_new_pass and not self.reuses_latest:
            self.latest = self.compute(*arrays)
        if shapes is None:
            return ()
        if [array.shape for array in self.latest] != shapes:
            if not all(array.size for array in self.latest):
                raise self.spec.error("expected at least one value for the layers after it, found an empty output")
            raise ShapesChanged(self)
        return self.latest


@serves("kFilter")
class Filter(DataShaped):
    """An output for each source but the last, with the samples for which the last is not 0."""

    source_count = (2, math.inf)
    mixes_samples = True

    def default_output_names(self) -> list[str]:
        count = len(self.spec.srclayers) - 1
        return [f"{self.name}[{i}]" for i in range(count)] if count > 1 else [self.name]

    def guess_shapes(self) -> list[Shape]:
        *filtered, selector = self.sources
        for i, source in enumerate(filtered):
            if source.shape[:1] != (selector.tensor.size,) or selector.shape[:1] != source.shape[:1]:
                raise self.source_error(
                    f"a sample for each of the {selector.tensor.size} values of {selector.name!r}", i
                )
        return [source.shape for source in filtered]

    def compute(self, *arrays: np.ndarray) -> Sequence[np.ndarray]:
        return [array[arrays[-1].ravel() != 0] for array in arrays[:-1]]

    def compute_gradient(self, plan: Plan) -> None:
        def spread(selector: np.ndarray, dy: np.ndarray) -> list[np.ndarray]:
            dx = np.zeros((selector.size, *dy.shape[1:]), dy.dtype)
            dx[selector.ravel() != 0] = dy
            return [dx]

        for source, output in zip(self.sources, self.outputs):
            given, dx = (self.sources[-1].tensor, plan.gradient(output.tensor)), source.tensor.twin()
            plan.add(HostCall(spread, given, (dx,)))
            plan.add_gradient(source.tensor, dx)
