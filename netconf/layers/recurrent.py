"""The plain recurrent layer and the LSTM, over whole sequences whose first axis is time."""

import math
from collections.abc import Sequence
from dataclasses import replace
from typing import ClassVar

from netconf.layers.blob import Blob
from netconf.layers.cells import Cell, LSTMCell
from netconf.layers.layer import Layer
from netconf.layers.param import Param, Role
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Term, axis
from netconf.plan.functions import sum_over, tanh, window_axes
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


class Recurrent(Layer):
    """Only the product with the state is made step by step. Inside, a sequence is a matrix with T · B rows."""

    conf_field = "recurrent_conf"
    cell: ClassVar[type[Cell]]
    mixes_samples = True

    @property
    def _exposed(self) -> str:
        """The parts of the state that are sources and outputs."""
        return self.cell.state_names if self.conf.expose_hidden else ""

    def connect(self, sources: Sequence[Blob]) -> None:
        self.source_count = 2 + len(self._exposed), 3 + len(self._exposed)
        super().connect(sources)

    def default_output_names(self) -> list[str]:
        return [self.name, *(f"{self.name}[{i + 1}]" for i in range(len(self._exposed)))]

    def setup(self) -> None:
        self.expect_rank(2, math.inf, "(T, B, ...)")
        (self._length, self._batch, *sample), self._width = self.x.shape, self.required("num_output")
        self.check_steps("time steps", self._length)
        state_shape, first_state = (1, self._batch, self._width), len(self.sources) - len(self._exposed)
        self._static = self.sources[2].tensor if first_state == 3 else None
        self._given = [source.tensor for source in self.sources[first_state:]]
        if self.sources[1].shape != self.x.shape[:2]:
            raise self.source_error(f"flags of shape {self.x.shape[:2]}", 1)
        if self._static and self._static.shape[:1] != (self._batch,):
            raise self.source_error(f"a static source with {self._batch} samples", 2)
        for index, given in enumerate(self._given, first_state):
            if given.shape != state_shape:
                raise self.source_error(f"a first state of shape {state_shape}", index)
        for shape in [(self._length, self._batch, self._width), *[state_shape] * len(self._exposed)]:
            self.add_output(shape)

        gates = self.cell.gate_count * self._width
        self._wx = self._add_matrix("wx", gates, math.prod(sample))
        self._b = self.add_channel_param(Role("b", 0), gates)
        self._wz = self._add_matrix("wz", gates, math.prod(self._static.shape[1:])) if self._static else None
        self._wh = self._add_matrix("wh", gates, self._width)

    def _add_matrix(self, name: str, rows: int, columns: int) -> Param:
        return self.add_param(Role(name, fan_in=2 * columns), (rows, columns))  # a variance of 1 / n, as in kGRU

    def read_out(self, plan: Plan, hidden: Tensor) -> Tensor:
        """The output, from the h of all steps."""
        return hidden

    def hidden_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        return dy

    def _each_step(self, tensor: Tensor) -> list[Tensor]:
        return tensor.pieces(0, self._length)

    def _keep(self, step: int) -> Expr:
        return self.sources[1].tensor[step, axis(0, self._batch)]

    def _carried(self) -> tuple[list[Tensor], list[Tensor]]:
        """The state that the latest pass started from, which a repeat of that pass needs, and the one it ended with."""
        count = len(self.cell.state_names)
        parts = self.context.carried(self, (2 * count * self._batch, self._width)).pieces(0, 2 * count)
        return parts[:count], parts[count:]

    def carried_state(self) -> dict[str, Tensor]:
        return {} if self._exposed else dict(zip(self.cell.state_names, self._carried()[1]))

    def _first_state(self, plan: Plan) -> list[Tensor]:
        if self._exposed:
            return [plan.reshape(given, given.shape[1:]) for given in self._given]
        started, ended = self._carried()
        if plan.updates_state:
            plan.assign_together(*zip(started, ended))
        return started

    def _give_last_state(self, plan: Plan, state: Sequence[Term]) -> None:
        if self._exposed:
            plan.assign_together(*zip((_without_time(output.tensor) for output in self.outputs[1:]), state))
        elif plan.updates_state:
            plan.assign_together(*zip(self._carried()[1], state))

    def compute_feature(self, plan: Plan) -> None:
        rows, gates = self._length * self._batch, self.cell.gate_count
        self._rows = plan.reshape(self.x, (rows, self.x.size // rows))
        from_input = plan.matmul(self._rows, self._wx.use(plan).T)
        steady = self._b.use(plan)
        if self._static and self._wz:
            self._z = plan.reshape(self._static, (self._batch, self._wz.shape[1]))
            product = plan.matmul(self._z, self._wz.use(plan).T)
            plan.assign(with_bias := product.twin(), product + steady)
            steady = with_bias

        hidden, self._kept, wh = Tensor.new((rows, self._width)), Tensor.new((rows, self._width)), self._wh.use(plan)
        state: Sequence[Term] = self._first_state(plan)
        self._cells = []
        for step, (given, kept, h) in enumerate(zip(*map(self._each_step, (from_input, self._kept, hidden)))):
            plan.assign(kept, self._keep(step) * state[0])
            terms = (each.pieces(1, gates) for each in (given, steady, plan.matmul(kept, wh.T)))
            gate_inputs = [a + b + c for a, b, c in zip(*terms)]
            cell = self.cell(plan, gate_inputs, state[1:], self._keep(step))
            self._cells.append(cell)
            plan.assign(h, cell.state[0])
            state = [h, *cell.state[1:]]
        self._give_last_state(plan, state)
        plan.assign(self.y, plan.reshape(self.read_out(plan, hidden), self.y.shape))

    def compute_gradient(self, plan: Plan) -> None:
        dy = self.hidden_gradient(plan, plan.reshape(plan.gradient(self.y), self._kept.shape))
        d_inputs, wh = Tensor.new((dy.shape[0], self._wh.shape[0])), self._wh.use(plan)
        d_state: list[Term] = [_without_time(plan.gradient(output.tensor)) for output in self.outputs[1:]]
        d_state = d_state or [0] * len(self.cell.state_names)
        steps = zip(self._cells, self._each_step(dy), self._each_step(d_inputs))
        for step, (cell, dh, d_input) in reversed(list(enumerate(steps))):
            d_memory = [Tensor.new(dh.shape) for _ in d_state[1:]]
            targets = [*d_input.pieces(1, cell.gate_count), *d_memory]
            plan.assign_together(*zip(targets, cell.gradients([dh + d_state[0], *d_state[1:]])))
            d_state = [plan.matmul(d_input, wh) * self._keep(step), *d_memory]

        for given, gradient in zip(self._given, d_state):
            plan.assign(_without_time(whole := Tensor.new(given.shape)), gradient)
            plan.add_gradient(given, whole)
        self._wh.add_gradient(plan, plan.matmul(d_inputs.T, self._kept))
        self._b.add_gradient(plan, plan.sum(d_inputs, d_inputs.axes[:1]))
        _add_product_gradients(plan, self.x, self._rows, self._wx, d_inputs)
        if self._static and self._wz:
            (time,), total = window_axes([self._length]), Tensor.new((self._batch, d_inputs.shape[1]))
            plan.assign(total, sum_over([time], d_inputs.split(0, self._length)[time, *total.axes]))
            _add_product_gradients(plan, self._static, self._z, self._wz, total)


def _without_time(state: Tensor) -> Tensor:
    return replace(state, shape=state.shape[1:], strides=state.strides[1:])


def _add_product_gradients(plan: Plan, source: Tensor, rows: Tensor, weight: Param, d_product: Tensor) -> None:
    weight.add_gradient(plan, plan.matmul(d_product.T, rows))
    plan.add_gradient(source, plan.reshape(plan.matmul(d_product, weight.use(plan)), source.shape))


@serves("kRNN")
class RNN(Recurrent):
    """A plain recurrent layer over whole sequences: h = tanh(x Wxᵀ + b + h Whᵀ), and y = tanh(h Woᵀ + bo)."""

    cell = Cell

    def setup(self) -> None:
        super().setup()
        self._wo = self._add_matrix("wo", self._width, self._width)
        self._bo = self.add_channel_param(Role("bo", 0), self._width)

    def read_out(self, plan: Plan, hidden: Tensor) -> Tensor:
        self._hidden, self._out = hidden, hidden.twin()
        plan.assign(self._out, tanh(plan.matmul(hidden, self._wo.use(plan).T) + self._bo.use(plan)))
        return self._out

    def hidden_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        plan.assign(d_product := self._out.twin(), dy * (1 - self._out * self._out))
        self._wo.add_gradient(plan, plan.matmul(d_product.T, self._hidden))
        self._bo.add_gradient(plan, plan.sum(d_product, d_product.axes[:1]))
        return plan.matmul(d_product, self._wo.use(plan))


@serves("kLSTM")
class LSTM(Recurrent):
    """Long short-term memory over whole sequences."""

    cell = LSTMCell


@serves("kLSTMUnit")
class LSTMUnit(Layer):
    """One step of kLSTM: from c (1, B, H), the gates' inputs u (1, B, 4H) and the flags (1, B), the new c and h."""

    source_count = (3, 3)
    mixes_samples = True

    def default_output_names(self) -> list[str]:
        return [self.name, f"{self.name}[1]"]

    def setup(self) -> None:
        self.expect_rank(3, 3, "(1, B, H)")
        steps, batch, width = self.x.shape
        if self.sources[1].shape != (steps, batch, 4 * width):
            raise self.source_error(f"the gates' inputs, of shape {(steps, batch, 4 * width)}", 1)
        if self.sources[2].tensor.size != steps * batch:
            raise self.source_error(f"flags of shape {(steps, batch)}", 2)
        self.add_output(self.x.shape)
        self.add_output(self.x.shape)

    def compute_feature(self, plan: Plan) -> None:
        keep = plan.reshape(self.sources[2].tensor, self.x.shape[:2])
        self._cell = LSTMCell(plan, self.sources[1].tensor.pieces(2, 4), [self.x], keep)
        plan.assign_together(*zip((output.tensor for output in reversed(self.outputs)), self._cell.state))

    def compute_gradient(self, plan: Plan) -> None:
        *d_gates, d_before = self._cell.gradients([plan.gradient(each.tensor) for each in reversed(self.outputs)])
        d_inputs = Tensor.new(self.sources[1].shape)
        plan.assign_together(*zip(d_inputs.pieces(2, 4), d_gates))
        plan.add_gradient(self.sources[1].tensor, d_inputs)
        plan.add_gradient(self.x, d_before)
