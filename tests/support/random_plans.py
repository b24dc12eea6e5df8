"""Random formulas, since the layers use only some of what a map can say."""

from netconf.plan.expr import Kind, cast
from netconf.plan.functions import max_over, maximum, min_over, sum_over, where, window_axes
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from tests.support.draws import pick


class RandomPlan(Plan):
    """Its values are small whole numbers, so every back end must give exactly the same."""

    def __init__(self, rng):
        super().__init__()
        self.rng, self.feed, self.outputs = rng, {}, []
        rank = pick(rng, 1, 2, 2, 3, 4)
        shape = [pick(rng, *(1, 2, 3, 5, 8, 16, 19, 70, 300)[: 11 - rank - (rank > 2)]) for _ in range(rank)]
        for _ in range(3):
            y = self.tensor(shape)
            value = self.formula(y.axes, depth=2) + pick(
                rng, 0, *(each for each in self.outputs if each.shape == y.shape)
            )
            if rng.random() < 0.3:
                value = self.sum(value, over := self.some(y.axes))
                y = self.tensor([1 if axis in over else axis.size for axis in y.axes])
            self.assign(y, value)
            self.outputs.append(y)
        self.outputs = [self.keep(y) for y in self.outputs[pick(rng, 0, 2) :]]

    def some(self, items):
        return [item for item in items if self.rng.random() < 0.7]

    def tensor(self, shape, dtype="float32"):
        return Tensor.new(shape, dtype, self.rng.permutation(len(shape)).tolist())

    def source(self, shape, dtype="float32"):
        tensor = self.tensor(shape, dtype)
        self.feed[tensor] = self.rng.integers(0 if dtype == "uint8" else -2, 3, shape)
        return tensor

    def index(self, axis, axes):
        """An index that may fall outside an axis of the same size."""
        looked_up = cast(self.source([axis.size], pick(self.rng, "int32", "uint8", "float32"))[axis], Kind.INDEX)
        other = pick(self.rng, *axes)
        return pick(self.rng, axis, axis, axis - 1, 2 * axis, axis // 2, axis.size - 1 - axis, axis + other, looked_up)

    def formula(self, axes, depth):
        used = self.some(axes)[-3:]
        match pick(self.rng, "load", "gather", *["combine", "choose", "reduce"] * bool(depth)):
            case "load":
                return self.source([axis.size for axis in used])[tuple(used)]
            case "gather":
                return self.source([axis.size for axis in used]).get([self.index(axis, axes) for axis in used], -1)
            case "combine":
                a, b = (self.formula(axes, depth - 1) for _ in range(2))
                return pick(self.rng, a + b, a * b, maximum(a, b))
            case "choose":
                condition = pick(self.rng, self.formula(axes, 0) > 0, pick(self.rng, *axes) < 2)
                return where(condition, self.formula(axes, depth - 1), 1.0)
        window = window_axes([1] * depth + [pick(self.rng, 1, 3, 9, *[70] * (len(axes) < 3))])[-1]
        return pick(self.rng, sum_over, max_over, min_over)([window], self.formula([*axes, window], depth - 1))

    def results_on(self, backend):
        program = backend.compile(self)
        for tensor, values in self.feed.items():
            if tensor.buffer in program.inputs:
                program.write(tensor, values)
        program.run()
        return [program.read(y) for y in self.outputs]
