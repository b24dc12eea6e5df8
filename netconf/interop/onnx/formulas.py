"""Translates the formulas that a layer records, so that pointwise layers, a user's included, need no code here.

Every value of one trace has the same rank, with length 1 along the axes that it does not vary with.
"""

import itertools
import math
import operator
from collections.abc import Callable, Sequence

import numpy as np

from netconf.interop.inference import Inexpressible
from netconf.interop.onnx.batch import Sizes, is_free, usual
from netconf.interop.onnx.builder import Builder
from netconf.layers.layer import Layer
from netconf.layers.param import Param
from netconf.plan.expr import Expr, Kind, Term, cast, walk
from netconf.plan.functions import maximum, minimum, sigmoid, where
from netconf.plan.ops import HostCall, Map, Op
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

_OPERATORS = {
    "add": "Add", "sub": "Sub", "mul": "Mul", "div": "Div", "max": "Max", "min": "Min", "where": "Where",
    "lt": "Less", "le": "LessOrEqual", "eq": "Equal", "and": "And",
    "abs": "Abs", "sqrt": "Sqrt", "exp": "Exp", "log": "Log", "tanh": "Tanh", "erf": "Erf",
}  # fmt: skip
_TYPES = {Kind.FLOAT: np.float32, Kind.INDEX: np.int64, Kind.BOOL: np.bool_}
_NOT_POINTWISE = "a formula that reads other places than the one it writes, or depends on that place"


class Trace(Plan):
    """A plan that turns each map into ONNX nodes as it is recorded."""

    def __init__(self, onnx: Builder, rank: int) -> None:
        super().__init__(updates_state=False)
        self._onnx, self._rank = onnx, rank
        self._given: dict[Expr, tuple[str | Param, Sizes]] = {}
        self._done: dict[Expr, str] = {}

    def bind(self, tensor: Tensor, value: str | Param, shape: Sizes) -> Tensor:
        self._given[tensor.as_expr()] = value, shape
        return tensor

    def tensor(self, value: str, shape: Sizes) -> Tensor:
        """Stands for `value` in formulas."""
        return self.bind(Tensor.new([usual(size) for size in shape]), value, shape)

    def reshape(self, tensor: Tensor, shape: Sequence[int]) -> Tensor:
        if tensor.shape == tuple(shape):
            return tensor
        if tensor.as_expr() not in self._given:
            raise Inexpressible(_NOT_POINTWISE)
        value, old = self._given[tensor.as_expr()]
        new = _with_free_size(shape, old)
        return self.bind(Tensor.new(shape), value if isinstance(value, Param) else self._onnx.reshape(value, new), new)

    def add(self, op: Op) -> None:
        if not isinstance(op, Map):
            raise Inexpressible("Python code" if isinstance(op, HostCall) else "a product inside a layer of your own")
        values = [self._spread(store.value, op.axes) for store in op.stores]
        for store, value in zip(op.stores, values):
            if store.summed:
                summed = [axis.value[1] for axis in op.axes if axis not in store.target.axes]
                value = self._onnx.add("ReduceSum", value, summed)
            if store.target in self._done:  # formulas that read it have gone stale
                self._done = {node: known for node, known in self._done.items() if node.op == "load"}
            self._done[store.target] = value

    def _spread(self, node: Expr, axes: Sequence[Expr]) -> str:
        """The value, at full length along `axes`."""
        if node.axes.issuperset(axes) and (axes or not self._rank or node.op != "constant"):
            return self.value(node)
        free = {
            (i, usual(size)): size for _, shape in self._given.values() for i, size in enumerate(shape) if is_free(size)
        }
        lengths = {axis.value[1]: free.get(axis.value[1:], axis.size) for axis in axes}
        return self._onnx.add(
            "Expand", self.value(node), self._onnx.sizes([lengths.get(i, 1) for i in range(self._rank)])
        )

    def value(self, term: Term) -> str:
        node = term if isinstance(term, Expr) else cast(term, Kind.FLOAT)
        if node not in self._done:
            self._done[node] = self._activation(node) or self._primitive(node)
        return self._done[node]

    def _activation(self, node: Expr) -> str | None:
        """Runtimes fuse these into the layer before. Equal formulas are one object, which makes them easy to find."""
        if node.kind != Kind.FLOAT or node.op not in ("max", "min", "where", "div"):
            return None
        add, first, last = self._onnx.add, node.args[0], node.args[-1]
        if node is maximum(first, 0):
            return add("Relu", self.value(first))
        if first.op == "max" and first.args[1].op == last.op == "constant" and node is minimum(first, last):
            return add("Clip", *map(self.value, (*first.args, last)))
        if node.op == "where" and last.op == "mul":
            x = node.args[1]
            slope = last.args[last.args[0] is x]
            if node is where(x > 0, x, slope * x) and slope.axes <= x.axes:
                if slope.op == "constant":
                    return add("LeakyRelu", self.value(x), alpha=slope.value)
                return add("PRelu", self.value(x), self.value(slope))
        if node.op == "div" and (inner := [x for x in walk([last]) if x.kind == Kind.FLOAT and node is sigmoid(x)]):
            return add("Sigmoid", self.value(inner[0]))
        return None

    def _primitive(self, node: Expr) -> str:
        onnx = self._onnx
        if node.kind == Kind.BITS:
            raise Inexpressible("netconf's random draws")
        if node in self._given:
            value, shape = self._given[node]
            if isinstance(value, Param):
                return onnx.weight(value, (*map(usual, shape), *[1] * (self._rank - len(shape))))
            return onnx.add("Unsqueeze", value, range(len(shape), self._rank)) if len(shape) < self._rank else value
        if node.op == "constant":
            return onnx.constant(_TYPES[node.kind](node.value))
        if node.op == "cast":
            return onnx.cast(self.value(node.args[0]), _TYPES[node.kind])
        if node.op not in _OPERATORS:
            raise Inexpressible(_NOT_POINTWISE)
        return onnx.add(_OPERATORS[node.op], *map(self.value, node.args))


def _with_free_size(shape: Sequence[int], old: Sizes) -> Sizes:
    """`shape`, in which the axis that takes in a free axis of `old` is free too."""
    new: list = list(shape)
    for i in (i for i, size in enumerate(old) if is_free(size)):
        before = math.prod(map(usual, old[:i]))
        at = next(j for j, count in enumerate(itertools.accumulate(shape, operator.mul)) if count > before)
        new[at] = new[at] * old[i] // usual(old[i])
    return new


def apply_formula(onnx: Builder, formula: Callable[..., Term], *values: str) -> str:
    """A pointwise formula of values whose shapes broadcast."""
    trace = Trace(onnx, 0)
    return trace.value(formula(*(trace.tensor(value, ()) for value in values)))


def trace_layer(layer: Layer, onnx: Builder) -> list[str]:
    shapes = [*(blob.shape for blob in (*layer.sources, *layer.outputs)), *(param.layout for param in layer.params)]
    trace = Trace(onnx, rank := max(map(len, shapes)))
    for source in layer.sources:
        trace.bind(source.tensor, onnx.read(source), onnx.shape(source))
    for param in layer.params:
        trace.bind(param.tensor, param, param.tensor.shape)
    layer.compute_feature(trace)
    values = [(trace.value(blob.tensor), onnx.shape(blob)) for blob in layer.outputs]
    return [value if len(shape) == rank else onnx.reshape(value, shape) for value, shape in values]
