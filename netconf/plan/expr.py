"""Expressions: what a formula becomes when it is called on tensors.

Equal expressions are one object, so shared parts are computed once and comparing is cheap. Index arithmetic is kept
as a linear form, which lets passes and back ends read strides off an address.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Mapping
from enum import StrEnum
from typing import Any, NoReturn, TypeAlias

from netconf.locks import Lock


class Kind(StrEnum):
    FLOAT = "float"
    INDEX = "index"  # signed, within 32 bits
    BITS = "bits"  # unsigned 32 bits; arithmetic wraps
    BOOL = "bool"


class Operand:
    """Arithmetic for whatever can stand in a formula. Equality is `equal`, as `==` means identity."""

    __slots__ = ()

    def as_expr(self) -> Expr:
        raise NotImplementedError

    def __add__(self, other: Term) -> Expr:
        return binary("add", self, other)

    def __sub__(self, other: Term) -> Expr:
        return binary("sub", self, other)

    def __mul__(self, other: Term) -> Expr:
        return binary("mul", self, other)

    __radd__, __rmul__ = __add__, __mul__

    def __rsub__(self, other: Term) -> Expr:
        return binary("sub", other, self)

    def __neg__(self) -> Expr:
        return binary("mul", self, -1)

    def __truediv__(self, other: Term) -> Expr:
        return binary("div", cast(self, Kind.FLOAT), other)

    def __rtruediv__(self, other: Term) -> Expr:
        return binary("div", other, cast(self, Kind.FLOAT))

    def __floordiv__(self, divisor: int) -> Expr:
        """For indices that are not negative, where Python and the devices agree."""
        index = self.as_expr()
        if index.op == "constant":
            return constant(index.value // divisor, Kind.INDEX)
        if index.op == "axis" and index.size <= divisor:
            return ZERO
        return index if divisor == 1 else Expr.make("floordiv", Kind.INDEX, (index,), divisor)

    def __lt__(self, other: Term) -> Expr:
        return binary("lt", self, other)

    def __le__(self, other: Term) -> Expr:
        return binary("le", self, other)

    def __gt__(self, other: Term) -> Expr:
        return binary("lt", other, self)

    def __ge__(self, other: Term) -> Expr:
        return binary("le", other, self)

    def __and__(self, other: Term) -> Expr:
        return binary("and", self, other)

    def __xor__(self, other: Term) -> Expr:
        return binary("xor", self, other)

    def __rshift__(self, count: int) -> Expr:
        return Expr.make("shift", Kind.BITS, (self.as_expr(),), count)


Term: TypeAlias = Operand | float


class Expr(Operand):
    """One node. `value` is a constant's number, a load's buffer, an axis's (depth, position, size), and so on."""

    __slots__ = ("__weakref__", "_axes", "args", "kind", "op", "serial", "value")
    op: str
    kind: Kind
    args: tuple[Expr, ...]
    value: Any
    serial: int
    _axes: frozenset[Expr]

    @staticmethod
    def make(op: str, kind: Kind, args: tuple[Expr, ...] = (), value: Any = None) -> Expr:
        # By identity, which the node keeps valid: a key that held a buffer would keep its whole net alive.
        key = (op, kind, tuple(map(id, args)), id(value) if op == "load" else value)
        with _lock:
            if (node := _nodes.get(key)) is None:
                node = _nodes[key] = Expr()
                node.op, node.kind, node.args, node.value, node.serial = op, kind, args, value, next(_serials)
                axes: frozenset[Expr] = frozenset().union(*[arg.axes for arg in args])
                node._axes = axes.difference(args[1:]) if op == "reduce" else axes
            return node

    @property
    def axes(self) -> frozenset[Expr]:
        """The axes that the value varies along."""
        return frozenset((self,)) if self.op == "axis" else self._axes

    @property
    def size(self) -> int:
        """An axis's length."""
        return self.value[2]

    def as_expr(self) -> Expr:
        return self

    def __bool__(self) -> NoReturn:
        raise TypeError("a formula cannot branch on a value: use where()")


_nodes: weakref.WeakValueDictionary[tuple, Expr] = weakref.WeakValueDictionary()
_lock, _serials = Lock(), itertools.count()


def constant(number: float, kind: Kind) -> Expr:
    return Expr.make("constant", kind, (), {Kind.FLOAT: float, Kind.BOOL: bool}.get(kind, int)(number))


