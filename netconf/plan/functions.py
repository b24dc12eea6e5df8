"""The functions that formulas are written with. Every back end implements the few primitives among them."""

import math
from collections.abc import Iterable, Sequence

from netconf.plan.expr import (
    TRUE,
    Expr,
    Kind,
    Term,
    axis,
    binary,
    cast,
    linear,
    linear_form,
    substitution,
    unify,
    walk,
)

_WINDOW_POSITION = 100  # past any tensor's own axes


def where(condition: Expr, chosen: Term, otherwise: Term) -> Expr:
    a, b = unify(chosen, otherwise)
    return a if condition is TRUE else Expr.make("where", a.kind, (condition, a, b))


def equal(a: Term, b: Term) -> Expr:
    return binary("eq", a, b)


def maximum(a: Term, b: Term) -> Expr:
    """The larger; NaN if `a` is."""
    return binary("max", a, b)


def minimum(a: Term, b: Term) -> Expr:
    """The smaller; NaN if `a` is."""
    return binary("min", a, b)


def _primitive(op: str, x: Term) -> Expr:
    return Expr.make(op, Kind.FLOAT, (cast(x, Kind.FLOAT),))


def absolute(x: Term) -> Expr:
    return _primitive("abs", x)


def sqrt(x: Term) -> Expr:
    return _primitive("sqrt", x)


def exp(x: Term) -> Expr:
    return _primitive("exp", x)


def log(x: Term) -> Expr:
    return _primitive("log", x)


def tanh(x: Term) -> Expr:
    return _primitive("tanh", x)


def erf(x: Term) -> Expr:
    return _primitive("erf", x)


def sigmoid(x: Term) -> Expr:
    return 1 / (1 + exp(-x))


def power(x: Term, exponent: float) -> Expr:
    """For `x` that is not negative. Roots are quicker and more exact than the general way."""
    base = cast(x, Kind.FLOAT)
    if exponent <= 0:
        return 1 / power(base, -exponent) if exponent else cast(1, Kind.FLOAT)
    special = {0.5: sqrt(base), 0.75: sqrt(base) * sqrt(sqrt(base)), 1: base, 2: base * base}
    return special.get(exponent, exp(exponent * log(base)))


def window_axes(sizes: Sequence[int]) -> tuple[Expr, ...]:
    """Axes of their own, for a reduction to run over."""
    return tuple(axis(_WINDOW_POSITION + i, size) for i, size in enumerate(sizes))


def reduce_over(combine: str, axes: Iterable[Expr], term: Term) -> Expr:
    """`combine` is "add", "max" or "min"."""
    (body,) = unify(term)
    # Renaming the bound axes keeps them apart from the same axes outside.
    depth = 1 + max((node.value[0] for node in walk([body]) if node.op == "axis"), default=0)
    renamed = {a: axis(a.value[1], a.size, depth) if a.size > 1 else linear([]) for a in axes}
    body, bound = substitution(renamed)(body), [a for a in renamed.values() if a.op == "axis"]
    return Expr.make("reduce", body.kind, (body, *bound), combine) if bound else body


def sum_over(axes: Iterable[Expr], term: Term) -> Expr:
    return reduce_over("add", axes, term)


def max_over(axes: Iterable[Expr], term: Term) -> Expr:
    """The largest; NaN if any is."""
    return reduce_over("max", axes, term)


def min_over(axes: Iterable[Expr], term: Term) -> Expr:
    """The smallest; NaN if any is."""
    return reduce_over("min", axes, term)


def neutral(reduction: Expr) -> float:
    """The value that a reduction starts from."""
    largest = math.inf if reduction.kind == Kind.FLOAT else 2**31 - 1
    return {"add": 0, "max": -largest, "min": largest}[reduction.value]


def flat_index(indices: Iterable[Term], shape: Iterable[int]) -> Expr:
    """The position of `indices` in row-major order."""
    position = linear([])
    for index, size in zip(indices, shape):
        position = position * size + index
    return position


def _bounds(index: Expr) -> tuple[float, float]:
    if index.op == "axis":
        return 0, index.size - 1
    if index.op == "floordiv":
        low, high = _bounds(index.args[0])
        return (low // index.value, high // index.value) if math.isfinite(high - low) else (low, high)
    if index.op not in ("linear", "constant"):
        return -math.inf, math.inf
    atoms, offset = linear_form(index)
    ends = [[coefficient * end for end in _bounds(atom)] for atom, coefficient in atoms.items()]
    return offset + sum(map(min, ends)), offset + sum(map(max, ends))


def inside(indices: Iterable[Term], shape: Iterable[int]) -> Expr:
    """Whether `indices` lie within `shape`, leaving out the comparisons that always hold."""
    condition = TRUE
    for term, size in zip(indices, shape):
        index = cast(term, Kind.INDEX)
        low, high = _bounds(index)
        if low < 0:
            condition &= index >= 0
        if high >= size:
            condition &= index < size
    return condition


def clamped(index: Expr, size: int) -> Expr:
    """The nearest index from 0 up to `size`, leaving out the comparisons that always hold."""
    low, high = _bounds(index)
    index = maximum(index, 0) if low < 0 else index
    return minimum(index, size - 1) if high >= size else index
