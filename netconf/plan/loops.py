"""Turning a map's axes into few, long loops that walk through memory in order."""

from netconf.plan.expr import ZERO, Expr, axis, linear_form, points, substitution
from netconf.plan.ops import Map


def stride_along(access: Expr, along: Expr) -> int | None:
    """How far a load's address moves with one step along an axis; None if not always equally far."""
    atoms, _ = linear_form(access.args[0])
    regular = all(atom is along or along not in atom.axes for atom in atoms)
    return atoms.get(along, 0) if regular else None


def can_merge(op: Map, outer: Expr, inner: Expr) -> bool:
    """Whether every index in the map treats the two axes as the digits of one."""
    forms = (linear_form(node)[0] for node in op.nodes if node.op == "linear")
    bare = {arg for node in op.nodes if node.op != "linear" for arg in node.args}
    bare.update(expr for store in op.stores for expr in (store.value, store.address))
    return bare.isdisjoint((outer, inner)) and all(f.get(outer, 0) == f.get(inner, 0) * inner.size for f in forms)


def as_loops(op: Map) -> Map:
    """The same map with its axes slowest first, and neighbours merged wherever every index allows it."""
    accesses = [*(store.target for store in op.stores), *op.loads]
    leader = max(accesses, key=lambda access: len(access.axes.intersection(op.axes)))
    axes = sorted(op.axes, key=lambda a: -abs(stride_along(leader, a) or 0))
    runs: list[list[Expr]] = []
    for outer, inner in zip([None, *axes], axes):
        if outer is not None and can_merge(op, outer, inner):
            runs[-1].append(inner)
        else:
            runs.append([inner])

    loops: list[Expr] = []
    replacements: dict[Expr, Expr] = {}
    for position, run in enumerate(runs):
        loops.append(axis(position, points(run)))
        replacements |= dict.fromkeys(run, ZERO) | {run[-1]: loops[-1]}
    return op.rewritten(substitution(replacements), tuple(loops))
