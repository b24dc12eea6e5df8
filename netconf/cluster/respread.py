"""The slices and joins between layers that are spread over a team in different ways.

Where all workers have the whole of a blob, its gradient is the sum of theirs. So a slice's gradient needs no transfer.
"""

from netconf.layers.blob import Blob
from netconf.layers.layer import Inserted, Layer
from netconf.plan.collectives import transfer
from netconf.plan.plan import Plan
from netconf.plan.team import Portion
from netconf.plan.tensor import Shape, Tensor


def _slots(portion: Portion, whole: Shape) -> tuple[Tensor, list[Tensor]]:
    """A buffer with room for the longest part for each worker, and where each one's part lies in it."""
    longest = max(portion.lengths)
    batch, *sample = portion.part_shape(whole, longest)
    everyone = Tensor.new((portion.team.size * batch, *sample))
    slots = everyone.pieces(0, portion.team.size)
    return everyone, [portion.stretch(slot, longest, 0, length) for slot, length in zip(slots, portion.lengths)]


def _own_slot(portion: Portion, whole: Shape) -> tuple[Tensor, Tensor]:
    padded = Tensor.new(portion.part_shape(whole, longest := max(portion.lengths)))
    return padded, portion.stretch(padded, longest, 0, portion.length)


def _moved(view: Tensor, to: Tensor) -> Tensor:
    return Tensor(to.buffer, view.shape, view.strides, view.offset)


def join(plan: Plan, portion: Portion, part: Tensor, whole: Tensor) -> None:
    """Fills `whole` with every worker's `part`."""
    padded, own = _own_slot(portion, whole.shape)
    plan.assign(own, portion.aligned(part))
    received = transfer(plan, portion.team, "all_gather", padded)
    for rank, slot in enumerate(_slots(portion, whole.shape)[1]):
        plan.assign(portion.within(whole, rank), _moved(slot, received))


def _part_of_sum(plan: Plan, portion: Portion, whole: Tensor) -> Tensor:
    everyone, slots = _slots(portion, whole.shape)
    for rank, slot in enumerate(slots):
        plan.assign(slot, portion.within(whole, rank))
    return _moved(_own_slot(portion, whole.shape)[1], transfer(plan, portion.team, "reduce_scatter", everyone))


class Respread(Inserted):
    """Passes on a blob and the labels that it carries. Labels have no features, so are split only by samples."""

    def __init__(self, reader: Layer, name: str, portion: Portion) -> None:
        super().__init__(reader, name)
        self._portion = portion

    def _shape(self, shape: Shape) -> Shape:
        raise NotImplementedError

    def _forward(self, plan: Plan, x: Tensor, y: Tensor) -> None:
        raise NotImplementedError

    def setup(self) -> None:
        source = self.sources[0]
        output = self.add_output(self._shape(source.shape))
        output.original, output.producer, output.id_count = source, source.producer, source.id_count
        if labels := source.labels:
            output.labels = Blob(labels.name, Tensor.new(self._shape(labels.shape)), original=labels)

    def compute_feature(self, plan: Plan) -> None:
        source, output = self.sources[0], self.outputs[0]
        self._forward(plan, self.x, self.y)
        if source.labels and output.labels:
            self._forward(plan, source.labels.tensor, output.labels.tensor)


class Join(Respread):
    def _shape(self, shape: Shape) -> Shape:
        return self._portion.whole_shape(shape)

    def _forward(self, plan: Plan, x: Tensor, y: Tensor) -> None:
        join(plan, self._portion, x, y)

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self._portion.aligned(self.x), _part_of_sum(plan, self._portion, plan.gradient(self.y)))


class Cut(Respread):
    def _shape(self, shape: Shape) -> Shape:
        return self._portion.part_shape(shape)

    def _own(self, whole: Tensor) -> Tensor:
        return self._portion.within(whole, self._portion.team.rank)

    def _forward(self, plan: Plan, x: Tensor, y: Tensor) -> None:
        plan.assign(self._portion.aligned(y), self._own(x))

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self._own(self.x), self._portion.aligned(plan.gradient(self.y)))
