"""The layers that unrolling puts between a job's own. A blob's time steps are stacked along its batch axis."""

from collections.abc import Callable, Sequence

from netconf.layers.blob import Blob
from netconf.layers.joins import Joining
from netconf.layers.layer import Inserted, Layer
from netconf.plan.functions import sum_over
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class Retime(Inserted):
    """Its step t is the source's step `start + t * stride`, or zeros if there is none. `stride` is 0 or 1."""

    def __init__(self, reader: Layer, name: str, source_steps: int, steps: int, start: int, stride: int) -> None:
        super().__init__(reader, name)
        self.source_steps, self.steps, self.start, self.stride = source_steps, steps, start, stride

    def _retimed_shape(self, shape: Shape) -> Shape:
        return shape[0] // self.source_steps * self.steps, *shape[1:]

    def setup(self) -> None:
        source = self.sources[0]
        if not self.x.rank or self.x.shape[0] % self.source_steps:
            raise self.source_error(f"the same number of rows for each of {self.source_steps} time steps")
        output = self.add_output(self._retimed_shape(self.x.shape))
        output.original, output.id_count = source, source.id_count
        if labels := source.labels:
            output.labels = Blob(labels.name, Tensor.new(self._retimed_shape(labels.shape)), original=labels)

    def compute_feature(self, plan: Plan) -> None:
        source, output = self.sources[0], self.outputs[0]
        for old, new in [(source, output), (source.labels, output.labels)]:
            if old and new:
                t, *rest = (steps := new.tensor.split(0, self.steps)).axes
                plan.assign(steps, old.tensor.split(0, self.source_steps).get([self.start + t * self.stride, *rest]))

    def compute_gradient(self, plan: Plan) -> None:
        x, dy = self.x.split(0, self.source_steps), plan.gradient(self.y).split(0, self.steps)
        if self.stride == 0:
            plan.add_gradient(x.narrow(0, self.start, 1), sum_over(dy.axes[:1], dy))
            return
        first, end = max(self.start, 0), min(self.start + self.steps, self.source_steps)
        if first < end:
            plan.add_gradient(x.narrow(0, first, end - first), dy.narrow(0, first - self.start, end - first))


class Stack(Inserted, Joining):
    """Joins the outputs of a layer's copies, one for each time step."""

    def setup(self) -> None:
        for i, source in enumerate(self.sources):
            if source.shape != self.x.shape or not self.x.rank:
                raise self.source_error(f"the same shape, {self.x.shape}, with a batch axis, at each time step", i)
        self.add_output((len(self.sources) * self.x.shape[0], *self.x.shape[1:]))


class Zeros(Inserted):
    """What a loop reads before its first step. Its sources are what enters the loop, from which its shape follows."""

    def __init__(self, reader: Layer, name: str, infer_shape: Callable[[Sequence[Blob]], Shape]) -> None:
        super().__init__(reader, name)
        self._infer_shape = infer_shape

    def setup(self) -> None:
        self.add_output(self._infer_shape(self.sources))

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, 0)
