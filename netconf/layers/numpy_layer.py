"""The base of a user's own layer in plain NumPy."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from netconf.config.errors import RunError
from netconf.layers.arrays import as_numbers
from netconf.layers.layer import Layer
from netconf.layers.param import Param, Role
from netconf.plan.ops import HostCall
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class NumpyLayer(Layer):
    """Its methods get the sources and then the parameters as arrays, in the job's axis order.

    They are opaque steps of the plan: nothing fuses with them, and on a GPU their arrays are copied to and fro.
    """

    source_count = (1, math.inf)

    def forward(self, *arrays: np.ndarray) -> np.ndarray:
        raise NotImplementedError

    def backward(self, dy: np.ndarray, *arrays: np.ndarray) -> Any:
        """The gradient of each of `arrays`: a tuple, or the array itself if there is only one."""
        raise NotImplementedError

    def add_constant_param(self, name: str, shape: Shape, value: float = 0) -> Param:
        """A parameter that starts at `value`, unless the job gives it an `init`."""
        return self.add_param(Role(name, value), tuple(shape))

    def compute_feature(self, plan: Plan) -> None:
        self._arguments = (*(source.tensor for source in self.sources), *(param.use(plan) for param in self.params))
        self._record(plan, "forward", self._arguments, (self.y,))

    def compute_gradient(self, plan: Plan) -> None:
        gradients = tuple(tensor.twin() for tensor in self._arguments)
        self._record(plan, "backward", (plan.gradient(self.y), *self._arguments), gradients)
        for source, gradient in zip(self.sources, gradients):
            plan.add_gradient(source.tensor, gradient)
        for param, gradient in zip(self.params, gradients[len(self.sources) :]):
            param.add_gradient(plan, gradient)

    def _record(self, plan: Plan, method: str, inputs: tuple[Tensor, ...], outputs: tuple[Tensor, ...]) -> None:
        plan.add(HostCall(functools.partial(self._call, method, [each.shape for each in outputs]), inputs, outputs))

    def _call(self, method: str, shapes: Sequence[Shape], *arrays: np.ndarray) -> list[np.ndarray]:
        try:
            returned = getattr(self, method)(*arrays)
        except Exception as error:
            raise RunError(f"layer {self.name!r}: {method} raised {error!r}") from error
        results = returned if isinstance(returned, tuple) else (returned,)
        if len(results) != len(shapes):
            raise self.spec.error(f"{method}: expected {len(shapes)} arrays, found {len(results)}")
        checked = [as_numbers(result, f"layer {self.name!r}: {method}") for result in results]
        for array, shape in zip(checked, shapes):
            if array.shape != shape:
                raise self.spec.error(f"{method}: expected shape {shape}, found {array.shape}")
        return checked
