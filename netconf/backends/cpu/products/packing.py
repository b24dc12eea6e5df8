"""Copying a product's right operand into panels, each of which then lies in one run of memory."""

import math
from collections.abc import Iterator

from netconf.backends.cpu.emit.kernel import Chain, Launch, Stage, ceil_div
from netconf.backends.cpu.emit.target import Target
from netconf.backends.cpu.maps.tasks import assign
from netconf.backends.cpu.products.tile_kernel import Panel
from netconf.plan.tensor import Tensor


class Packed:
    """`source` has the axes (group, *depth, column). A row of a panel is `width` floats after the one before."""

    def __init__(self, target: Target, source: Tensor) -> None:
        self._target, self._source = target, source
        self._groups, *self.depth, self._columns = source.shape
        self.width = min(target.widest, ceil_div(self._columns, target.lanes) * target.lanes)
        self._count, self._panel_size = ceil_div(self._columns, self.width), math.prod(self.depth) * self.width
        self._tensor = Tensor.row_major((self._groups, self._count, *self.depth, self.width))
        self.buffer = self._tensor.buffer

    def panels(self, a_group_stride: int = 0) -> list[Panel]:
        return [
            Panel(
                a=group * a_group_stride,
                b=(group * self._count + i) * self._panel_size,
                c=group * self._columns + i * self.width,
                width=min(self.width, self._columns - i * self.width),
            )
            for group in range(self._groups)
            for i in range(self._count)
        ]

    def stages(self) -> Iterator[Stage]:
        last = self._source.rank - 1
        stage: list[Launch | Chain] = []
        whole, rest = divmod(self._columns, self.width)
        for first, count, width in ((0, whole, self.width), (whole, 1, rest)):
            if count and width:
                part = self._source.narrow(last, first * self.width, count * width).split(last, count)
                out = self._tensor.narrow(1, first, count).narrow(last + 1, 0, width)
                (copy,) = assign(self._target, out, part.permute(0, last, *range(1, last), last + 1))
                stage += copy
        yield stage
