"""Restricted Boltzmann machines, trained by contrastive divergence (Hinton, 2002)."""

import math

from netconf.layers.ignored import note_ignored
from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Role
from netconf.layers.registry import serves
from netconf.plan.expr import Kind, cast
from netconf.plan.functions import sigmoid
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


class RBMLayer(Layer):
    conf_field = "rbm_conf"

    def add_weight(self, visible: int) -> None:
        note_ignored(self.conf, "bias_term")
        # Hinton's small first weights, with a deviation of 0.01.
        self.weight = self.add_param(Role("weight", fan_in=20_000), (self.required("hdim"), visible))


@serves("kRBMVis")
class Visible(RBMLayer):
    """Holds the weight and the visible bias. Its output is its input, flattened; the hidden layer runs the chain."""

    @staticmethod
    def forward_sources(names: list[str]) -> list[str]:
        return names[:1] + names[2:]  # SINGA names the hidden layer second

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        self.add_output((self.x.shape[0], size := math.prod(self.x.shape[1:])))
        self.add_weight(size)
        self.bias = self.add_channel_param(BIAS, size)

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, plan.reshape(self.x, self.y.shape))


@serves("kRBMHid")
class Hidden(RBMLayer):
    """Its output is the hidden units' means. Its loss is the squared error of the first reconstruction."""

    is_loss = True

    def setup(self) -> None:
        if not isinstance(visible := self.sources[0].producer, Visible):
            raise self.spec.error(f"expected a kRBMVis layer, found {self.sources[0].name!r}", "srclayers")
        if visible.spec.srclayers[1:] not in ([], [self.spec.name]):
            raise visible.spec.error(
                f"expected {self.spec.name!r} second, found {visible.spec.srclayers[1]!r}", "srclayers", 1
            )
        if (hidden := self.required("hdim")) != visible.conf.hdim:
            raise self.conf.error(f"expected the {visible.conf.hdim} of {visible.name!r}, found {hidden}", "hdim")
        self._visible, self._error = visible, Tensor.new(())
        self.add_output((self.x.shape[0], hidden))
        self.add_weight(self.x.shape[1])
        self.bias = self.add_channel_param(BIAS, hidden)
        if not self.weight.spec.has("share_from"):
            needed = f'param {{ share_from: "{visible.weight.name}" }}'
            raise self.spec.error(f"expected {needed} first, as an RBM has one weight; found none", "param")

    @property
    def loss(self) -> Tensor:
        return self._error

    def _infer(self, plan: Plan, visible: Tensor, hidden: Tensor) -> None:
        total = plan.matmul(visible, self._w.T) + self.bias.use(plan)
        plan.assign(hidden, total if self.conf.gaussian else sigmoid(total))

    def _reconstruct(self, plan: Plan, hidden: Tensor, draw: int) -> Tensor:
        sample, visible = hidden.twin(), self.x.twin()
        if self.conf.gaussian:
            plan.assign(sample, hidden + self.random.normal(hidden, draw))
        else:
            plan.assign(sample, cast(self.random.uniform(hidden, draw) < hidden, Kind.FLOAT))
        plan.assign(visible, sigmoid(plan.matmul(sample, self._w) + self._visible.bias.use(plan)))
        return visible

    def compute_feature(self, plan: Plan) -> None:
        if self.weight.owner is not self._visible.weight.owner:
            text = f"expected the weight of {self._visible.name!r}, found {self.weight.owner.name!r}"
            raise self.weight.spec.error(text, "share_from")
        self._w = self.weight.use(plan)
        self._infer(plan, self.x, self.y)
        self._first = self._reconstruct(plan, self.y, 0)
        difference = self.x - self._first
        plan.assign(self._error, plan.sum(difference * difference, self.x.axes) / self.x.shape[0])

    def compute_gradient(self, plan: Plan) -> None:
        """Not the gradient of the loss, but CD-k's estimate of that of the negative log-likelihood."""
        if plan.has_gradient(self.y):
            raise self.spec.error("no gradient passes through an RBM; use kInnerProduct and kSigmoid on its weights")
        visible = self._first
        self._infer(plan, visible, hidden := self.y.twin())
        for draw in range(1, self.context.job.train_one_batch.cd_conf.cd_k):
            visible = self._reconstruct(plan, hidden, draw)
            self._infer(plan, visible, hidden := self.y.twin())

        # With both phases stacked, the weight's gradient is one product.
        batch, weight = self.x.shape[0], plan.gradient(self._error)
        visibles, hiddens = (Tensor.new((2 * batch, each.shape[1])) for each in (visible, hidden))
        for start, sign, v, h in ((0, 1, visible, hidden), (batch, -1, self.x, self.y)):
            plan.assign(visibles.narrow(0, start, batch), v)
            plan.assign(hiddens.narrow(0, start, batch), h * (weight * (sign / batch)))
        self.weight.add_gradient(plan, plan.matmul(hiddens.T, visibles))
        self.bias.add_gradient(plan, plan.sum(hiddens, hiddens.axes[:1]))
        self._visible.bias.add_gradient(plan, plan.sum((visible - self.x) * (weight / batch), visible.axes[:1]))
