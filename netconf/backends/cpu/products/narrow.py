"""The input gradient of a convolution whose few channels would leave lanes idle.

A row of the kernel, with all its channels, fills them better. So the product treats the taps along the last axis as
more channels, and a map then adds each to the position that it belongs to.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

from netconf.backends.cpu.emit.target import Target
from netconf.plan.functions import inside, sum_over, where
from netconf.plan.ops import Convolution, Map, Op
from netconf.plan.tensor import MAX_ELEMENTS, Tensor
from netconf.plan.window import Window

_ADDING_COST = 16  # of storing one vector and adding it up later, in vector multiplies


def widen_narrow_gradients(ops: Sequence[Op], target: Target) -> Iterator[Op]:
    for op in ops:
        if isinstance(op, Convolution) and _is_narrow(op, target.lanes):
            yield from _by_rows(op)
        else:
            yield op


def _is_narrow(op: Convolution, lanes: int) -> bool:
    (*leading, width), (filters, channels) = op.window.kernel, op.w.shape[:2]
    if op.result != "x" or op.groups > 1 or op.window.dilation[-1] > 1 or _rows_of(op).size > MAX_ELEMENTS:
        return False
    depth = filters * math.prod(leading) * math.prod(op.y.shape[2:-1]) / math.prod(op.x.shape[2:-1])
    direct = width * math.ceil(channels / lanes)
    return depth * math.ceil(width * channels / lanes) + _ADDING_COST * direct < depth * direct


def _rows_of(op: Convolution) -> Tensor:
    batch, channels, *leading, _ = op.x.shape
    return Tensor.new((batch, op.window.kernel[-1] * channels, *leading, op.y.shape[-1]))


def _by_rows(op: Convolution) -> Iterator[Op]:
    rows, window = _rows_of(op), op.window
    across = Window(*((*field[:-1], neutral) for field, neutral in zip(window, (1, 1, 0, 1))))
    yield replace(op, x=rows, w=op.w.recast((op.w.shape[0], rows.shape[1], *across.kernel)), window=across)
    n, c, *leading, last = op.x.axes
    axes, outputs, taps = Window(*(field[-1:] for field in window)).covering([last])
    present = inside([*taps, *outputs], [window.kernel[-1], rows.shape[-1]])
    share = rows.buffer.load(rows.address([n, taps[0] * c.size + c, *leading, *outputs]), present)
    yield replace(Map.assigning((op.x, sum_over(axes, where(present, share, 0)))), origin=op.origin)
