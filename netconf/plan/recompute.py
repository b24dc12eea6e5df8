"""Computing a cheap value again, where that saves reading it.

The gradient of a ReLU after batch normalisation is the usual case: its map reads the normalisation's source anyway.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence

from netconf.plan.expr import Expr, points, substitution, walk
from netconf.plan.ops import Map, Op
from netconf.plan.tensor import Buffer

_CHEAP = {"add", "sub", "mul", "max", "min", "lt", "le", "where", "load", "linear", "axis", "constant"}
_MOST_NODES = 24
_LEAST_POINTS = 2**14  # fewer stay in cache


def recompute(ops: Sequence[Op]) -> Iterator[Op]:
    """Puts formulas in place of the loads of what they stored. Pruning then drops the stores that nothing reads."""
    formulas: dict[Expr, tuple[int, Expr]] = {}  # for each target, where it was stored and from what
    written: dict[Buffer, int] = {}  # where each was last
    for i, op in enumerate(ops):
        if isinstance(op, Map) and points(op.axes) >= _LEAST_POINTS:
            op = _with_formulas(op, _still_true(op.loads, formulas, written))
            formulas |= {target: (i, value) for target, value, summed in op.stores if not summed and _is_cheap(value)}
        written |= dict.fromkeys(op.writes, i)
        yield op


def _loads_in(roots: Iterable[Expr]) -> list[Expr]:
    return [node for node in walk(roots) if node.op == "load"]


def _is_cheap(formula: Expr) -> bool:
    nodes = walk([formula])
    return len(nodes) <= _MOST_NODES and all(node.op in _CHEAP for node in nodes)


def _still_true(
    loads: Sequence[Expr], formulas: Mapping[Expr, tuple[int, Expr]], written: Mapping[Buffer, int]
) -> dict[Expr, Expr]:
    """The formulas of those loads whose buffers and sources have not changed since."""
    found = {}
    for load in filter(formulas.__contains__, loads):
        position, formula = formulas[load]
        if written[load.value] == position and all(written.get(s.value, -1) < position for s in _loads_in([formula])):
            found[load] = formula
    return found


def _with_formulas(op: Map, formulas: Mapping[Expr, Expr]) -> Map:
    """Uses those whose sources are small, or are read anyway."""
    exact = _compared_loads(op)
    free = {
        load: formula
        for load, formula in formulas.items()
        if load.value.dtype == "float32"  # any other store would have rounded
        and load not in exact
        and all(source in op.loads or 4 * points(source.axes) <= points(op.axes) for source in _loads_in([formula]))
    }
    if free and op.writes.isdisjoint(load.value for load in _loads_in([*free, *free.values()])):
        return op.rewritten(substitution(free), op.axes)
    return op


def _compared_loads(op: Map) -> set[Expr]:
    """Another kernel may fuse other multiplies and adds. A last bit matters where two values may be meant to tie."""
    comparisons = (node for node in op.nodes if node.op in ("eq", "lt", "le"))
    return set(_loads_in(node for node in comparisons if all(arg.op != "constant" for arg in node.args)))
