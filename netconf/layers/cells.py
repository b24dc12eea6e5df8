"""The formulas of one time step of a plain recurrent layer and of an LSTM."""

from collections.abc import Sequence
from typing import ClassVar

from netconf.plan.expr import Expr, Term
from netconf.plan.functions import sigmoid, tanh
from netconf.plan.plan import Plan


class Cell:
    """One time step of a plain recurrent layer. A state is h, and then whatever else the cell remembers."""

    gate_count: ClassVar[int] = 1
    state_names: ClassVar[str] = "h"

    def __init__(self, plan: Plan, inputs: Sequence[Term], memory: Sequence[Term], keep: Term) -> None:
        self.state: list[Expr] = [plan.store(tanh(inputs[0]))]

    def gradients(self, d_state: Sequence[Term]) -> list[Expr]:
        """Those of the inputs, and then of the memory."""
        return [(1 - self.state[0] * self.state[0]) * d_state[0]]


class LSTMCell(Cell):
    """Hochreiter and Schmidhuber (1997), with a forget gate and without peepholes."""

    gate_count, state_names = 4, "hc"

    def __init__(self, plan: Plan, inputs: Sequence[Term], memory: Sequence[Term], keep: Term) -> None:
        i, f, o, g = self._gates = [plan.store(each) for each in (*map(sigmoid, inputs[:3]), tanh(inputs[3]))]
        self._before, self._keep = memory[0], keep
        c = plan.store(f * keep * memory[0] + i * g)
        self.state = [o * tanh(c), c]

    def gradients(self, d_state: Sequence[Term]) -> list[Expr]:
        (i, f, o, g), (dh, dc), squashed = self._gates, d_state, tanh(self.state[1])
        dc = o * (1 - squashed * squashed) * dh + dc
        d_before = dc * f * self._keep
        d_gates = dc * g * i * (1 - i), d_before * self._before * (1 - f), squashed * dh * o * (1 - o)
        return [*d_gates, dc * i * (1 - g * g), d_before]
