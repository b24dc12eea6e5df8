"""Maps as CUDA C. A thread takes one point, and threads never talk, so the same text also runs on a host."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from netconf.plan.expr import PART, Expr, Kind, points, walk
from netconf.plan.functions import neutral
from netconf.plan.ops import Map, Store
from netconf.plan.tensor import Buffer

BLOCK = 256  # threads

PRELUDE = """\
__device__ inline float widen(unsigned short x) { return __uint_as_float((unsigned) x << 16); }
__device__ inline unsigned short narrow(float x) {
  unsigned bits = __float_as_uint(x);
  return x == x ? (bits + 0x7fffu + (bits >> 16 & 1u)) >> 16 : 0x7fc0u;
}
"""

_TYPES = {Kind.FLOAT: "float", Kind.INDEX: "int", Kind.BITS: "unsigned", Kind.BOOL: "bool"}
_ELEMENTS = {
    "float32": "float", "int32": "int", "uint32": "unsigned", "uint8": "unsigned char", "bfloat16": "unsigned short",
}  # fmt: skip
_FORMS = {
    "add": "{0} + {1}", "sub": "{0} - {1}", "mul": "{0} * {1}", "div": "{0} / {1}",
    "max": "{0} < {1} ? {1} : {0}", "min": "{1} < {0} ? {1} : {0}",
    "lt": "{0} < {1}", "le": "{0} <= {1}", "eq": "{0} == {1}", "and": "{0} && {1}", "xor": "{0} ^ {1}",
    "abs": "fabsf({0})", "sqrt": "sqrtf({0})", "exp": "expf({0})", "log": "logf({0})", "tanh": "tanhf({0})",
    "erf": "erff({0})", "where": "{0} ? {1} : {2}", "cast": "{0}",
    "floordiv": "{0} / {value}", "shift": "{0} >> {value}",
}  # fmt: skip


class Kernel(NamedTuple):
    text: str  # from the parameter list on
    buffers: list[Buffer]
    blocks: int


def write_kernel(maps: Sequence[Map]) -> Kernel:
    """One kernel for maps that do not depend on each other. Each has its own range of blocks."""
    writer, first = _Writer(), 0
    for op in maps:
        last = first + -(-_threads(op) // BLOCK)
        writer.add(
            f"if (blockIdx.x < {last}u) {{", f"unsigned point = (blockIdx.x - {first}u) * {BLOCK}u + threadIdx.x;"
        )
        writer.add(f"if (point >= {_threads(op)}u) return;")
        writer.write_map(op)
        writer.add("return;", "}")
        first = last
    written = frozenset().union(*(op.writes for op in maps))
    parameters = ", ".join(
        f"{'const ' * (buffer not in written)}{_ELEMENTS[buffer.dtype]}* __restrict__ {name}"
        for buffer, name in writer.pointers.items()
    )
    return Kernel(f"({parameters}) {{\n{''.join(writer.lines)}}}\n", list(writer.pointers), first)


def write_module(texts: Iterable[str]) -> tuple[str, dict[str, str]]:
    """The source that holds these kernels, and the name that each has there."""
    names = {text: f"map{i}" for i, text in enumerate(dict.fromkeys(texts))}
    return PRELUDE + "".join(f'extern "C" __global__ void {name}{text}' for text, name in names.items()), names


def _threads(op: Map) -> int:
    """A map with sums has a thread for each partial sum."""
    return next((store.buffer.size for store in op.stores if store.summed), points(op.axes))


def _literal(value: float, kind: Kind) -> str:
    if kind != Kind.FLOAT:
        return f"{value % 2**32}u" if kind == Kind.BITS else f"({int(value)})"
    with np.errstate(over="ignore"):
        single = np.float32(value)
    return f"({single:.8e}f)" if math.isfinite(single) else f"__uint_as_float({single.view(np.uint32)}u)"


class _Writer:
    def __init__(self) -> None:
        self.lines: list[str] = []
        self.pointers: dict[Buffer, str] = {}
        self._depth = 1

    def add(self, *lines: str) -> None:
        for line in lines:
            self._depth -= line == "}"
            self.lines.append(f"{'  ' * self._depth}{line}\n")
            self._depth += line.endswith("{")

    def declare(self, kind: Kind, value: str) -> str:
        name = f"v{len(self.lines)}"
        self.add(f"{_TYPES[kind]} {name} = {value};")
        return name

    def element(self, buffer: Buffer, address: str) -> str:
        return f"{self.pointers.setdefault(buffer, f'p{len(self.pointers)}')}[{address}]"

    def split(self, number: str, axes: Sequence[Expr]) -> dict[Expr, str]:
        """The indices along `axes` of the point with this number."""
        steps = {axis: points(axes[i + 1 :]) for i, axis in enumerate(axes)}
        return {axis: self.declare(Kind.INDEX, f"{number} / {step}u % {axis.size}u") for axis, step in steps.items()}

    def write_map(self, op: Map) -> None:
        sums = [store for store in op.stores if store.summed]
        if not sums:
            names = self.compute(op.nodes, self.split("point", op.axes))
            for store in op.stores:
                self.store(store, names[store.address], names[store.value])
            return
        # Neighbouring threads take neighbouring rows, and stride through the rest.
        kept = [axis for axis in op.axes if axis in sums[0].target.axes]
        across, parts = [axis for axis in op.axes if axis not in kept], _threads(op) // points(kept)
        outer = self.split("point", kept) | {PART: self.declare(Kind.INDEX, f"point / {points(kept)}u")}
        outer = self.compute(op.nodes, outer)
        totals = {store: self.declare(Kind.FLOAT, "0.0f") for store in sums}
        self.add(f"for (unsigned row = {outer[PART]}; row < {points(across)}u; row += {parts}u) {{")
        names = self.compute(op.nodes, outer | self.split("row", across))
        for store in op.stores:
            if store.summed:
                self.add(f"{totals[store]} += {names[store.value]};")
            else:
                self.store(store, names[store.address], names[store.value])
        self.add("}")
        for store, total in totals.items():
            self.store(store, outer[store.address], total)

    def store(self, store: Store, address: str, value: str) -> None:
        stored = f"narrow({value})" if store.buffer.dtype == "bfloat16" else value
        self.add(f"{self.element(store.buffer, address)} = {stored};")

    def compute(self, nodes: Iterable[Expr], names: dict[Expr, str]) -> dict[Expr, str]:
        """Names each node whose axes are all known here."""
        for node in nodes:
            if node in names or not all(axis in names for axis in node.axes):
                continue
            if node.op == "constant":
                names[node] = _literal(node.value, node.kind)
            elif node.op == "reduce":
                names[node] = self.reduce(node, names)
            else:
                names[node] = self.declare(node.kind, self.formula(node, [names[arg] for arg in node.args]))
        return names

    def formula(self, node: Expr, args: Sequence[str]) -> str:
        if node.op == "linear":
            coefficients, offset = node.value
            return " + ".join([*(f"{arg} * {c}" for arg, c in zip(args, coefficients)), str(offset)])
        if node.op == "load":
            value = self.element(node.value, args[0])
            value = f"widen({value})" if node.value.dtype == "bfloat16" else value
            return f"{args[1]} ? {value} : 0" if args[1:] else value
        return _FORMS[node.op].format(*args, value=node.value)

    def reduce(self, node: Expr, outer: dict[Expr, str]) -> str:
        body, *axes = node.args
        total, names = self.declare(node.kind, _literal(neutral(node), node.kind)), dict(outer)
        for axis in axes:
            i = names[axis] = f"i{len(self.lines)}"
            self.add(f"for (int {i} = 0; {i} < {axis.size}; {i}++) {{")
        value = self.compute(walk([body]), names)[body]
        combined = _FORMS[node.value].format(value, total)
        if node.value != "add" and node.kind == Kind.FLOAT:  # a NaN stays, wherever it came
            combined = f"{total} == {total} ? ({combined}) : {total}"
        self.add(f"{total} = {combined};", *["}"] * len(axes))
        return total