TRUE, ZERO = constant(True, Kind.BOOL), constant(0, Kind.INDEX)
PART = Expr.make("part", Kind.INDEX)  # in a back end that divides a sum: which part is being added up


def axis(position: int, size: int, depth: int = 0) -> Expr:
    """An index that runs from 0 to `size`. Axes that a reduction binds have a depth above 0."""
    return Expr.make("axis", Kind.INDEX, (), (depth, position, size))


def in_order(axes: Iterable[Expr]) -> tuple[Expr, ...]:
    return tuple(sorted(axes, key=lambda axis: axis.value))


def points(axes: Iterable[Expr]) -> int:
    return math.prod(axis.size for axis in axes)


def cast(term: Term, kind: Kind) -> Expr:
    if not isinstance(term, Operand):
        return constant(term, kind)
    expr = term.as_expr()
    if expr.op == "axis" and expr.size == 1:  # as in an address, so that a value and its target agree on their axes
        return constant(0, kind)
    if expr.kind == kind:
        return expr
    return constant(expr.value, kind) if expr.op == "constant" else Expr.make("cast", kind, (expr,))


def unify(*terms: Term) -> list[Expr]:
    """The terms as expressions of one kind: the widest among them."""
    kinds = {
        term.as_expr().kind if isinstance(term, Operand) else Kind.INDEX if isinstance(term, int) else Kind.FLOAT
        for term in terms
    }
    widest = next(kind for kind in (Kind.FLOAT, Kind.BITS, Kind.INDEX, Kind.BOOL) if kind in kinds)
    return [cast(term, widest) for term in terms]


def linear_form(index: Expr) -> tuple[dict[Expr, int], int]:
    """An index as ({atom: coefficient}, offset)."""
    if index.op == "linear":
        return dict(zip(index.args, index.value[0])), index.value[1]
    return ({}, index.value) if index.op == "constant" else ({index: 1}, 0)


def linear(terms: Iterable[tuple[Term, int]], offset: int = 0) -> Expr:
    """The sum of index * coefficient over `terms`, plus `offset`, in normal form."""
    total: dict[Expr, int] = {}
    for index, scale in terms:
        atoms, shift = linear_form(cast(index, Kind.INDEX))
        offset += shift * scale
        for atom, coefficient in atoms.items():
            total[atom] = total.get(atom, 0) + coefficient * scale
    used = [atom for atom, coefficient in total.items() if coefficient and not (atom.op == "axis" and atom.size == 1)]
    used.sort(key=lambda atom: (0, atom.value) if atom.op == "axis" else (1, atom.serial))
    coefficients = tuple(total[atom] for atom in used)
    if not used:
        return constant(offset, Kind.INDEX)
    if coefficients == (1,) and not offset:
        return used[0]
    return Expr.make("linear", Kind.INDEX, tuple(used), (coefficients, offset))


_NEUTRAL = {"add": 0, "sub": 0, "mul": 1, "div": 1, "and": True}


def binary(op: str, left: Term, right: Term) -> Expr:
    a, b = unify(left, right)
    if op in ("add", "mul", "and") and a.op == "constant":
        a, b = b, a
    if a.kind == Kind.INDEX and op in ("add", "sub"):
        return linear([(a, 1), (b, 1 if op == "add" else -1)])
    if b.op == "constant":
        if a.kind == Kind.INDEX and op == "mul":
            return linear([(a, b.value)])
        if b.value == _NEUTRAL.get(op):
            return a
    return Expr.make(op, Kind.BOOL if op in ("lt", "le", "eq") else a.kind, (a, b))


def walk(roots: Iterable[Expr]) -> list[Expr]:
    """Each node under `roots` once, arguments before their users."""
    seen: dict[Expr, None] = {}

    def visit(node: Expr) -> None:
        if node not in seen:
            for arg in node.args:
                visit(arg)
            seen[node] = None

    for root in roots:
        visit(root)
    return list(seen)


def substitution(replacements: Mapping[Expr, Expr]) -> Callable[[Expr], Expr]:
    """A function that rewrites expressions, putting each replacement in place of its key."""
    done = dict(replacements)

    def rewrite(node: Expr) -> Expr:
        if node not in done:
            args = tuple(rewrite(arg) for arg in node.args)
            if args == node.args:
                done[node] = node
            elif node.op == "linear":
                done[node] = linear(zip(args, node.value[0]), node.value[1])
            else:
                done[node] = Expr.make(node.op, node.kind, args, node.value)
        return done[node]

    return rewrite
