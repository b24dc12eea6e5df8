"""The geometry of a sliding window, which convolution and pooling share."""

from collections.abc import Sequence
from typing import NamedTuple

from netconf.plan.expr import Expr
from netconf.plan.functions import window_axes
from netconf.plan.tensor import Shape


class Covering(NamedTuple):
    """The windows that may cover one input position. Those whose output or tap is out of range do not."""

    axes: tuple[Expr, ...]  # count the candidates
    outputs: list[Expr]  # where a candidate's result lies
    taps: list[Expr]  # where the input position lies within it


class Window(NamedTuple):
    """Each field has one entry for each spatial axis. A tap is a place within the kernel."""

    kernel: Shape
    stride: Shape
    pad: Shape
    dilation: Shape

    @property
    def reach(self) -> Shape:
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation))

    @property
    def taps(self) -> tuple[Expr, ...]:
        return window_axes(self.kernel)

    def under(self, outputs: Sequence[Expr]) -> list[Expr]:
        """The input position under `taps`, for the window at `outputs`."""
        return [o * s - p + t * d for o, t, s, p, d in zip(outputs, self.taps, self.stride, self.pad, self.dilation)]

    def covering(self, inputs: Sequence[Expr]) -> Covering:
        """For windows that are not both strided and dilated along one axis."""
        axes = window_axes([-(-k // s) for k, s in zip(self.kernel, self.stride)])
        outputs, taps = [], []
        for i, back, s, p, d in zip(inputs, axes, self.stride, self.pad, self.dilation):
            last = (i + p) // s
            outputs.append(last - back * d)
            taps.append(i + p - (last - back) * s)
        return Covering(axes, outputs, taps)
