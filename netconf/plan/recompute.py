"""Computing a cheap value again, where that saves reading it.

The gradient of a ReLU after batch normalisation is the usual case: its map reads the normalisation's source anyway.
"""

from collections.abc import Iterator, Sequence

from netconf.plan.expr import Expr, points, substitution, walk
from netconf.plan.ops import Map, Op
from netconf.plan.tensor import Buffer

_CHEAP = {"add", "sub", "mul", "max", "min", "lt", "le", "where", "load", "linear", "axis", "constant"}
_MOST_NODES = 24
_LEAST_POINTS = 2**14  # fewer stay in cache


def recompute(ops: Sequence[Op]) -> Iterator[Op]:
    formulas: dict[Expr, tuple[int, Expr]] = {}  # for each target, where it was stored and from what
    written: dict[Buffer, int] = {}
    for i, op in enumerate(ops):
        if isinstance(op, Map) and points(op.axes) >= _LEAST_POINTS:
            free = {}
            for load in filter(formulas.__contains__, op.loads):
                position, formula = formulas[load]
                sources = [node for node in walk([formula]) if node.op == "load"]
                unchanged = written[load.value] == position and all(
                    written.get(s.value, -1) < position for s in sources
                )
                if (
                    unchanged
                    and load.value.dtype == "float32"
                    and all(s in op.loads or 4 * points(s.axes) <= points(op.axes) for s in sources)
                ):
                    free[load] = formula
            if free and op.writes.isdisjoint(each.value for each in walk([*free, *free.values()]) if each.op == "load"):
                op = op.rewritten(substitution(free), op.axes)
            formulas |= {target: (i, value) for target, value, summed in op.stores if not summed and _is_cheap(value)}
        written |= dict.fromkeys(op.writes, i)
        yield op


def _is_cheap(formula: Expr) -> bool:
    nodes = walk([formula])
    return len(nodes) <= _MOST_NODES and all(node.op in _CHEAP for node in nodes)
