"""Layers that multiply by a weight and add a bias: the inner product and the convolution."""

import math

from netconf.layers.layer import Layer
from netconf.layers.param import BIAS, Role
from netconf.layers.registry import serves
from netconf.layers.windows import count_windows, read_window
from netconf.plan.ops import Convolution as Convolve
from netconf.plan.ops import MatMul
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


class Linear(Layer):
    """A subclass gives the product and its two gradients."""

    def multiply(self, plan: Plan, out: Tensor) -> None:
        raise NotImplementedError

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        raise NotImplementedError

    def weight_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        raise NotImplementedError

    def add_weight_and_bias(self, shape: Shape, layout: Shape, fan_in: int) -> None:
        self.weight = self.add_param(Role("weight", fan_in=fan_in), shape, layout)
        self.bias = self.add_channel_param(BIAS, self.y.shape[1]) if self.conf.bias_term else None

    def compute_feature(self, plan: Plan) -> None:
        if self.bias:
            self.multiply(plan, product := self.y.twin())
            plan.assign(self.y, product + self.bias.use(plan))
        else:
            self.multiply(plan, self.y)

    def compute_gradient(self, plan: Plan) -> None:
        dy = plan.gradient(self.y)
        if self.bias:
            n, _, *place = dy.axes
            self.bias.add_gradient(plan, plan.sum(dy, over=[n, *place]))
        self.weight.add_gradient(plan, self.weight_gradient(plan, dy))
        plan.add_gradient(self.x, self.source_gradient(plan, dy))


@serves("kInnerProduct")
class InnerProduct(Linear):
    """The weight is laid out like a batch of sources, so that flattening a channels-last source copies nothing."""

    conf_field = "innerproduct_conf"

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        outputs, sample = self.required("num_output"), self.x.shape[1:]
        inputs = math.prod(sample)
        self.add_output((self.x.shape[0], outputs))
        if self.conf.transpose:
            self._rows_shape: Shape = (self.x.shape[0], inputs)
            self.add_weight_and_bias((inputs, outputs), (inputs, outputs), inputs)
        else:
            self._rows_shape = self.x.shape
            self.add_weight_and_bias((outputs, inputs), (outputs, *sample), inputs)

    def multiply(self, plan: Plan, out: Tensor) -> None:
        self._rows, weight = plan.reshape(self.x, self._rows_shape).as_matrix(), self.weight.use(plan).as_matrix()
        self._matrix = weight if self.conf.transpose else weight.T
        plan.add(MatMul(out, self._rows, self._matrix))

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        return plan.reshape(plan.matmul(dy, self._matrix.T).recast(self._rows_shape), self.x.shape)

    def weight_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        product = plan.matmul(self._rows.T, dy) if self.conf.transpose else plan.matmul(dy.T, self._rows)
        return product.recast(self.weight.layout)


@serves("kConvolution", "kCConvolution", "kCudnnConv")
class Convolution(Linear):
    conf_field = "convolution_conf"

    def setup(self) -> None:
        filters, groups = self.required("num_filters"), self.conf.group
        self.window = read_window(self)
        batch, channels = self.x.shape[:2]
        if channels % groups or filters % groups:
            text = f"expected a divisor of both the {channels} channels and the {filters} filters, found {groups}"
            raise self.conf.error(text, "group")
        self.add_output((batch, filters, *count_windows(self, self.window)))
        layout = (filters, channels // groups, *self.window.kernel)
        fan_in = math.prod(layout[1:])
        self.add_weight_and_bias((filters, fan_in), layout, fan_in)

    def multiply(self, plan: Plan, out: Tensor) -> None:
        self._w = self.weight.use(plan)
        plan.add(Convolve("y", self.x, self._w, out, self.window))

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        plan.add(Convolve("x", dx := self.x.twin(), self._w, dy, self.window))
        return dx

    def weight_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        plan.add(Convolve("w", self.x, dw := self._w.twin(), dy, self.window))
        return dw
