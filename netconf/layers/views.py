"""Seeing a tensor in another shape, and taking a gradient back from there."""

from netconf.plan.expr import Term
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


def resized(shape: Shape, dim: int, size: int) -> Shape:
    return (*shape[:dim], size, *shape[dim + 1 :])


def unflattened(tensor: Tensor, dim: int, shape: Shape) -> Tensor:
    """A view in which axis `dim` is the axes of `shape`, in row-major order."""
    for offset, size in enumerate(shape[:-1]):
        tensor = tensor.split(dim + offset, size)
    return tensor


def add_reshaped_gradient(plan: Plan, tensor: Tensor, shape: Shape, value: Term) -> None:
    """For a tensor that was read as `plan.reshape(tensor, shape)`: `value` is a formula over the axes of `shape`."""
    if shape != tensor.shape:
        plan.assign(gradient := Tensor.new(shape), value)
        value = plan.reshape(gradient, tensor.shape)
    plan.add_gradient(tensor, value)
