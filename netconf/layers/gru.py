"""The gated recurrent unit (Cho et al., 2014), with the reset gate applied after the product, as in SINGA and cuDNN."""

import math
from collections.abc import Sequence

from netconf.layers.ignored import note_ignored
from netconf.layers.layer import Layer
from netconf.layers.param import Param, Role
from netconf.layers.registry import serves
from netconf.plan.expr import Term
from netconf.plan.functions import sigmoid, tanh
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor

_GATES = "zrc"  # update, reset, candidate


@serves("kGRU")
class GRU(Layer):
    """Runs all its time steps itself. Only the product with the state is made step by step; the rest is done at once.

    z = σ(x Wzᵀ + h Uzᵀ + bz),  r = σ(x Wrᵀ + h Urᵀ + br),  c = tanh(x Wcᵀ + r (h Ucᵀ) + bc),  h' = z h + (1 - z) c
    """  # noqa: RUF002

    conf_field = "gru_conf"
    source_count = (1, 2)  # the second holds the first state
    is_recurrent = True

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        width, inputs = self.required("dim_hidden"), math.prod(self.x.shape[1:])
        self.add_output((self.x.shape[0], width))
        if self.x.shape[0] % self.steps:
            raise self.source_error(f"the same number of rows for each of {self.steps} time steps")
        if self.sources[1:] and self.sources[1].shape != self.y.shape:
            raise self.source_error(f"a first state of shape {self.y.shape}", 1)
        # Twice the fan-in gives a variance of 1 / n, which suits gates better than He's 2 / n.
        self._w = [self.add_param(Role(f"w{gate}", fan_in=2 * inputs), (width, inputs)) for gate in _GATES]
        self._u = [self.add_param(Role(f"u{gate}", fan_in=2 * width), (width, width)) for gate in _GATES]
        listed = len(self.context.params.specs_of(self.spec))
        if listed > 6:
            note_ignored(self.conf, "bias_term")
        has_bias = listed > 6 or (listed < 6 and self.conf.bias_term)
        self._b = [self.add_channel_param(Role(f"b{gate}", 0), width) for gate in _GATES if has_bias]

    def carried_state(self) -> dict[str, Tensor]:
        return {"h": self.context.carried(self, self.y.shape)} if self.context.generates else {}

    def _stacked(self, plan: Plan, params: Sequence[Param]) -> Tensor:
        stack = Tensor.new((3 * params[0].shape[0], params[0].shape[1]))
        for param, piece in zip(params, stack.pieces(0, 3)):
            plan.assign(piece, param.use(plan))
        return stack

    def _each_step(self, tensor: Tensor) -> list[Tensor]:
        return tensor.pieces(0, self.steps)

    def compute_feature(self, plan: Plan) -> None:
        rows = self.y.shape[0]
        self._rows = plan.reshape(self.x, (rows, self.x.size // rows))
        self._input_weight, self._state_weight = self._stacked(plan, self._w), self._stacked(plan, self._u)
        from_input = plan.matmul(self._rows, self._input_weight.T)
        biases: list[Term] = [bias.use(plan) for bias in self._b] or [0, 0, 0]
        carried = self.carried_state().get("h")
        first = self._each_step(self.sources[1].tensor)[0] if self.sources[1:] else carried
        states = self._each_step(self.y)
        self._states = [first, *states]

        self._gates: list[tuple[Term, ...]] = []
        for given, h, new in zip(self._each_step(from_input), self._states, states):
            xz, xr, xc = (piece + bias for piece, bias in zip(given.pieces(1, 3), biases))
            hz, hr, hc = plan.matmul(h, self._state_weight.T).pieces(1, 3) if h else (0, 0, 0)
            z, r = plan.store(sigmoid(xz + hz)), plan.store(sigmoid(xr + hr))
            c = plan.store(tanh(xc + r * hc))
            self._gates.append((z, r, c, plan.store(hc) if h else 0))
            plan.assign(new, c + z * ((h or 0) - c))
        if carried and plan.updates_state:
            plan.assign(carried, states[-1])

    def compute_gradient(self, plan: Plan) -> None:
        rows, width = self.y.shape
        by_input, by_state = Tensor.new((rows, 3 * width)), Tensor.new((rows, 3 * width))  # of the two products
        from_later: Term = 0
        steps = zip(self._states, self._gates, *map(self._each_step, (plan.gradient(self.y), by_input, by_state)))
        for h, (z, r, c, hc), dy, d_input, d_state in reversed(list(steps)):
            dh = dy + from_later
            dc = dh * (1 - z) * (1 - c * c)
            dz, dr = dh * ((h or 0) - c) * z * (1 - z), dc * hc * r * (1 - r)
            targets = [*d_input.pieces(1, 3), *d_state.pieces(1, 3), direct := Tensor.new(dy.shape)]
            plan.assign_together(*zip(targets, (dz, dr, dc, dz, dr, dc * r, dh * z)))
            from_later = direct + plan.matmul(d_state, self._state_weight)

        if self.sources[1:]:
            plan.add_gradient(self._each_step(self.sources[1].tensor)[0], from_later)
        plan.add_gradient(self.x, plan.reshape(plan.matmul(by_input, self._input_weight), self.x.shape))
        products = plan.matmul(by_input.T, self._rows), plan.matmul(by_state.T, self._states_before(plan))
        for param, piece in zip([*self._w, *self._u], [piece for each in products for piece in each.pieces(0, 3)]):
            param.add_gradient(plan, piece)
        for bias, piece in zip(self._b, by_input.pieces(1, 3)):
            bias.add_gradient(plan, plan.sum(piece, piece.axes[:1]))

    def _states_before(self, plan: Plan) -> Tensor:
        """The state that each time step started from."""
        before, batch = self.y.twin(), self.y.shape[0] // self.steps
        plan.assign(before.narrow(0, 0, batch), self._states[0] or 0)
        if later := self.y.shape[0] - batch:
            plan.assign(before.narrow(0, batch, later), self.y.narrow(0, 0, later))
        return before
