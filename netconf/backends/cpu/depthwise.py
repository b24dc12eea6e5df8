"""A convolution with one filter for each channel is no product to speak of: it is lowered as maps."""

from collections.abc import Iterator

from netconf.backends.cpu.kernel import Stage
from netconf.backends.cpu.maps import assign, lower_map
from netconf.backends.cpu.target import Target
from netconf.plan.functions import sum_over
from netconf.plan.ops import Convolution, Map
from netconf.plan.tensor import Tensor


def is_depthwise(op: Convolution) -> bool:
    simple = all(1 in pair for pair in zip(op.window.stride, op.window.dilation))
    return simple and op.groups == op.w.shape[0] == op.x.shape[1] > 1


def lower_depthwise(target: Target, op: Convolution) -> Iterator[Stage]:
    x, y, window = op.x, op.y, op.window
    w = Tensor.new(op.w.shape, order=[*range(1, op.w.rank), 0])  # filters fastest, to lie along the lanes
    if op.result != "w":
        yield from assign(target, w, op.w)
    if op.result == "x":
        n, c, *place = x.axes
        axes, outputs, taps = window.covering(place)
        yield from assign(target, x, sum_over(axes, y.get([n, c, *outputs]) * w.get([c, 0, *taps])))
        return
    n, c, *place = y.axes
    patch, weight = x.get([n, c, *window.under(place)]), w[c, 0, *window.taps]
    if op.result == "y":
        yield from assign(target, y, sum_over(window.taps, patch * weight))
    else:
        yield from lower_map(target, Map.summing(weight, patch * y, (n, *place)))
        yield from assign(target, op.w, w)
