"""Recording what a team's workers exchange."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from netconf.plan.expr import Expr, Term
from netconf.plan.ops import HostCall
from netconf.plan.plan import Plan
from netconf.plan.team import Pattern, Team
from netconf.plan.tensor import Tensor


@dataclass(frozen=True, eq=False)
class Collective(HostCall):
    """The start of a transfer, its finish, or both. Other operations may run between the two.

    `source` and `result` each fill a buffer. A back end that lacks a better way runs it as the host call that it is.
    """

    team: Team
    pattern: Pattern
    starts: bool
    finishes: bool

    @property
    def source(self) -> Tensor:
        return self.inputs[0]

    @property
    def result(self) -> Tensor:
        return self.outputs[0]


def _through_copies(team: Team, pattern: Pattern, size: int, source: np.ndarray) -> list[np.ndarray]:
    team.start(pattern, source, result := np.empty(size, source.dtype))
    team.finish(result)
    return [result]


def start(
    plan: Plan, team: Team, pattern: Pattern, source: Tensor, *, finishes: bool = False
) -> tuple[Tensor, Callable[[], None]]:
    """Gives the flat result, and the function that records the wait for it."""
    size = {"all_gather": source.size * team.size, "reduce_scatter": source.size // team.size}.get(pattern, source.size)
    source, result = source.recast((source.size,)), Tensor.new((size,))
    transfer = functools.partial(_through_copies, team, pattern, size)
    plan.add(Collective(transfer, (source,), (result,), team, pattern, starts=True, finishes=finishes))
    finish = Collective(lambda _, done: [done], (source, result), (result,), team, pattern, False, True)
    return result, functools.partial(plan.add, finish)


def transfer(plan: Plan, team: Team, pattern: Pattern, source: Tensor) -> Tensor:
    return start(plan, team, pattern, source, finishes=True)[0]


def _packed(plan: Plan, values: tuple[Term, ...], along: Expr | None) -> Tensor:
    packed = Tensor.row_major((len(values), 1 if along is None else along.size))
    plan.assign_together(*((packed[i, 0 if along is None else along], value) for i, value in enumerate(values)))
    return packed


def summed(plan: Plan, team: Team, *values: Term, along: Expr | None = None) -> list[Expr]:
    """The sums over the workers of some numbers, or of vectors `along` an axis, in one transfer."""
    packed = _packed(plan, values, along)
    sums = transfer(plan, team, "all_reduce", packed).recast(packed.shape)
    return [sums[i, 0 if along is None else along] for i in range(len(values))]


def gathered(plan: Plan, team: Team, *values: Term, along: Expr, worker: Expr) -> list[Expr]:
    """Every worker's vectors, in one transfer. They vary with the axis `worker` too."""
    packed = _packed(plan, values, along)
    everyone = transfer(plan, team, "all_gather", packed).recast((team.size, *packed.shape), range(3))
    return [everyone[worker, i, along] for i in range(len(values))]
