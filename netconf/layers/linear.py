"""Layers that multiply by a weight and add a bias: the inner product, the convolution and its transpose."""

import math

from netconf.layers.axes import AlongAxis
from netconf.layers.param import BIAS, Param, Role
from netconf.layers.param_part import ParamPart
from netconf.layers.registry import serves
from netconf.layers.windows import count_windows, read_window, split_at_axis, split_at_channels
from netconf.plan.ops import Convolution as Convolve
from netconf.plan.ops import MatMul
from netconf.plan.plan import Plan
from netconf.plan.team import Portion
from netconf.plan.tensor import Shape, Tensor


class Linear(AlongAxis):
    """A subclass gives the product and its two gradients, for tensors with one batch axis."""

    needs_alignment = False  # whether a part of the weight is copied to a buffer of its own, as cuDNN wants

    def multiply(self, plan: Plan, x: Tensor, out: Tensor) -> None:
        raise NotImplementedError

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        raise NotImplementedError

    def weight_gradient(self, plan: Plan, x: Tensor, dy: Tensor) -> Tensor:
        raise NotImplementedError

    @property
    def can_split_outputs(self) -> bool:
        """Whether the outputs lie along axis 1, and the weights of each lie together."""
        return False

    @property
    def _own_outputs(self) -> Portion | None:
        return self.portion if self.portion and self.portion.dim == 1 else None

    def add_outputs(self, batch: Shape, source_sample: Shape, output_sample: Shape) -> None:
        self._channels = output_sample[0]
        if self._own_outputs:
            output_sample = (self._own_outputs.length, *output_sample[1:])
        self._x_shape, self._y_shape = (math.prod(batch), *source_sample), (math.prod(batch), *output_sample)
        for index, source in enumerate(self.sources):
            if source.shape != self.x.shape:
                raise self.source_error(f"the shape of the first source, {self.x.shape}", index)
            self.add_output((*batch, *output_sample))

    def add_weight_and_bias(self, shape: Shape, layout: Shape, fan_in: int) -> None:
        self.weight = self.add_param(Role("weight", fan_in=fan_in), shape, layout)
        self.bias = self.add_channel_param(BIAS, self._channels) if self.conf.bias_term else None
        self._weight, self._bias = self._used(self.weight, 0), self.bias and self._used(self.bias, 1)

    def _used(self, param: Param, dim: int) -> Param | ParamPart:
        return ParamPart(param, dim, self._own_outputs, self.needs_alignment) if self._own_outputs else param

    @property
    def param_parts(self) -> list[ParamPart]:
        return [each for each in (self._weight, self._bias) if isinstance(each, ParamPart)]

    def compute_feature(self, plan: Plan) -> None:
        self._w = self._weight.use(plan)
        self._xs = [plan.reshape(source.tensor, self._x_shape) for source in self.sources]
        for x, output in zip(self._xs, self.outputs):
            y = output.tensor if output.shape == self._y_shape else Tensor.new(self._y_shape)
            if self._bias:
                self.multiply(plan, x, product := y.twin())
                plan.assign(y, product + self._bias.use(plan))
            else:
                self.multiply(plan, x, y)
            if y is not output.tensor:
                plan.assign(output.tensor, plan.reshape(y, output.shape))

    def compute_gradient(self, plan: Plan) -> None:
        for x, source, output in zip(self._xs, self.sources, self.outputs):
            dy = plan.reshape(plan.gradient(output.tensor), self._y_shape)
            if self._bias:
                n, _, *place = dy.axes
                self._bias.add_gradient(plan, plan.sum(dy, over=[n, *place]))
            self._weight.add_gradient(plan, self.weight_gradient(plan, x, dy))
            plan.add_gradient(source.tensor, plan.reshape(self.source_gradient(plan, dy), source.shape))


