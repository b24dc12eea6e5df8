"""A map in NumPy: each axis is a range along a dimension of its own, and broadcasting does the rest."""

import math
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from netconf.plan.expr import Expr, Kind
from netconf.plan.ops import Map
from netconf.plan.tensor import Buffer

_FUNCTIONS: dict[str, Any] = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "div": np.divide, "max": np.maximum, "min": np.minimum,
    "lt": np.less, "le": np.less_equal, "eq": np.equal, "and": np.logical_and, "xor": np.bitwise_xor,
    "abs": np.abs, "sqrt": np.sqrt, "exp": np.exp, "log": np.log, "tanh": np.tanh, "where": np.where,
    "erf": np.vectorize(math.erf, otypes=[float]), "cast": np.asarray,
}  # fmt: skip


def run_map(op: Map, array: Callable[[Buffer], np.ndarray], float_type: type[np.floating]) -> None:
    types = {Kind.FLOAT: float_type, Kind.INDEX: np.int32, Kind.BITS: np.uint32, Kind.BOOL: np.bool_}
    dims = list(dict.fromkeys([*op.axes, *(node for node in op.nodes if node.op == "axis")]))

    def shape(axes: Iterable[Expr]) -> list[int]:
        return [axis.size if axis in axes else 1 for axis in dims]

    def reduce(combine: str, body: Expr, over: Iterable[Expr]) -> np.ndarray:
        spread = np.broadcast_to(values[body], shape(body.axes.union(over)))
        # NumPy adds row after row, which loses too much in float32 for a judge.
        exact = np.float64 if body.kind == Kind.FLOAT else None
        return _FUNCTIONS[combine].reduce(spread, tuple(map(dims.index, over)), exact, keepdims=True)

    def evaluate(node: Expr, args: list[np.ndarray]) -> Any:
        match node.op:
            case "constant":
                return node.value
            case "axis":
                return np.arange(node.size).reshape(shape([node]))
            case "linear":
                coefficients, offset = node.value
                return sum((arg * coefficient for arg, coefficient in zip(args, coefficients)), offset)
            case "floordiv":
                return args[0] // node.value
            case "shift":
                return args[0] >> node.value
            case "load":
                return array(node.value)[np.where(args[1], args[0], 0) if args[1:] else args[0]]
            case "reduce":
                return reduce(node.value, node.args[0], node.args[1:])
        return _FUNCTIONS[node.op](*args)

    values: dict[Expr, np.ndarray] = {}
    for node in op.nodes:
        values[node] = np.asarray(evaluate(node, [values[arg] for arg in node.args])).astype(types[node.kind])
    for store in op.stores:
        missing = [axis for axis in op.axes if axis not in store.target.axes]
        value = reduce("add", store.value, missing) if store.summed else values[store.value]
        address, value = np.broadcast_arrays(values[store.address], value)
        array(store.buffer)[address] = value
