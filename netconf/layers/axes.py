"""For layers that work along an axis of the job's choice."""

from collections.abc import Sequence

from netconf.layers.layer import Layer
from netconf.plan.expr import Expr, Term, points
from netconf.plan.plan import Plan


def chosen_axis(layer: Layer, field: str = "axis") -> int:
    """The axis of the first source that a setting names. A negative one counts from the end."""
    dim, shape = getattr(layer.conf, field), layer.x.shape
    if not -len(shape) <= dim < len(shape):
        raise layer.conf.error(f"expected an axis of the shape {shape}, found {dim}", field)
    return dim % len(shape)


def is_batch_axis(layer: Layer, dim: int) -> bool:
    """Unrolling asks before any shape is known. A negative axis that then turns out to be the first is refused."""
    return dim == 0 or (bool(layer.sources) and dim == -layer.x.rank)


def mean_over(plan: Plan, axes: Sequence[Expr], value: Term) -> Expr:
    return plan.sum(value, axes) * (1 / points(axes))


class AlongAxis(Layer):
    """Mixes samples if the axis that its settings name is the batch's."""

    axis_field = "axis"

    @property
    def mixes_samples(self) -> bool:
        return is_batch_axis(self, getattr(self.conf, self.axis_field))