@serves("kInnerProduct")
class InnerProduct(Linear):
    """The weight is laid out like a batch of sources, so that flattening a channels-last source copies nothing."""

    conf_field = "innerproduct_conf"

    @property
    def can_split_outputs(self) -> bool:
        return self.conf.axis == 1 and not self.conf.transpose

    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        outputs, (batch, sample) = self.required("num_output"), split_at_axis(self)
        inputs = math.prod(sample)
        if self.conf.transpose or len(batch) != 1:
            sample = (inputs,)
        self.add_outputs(batch, sample, (outputs,))
        if self.conf.transpose:
            self.add_weight_and_bias((inputs, outputs), (inputs, outputs), inputs)
        else:
            self.add_weight_and_bias((outputs, inputs), (outputs, *sample), inputs)

    @property
    def _matrix(self) -> Tensor:
        return self._w if self.conf.transpose else self._w.as_matrix().T

    def multiply(self, plan: Plan, x: Tensor, out: Tensor) -> None:
        plan.add(MatMul(out, x.as_matrix(), self._matrix))

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        return plan.matmul(dy, self._matrix.T).recast(self._x_shape)

    def weight_gradient(self, plan: Plan, x: Tensor, dy: Tensor) -> Tensor:
        product = plan.matmul(x.T, dy) if self.conf.transpose else plan.matmul(dy.T, x.as_matrix())
        return product.recast(self._weight.layout)


@serves("kConvolution", "kCConvolution", "kCudnnConv")
class Convolution(Linear):
    conf_field = "convolution_conf"
    source_count = (1, math.inf)
    needs_alignment = True

    @property
    def can_split_outputs(self) -> bool:
        return self.conf.axis == 1 and self.conf.group == 1

    def default_output_names(self) -> list[str]:
        return [self.name, *(f"{self.name}[{i}]" for i in range(1, len(self.spec.srclayers)))]

    def setup(self) -> None:
        filters, groups = self.required("num_filters"), self.conf.group
        batch, sample = split_at_channels(self)
        channels, self.window = sample[0], read_window(self, sample[1:])
        if channels % groups or filters % groups:
            text = f"expected a divisor of both the {channels} channels and the {filters} filters, found {groups}"
            raise self.conf.error(text, "group")
        self.add_outputs(batch, sample, (filters, *self._output_sizes()))
        layout = (*self._weight_channels(channels, filters), *self.window.kernel)
        shape = (layout[0], math.prod(layout[1:])) if self.conf.flat_weight else layout
        self.add_weight_and_bias(shape, layout, math.prod(layout) // filters)

    def _output_sizes(self) -> Shape:
        return count_windows(self, self.window)

    def _weight_channels(self, channels: int, filters: int) -> Shape:
        return filters, channels // self.conf.group

    def multiply(self, plan: Plan, x: Tensor, out: Tensor) -> None:
        plan.add(Convolve("y", x, self._w, out, self.window))

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        plan.add(Convolve("x", dx := Tensor.new(self._x_shape), self._w, dy, self.window))
        return dx

    def weight_gradient(self, plan: Plan, x: Tensor, dy: Tensor) -> Tensor:
        plan.add(Convolve("w", x, dw := self._w.twin(), dy, self.window))
        return dw


@serves("kDeconvolution")
class Deconvolution(Convolution):
    """The transpose of kConvolution: each source value adds its weighted kernel to the output."""

    @property
    def can_split_outputs(self) -> bool:
        return False

    def _output_sizes(self) -> Shape:
        _, stride, pad, _ = window = self.window
        spans = [s * (n - 1) + r for n, s, r in zip(self.x.shape[-len(pad) :], stride, window.reach)]
        if any(span <= 2 * p for span, p in zip(spans, pad)):
            raise self.conf.error(f"expected padding that leaves some of the output {tuple(spans)}, found {pad}", "pad")
        return tuple(span - 2 * p for span, p in zip(spans, pad))

    def _weight_channels(self, channels: int, filters: int) -> Shape:
        return channels, filters // self.conf.group

    def multiply(self, plan: Plan, x: Tensor, out: Tensor) -> None:
        plan.add(Convolve("x", out, self._w, x, self.window))

    def source_gradient(self, plan: Plan, dy: Tensor) -> Tensor:
        plan.add(Convolve("y", dy, self._w, dx := Tensor.new(self._x_shape), self.window))
        return dx

    def weight_gradient(self, plan: Plan, x: Tensor, dy: Tensor) -> Tensor:
        return super().weight_gradient(plan, dy, x)
