"""For layers that work along an axis of the job's choice."""

from netconf.layers.layer import Layer
from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


def chosen_axis(layer: Layer, field: str = "axis") -> int:
    """The axis of the first source that a setting names. A negative one counts from the end."""
    dim, shape = getattr(layer.conf, field), layer.x.shape
    if not -len(shape) <= dim < len(shape):
        raise layer.conf.error(f"expected an axis of the shape {shape}, found {dim}", field)
    return dim % len(shape)


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def add_reshaped_gradient(plan: Plan, tensor: Tensor, shape: Shape, value: Term) -> None:
    """For a tensor that was read as `plan.reshape(tensor, shape)`: `value` is a formula over the axes of `shape`."""
    if shape != tensor.shape:
        plan.assign(gradient := Tensor.new(shape), value)
        value = plan.reshape(gradient, tensor.shape)
    plan.add_gradient(tensor, value)
