"""The patches that a convolution would read, as a layer of their own."""

import math

from netconf.layers.axes import AlongAxis
from netconf.layers.registry import serves
from netconf.layers.views import unflattened
from netconf.layers.windows import count_windows, read_window, split_at_channels
from netconf.plan.expr import TRUE
from netconf.plan.functions import equal, sum_over, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kIm2col")
class Im2col(AlongAxis):
    """The values under each window of a convolution, as (N, C · kernel size, ...), the channel slowest."""

    conf_field = "convolution_conf"

    def setup(self) -> None:
        self._batch, sample = split_at_channels(self)
        self.window, self._channels = read_window(self, sample[1:]), sample[0]
        self.add_output((*self._batch, sample[0] * math.prod(self.window.kernel), *count_windows(self, self.window)))

    def _by_tap(self, patches: Tensor) -> Tensor:
        return unflattened(patches, len(self._batch), (self._channels, *self.window.kernel))

    def compute_feature(self, plan: Plan) -> None:
        patches, rank = self._by_tap(self.y), len(self.window.kernel)
        outer, taps, place = patches.axes[: -2 * rank], patches.axes[-2 * rank : -rank], patches.axes[-rank:]
        under = [o * s - p + t * d for o, t, _, s, p, d in zip(place, taps, *self.window)]
        plan.assign(patches, self.x.get([*outer, *under]))

    def compute_gradient(self, plan: Plan) -> None:
        """Each source element looks, for each tap, for the window that has it there."""
        taps, rank = self.window.taps, len(self.window.kernel)
        outputs, on_stride = [], TRUE
        for i, t, k, s, p, d in zip(self.x.axes[-rank:], taps, *self.window):
            lead = -(-k * d // s)  # in windows; keeps the dividend from being negative
            start = i + p - t * d + lead * s
            outputs.append(start // s - lead)
            if s > 1:
                on_stride &= equal(start // s * s, start)
        dy = self._by_tap(plan.gradient(self.y)).get([*self.x.axes[:-rank], *taps, *outputs])
        plan.add_gradient(self.x, sum_over(taps, where(on_stride, dy, 0)))
