"""Adding rows into a table by their ids, from maps and products alone: no atomics, so the result repeats exactly."""

from netconf.plan.expr import Kind, axis, cast
from netconf.plan.functions import clamped, equal
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

_ROWS_AT_A_TIME = 128


def scatter_add(plan: Plan, length: int, ids: Tensor, rows: Tensor) -> Tensor:
    """The table of `length` rows whose row i is the sum of the `rows` with id i."""
    table = Tensor.new((length, rows.shape[1]))
    plan.assign(table, 0)
    for start in range(0, rows.shape[0], _ROWS_AT_A_TIME):
        part = rows.narrow(0, start, count := min(_ROWS_AT_A_TIME, rows.shape[0] - start))
        (n, column), m = part.axes, axis(1, count)
        cell = table[clamped(ids[start + n], length), column]
        plan.assign(before := Tensor.new(part.shape), cell)
        # Each row gets the total for its id, so rows of one id write the same values and need not take turns.
        plan.assign(alike := Tensor.new((count, count)), cast(equal(ids[start + n], ids[start + m]), Kind.FLOAT))
        plan.assign(cell, before + plan.matmul(alike, part))
    return table
