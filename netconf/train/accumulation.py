"""Gradient accumulation: several batches leave their mean gradient on the device, and one update follows."""

import math
from collections.abc import Callable, Mapping

import numpy as np

from netconf.backends.backend import Backend, Program
from netconf.layers.param import Param
from netconf.plan.functions import where
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


class Accumulator:
    def __init__(self, update: Callable[[Plan, Mapping[Param, Tensor]], None], backend: Backend) -> None:
        self._record_update, self._backend = update, backend
        self._update: Program | None = None
        self.gradients: dict[Param, Tensor] = {}
        self._earlier_batches, self._share = Tensor.new(()), Tensor.new(())

    def inputs(self, batch: int, batches: int) -> dict[Tensor, float]:
        return {self._earlier_batches: batch, self._share: 1 / batches}

    def record(self, plan: Plan, gradients: Mapping[Param, Tensor]) -> None:
        """A step's first batch starts afresh, so nothing here has to survive a checkpoint or a failed step."""
        for param, gradient in gradients.items():
            total = self.gradients.setdefault(param, Tensor.new(gradient.shape).persistent())
            plan.origin = Origin(param.layer.name, "update")
            plan.assign(total, where(self._earlier_batches > 0, total, 0) + self._share * gradient)

    def compile(self) -> Program:
        """The update is a program of its own, which serves batches of any shape."""
        if self._update is None:
            self._record_update(plan := Plan(), self.gradients)
            self._update = self._backend.compile(plan)
        return self._update


def run_update(update: Program, inputs: Mapping[Tensor, float | np.ndarray]) -> None:
    """Inputs that it has no use for, as when all is frozen, are left out."""
    for tensor, values in inputs.items():
        if tensor.buffer in update.inputs:
            with np.errstate(over="ignore"):  # a rate beyond float32's range becomes infinite
                update.write(tensor, np.asarray(values))
    update.run()


def split_feed(feed: Mapping[str, np.ndarray], wanted: int) -> list[Mapping[str, np.ndarray]]:
    """A fed batch is the whole step's. It is cut into equal parts: `wanted` of them, or else a divisor of that."""
    count = math.gcd(wanted, *(len(array) if array.ndim else 1 for array in feed.values()))
    if count == 1:
        return [feed]
    parts = {name: np.split(array, count) for name, array in feed.items()}
    return [{name: each[i] for name, each in parts.items()} for i in range(count)]
