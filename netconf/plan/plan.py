"""The plan: the list of operations that layers and updaters record, with the book-keeping of gradients."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

from netconf.plan.expr import Expr, Kind, Operand, Term, in_order, unify
from netconf.plan.ops import Map, MatMul, Op, Origin
from netconf.plan.tensor import Buffer, Tensor, channels_last


def scratch(axes: Iterable[Expr], kind: Kind) -> Expr:
    """A load from a new buffer that spans `axes`, with the channel axis fastest as in any tensor."""
    ordered = sorted(in_order(axes), key=lambda axis: axis.value[1] == 1)
    dtype = {Kind.INDEX: "int32", Kind.BITS: "uint32"}.get(kind, "float32")
    return Tensor.row_major([axis.size for axis in ordered], dtype)[tuple(ordered)]


class Plan:
    """Operations in the order recorded. Recording computes nothing and allocates nothing."""

    def __init__(self, *, updates_state: bool = True) -> None:
        self.ops: list[Op] = []
        self.results: set[Buffer] = set()
        self.origin = Origin()
        self.updates_state = updates_state  # false when a forward pass is repeated for its gradients
        self._gradients: dict[Buffer, Buffer] = {}
        self._piecemeal: set[Buffer] = set()  # gradients that belong to one buffer alone, so may change in place

    def add(self, op: Op) -> None:
        self.ops.append(replace(op, origin=self.origin))

    def keep(self, tensor: Tensor) -> Tensor:
        """Marks a tensor as wanted after the run. What leads to nothing wanted or persistent is pruned."""
        self.results.add(tensor.buffer)
        return tensor

    def assign(self, target: Operand, value: Term) -> None:
        self.add(Map.assigning((target, value)))

    def assign_together(self, *pairs: tuple[Operand, Term]) -> None:
        """Every value is computed before any target changes."""
        self.add(Map.assigning(*pairs))

    def store(self, value: Term) -> Expr:
        """Computes `value` once, for later formulas to read."""
        (expr,) = unify(value)
        target = scratch(expr.axes, expr.kind)
        self.assign(target, expr)
        return target

    def sum(self, value: Term, over: Sequence[Expr]) -> Expr:
        """Stores a long sum, which the back end spreads over its threads."""
        (expr,) = unify(value)
        target = scratch(expr.axes - set(over), Kind.FLOAT)
        self.add(Map.summing(target, expr, tuple(over)))
        return target

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        out = Tensor.new((a.shape[0], b.shape[1]))
        self.add(MatMul(out, a, b))
        return out

    def stored(self, tensor: Tensor, order: Sequence[int]) -> Tensor:
        """`tensor`, copied unless it is gapless with its axes in this order."""
        if tensor.is_stored(order):
            return tensor
        copy = Tensor.new(tensor.shape, tensor.buffer.dtype, order)
        self.assign(copy, tensor)
        return copy

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        """NumPy's reshape. The result is gapless and channels-last, and a copy only where that needs one."""
        if tensor.shape != tuple(shape):
            tensor = self.stored(tensor, range(tensor.rank)).recast(shape, range(len(shape)))
        return self.stored(tensor, channels_last(len(shape)))

    def has_gradient(self, tensor: Tensor) -> bool:
        return tensor.buffer in self._gradients

    def gradient(self, tensor: Tensor) -> Tensor:
        """The sum of what has been added to the gradient of `tensor`, laid out like it."""
        if not self.has_gradient(tensor):
            self._set_gradient(tensor.buffer, 0)
        return replace(tensor, buffer=self._gradients[tensor.buffer])

    def add_gradient(self, tensor: Tensor, value: Term) -> None:
        """Adds `value`, a formula over the axes of `tensor`, to its gradient."""
        buffer, first = tensor.buffer, not self.has_gradient(tensor)
        if tensor.size < buffer.size:
            if self._gradients.get(buffer) not in self._piecemeal:
                self._set_gradient(buffer, 0 if first else Tensor(self._gradients[buffer], (buffer.size,), (1,)))
            self.assign(self.gradient(tensor), self.gradient(tensor) + value)
        elif first and isinstance(value, Tensor) and _same_layout(value, tensor):
            self._gradients[buffer] = value.buffer
            self._piecemeal.discard(value.buffer)
        else:
            total = tensor.twin()
            self.assign(total, value if first else self.gradient(tensor) + value)
            self._gradients[buffer] = total.buffer

    def _set_gradient(self, buffer: Buffer, value: Term) -> None:
        whole = Tensor.new((buffer.size,))
        self.assign(whole, value)
        self._gradients[buffer] = whole.buffer
        self._piecemeal.add(whole.buffer)


def _same_layout(a: Tensor, b: Tensor) -> bool:
    return a.buffer.size == b.buffer.size and a.shape == b.shape and a.address(a.axes) is b.address(b.axes)
