"""The default boxes of a single-shot detector."""

import functools
import math

import numpy as np

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.views import unflattened
from netconf.layers.windows import per_axis
from netconf.plan.functions import equal, maximum, minimum, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kPriorBox")
class PriorBox(Layer):
    """The default boxes of a single-shot detector, for each place of its first source, and their variances."""

    conf_field = "priorbox_conf"
    source_count = (1, 2)
    mixes_samples = True  # one output serves the whole batch

    def setup(self) -> None:
        self.expect_rank(4, 4, "(N, C, H, W)")
        self._check_settings()
        places = self.x.shape[2:]
        self._image = per_axis(self, "image_size", 2) or self.sources[-1].shape[2:]
        if len(self._image) != 2 or not (self.sources[1:] or self.conf.image_size):
            raise self.source_error(
                "an image (N, C, H, W) as the second source, or an image_size", len(self.sources) - 1
            )
        self._step = per_axis(self, "step", 2) or tuple(pixels / count for pixels, count in zip(self._image, places))
        self._grid = (*places, self._corners.shape[0], 2, 2)
        self.add_output((1, 2, math.prod(self._grid)))

    def _check_settings(self) -> None:
        conf = self.conf
        self.required("min_size")
        if len(conf.max_size) not in (0, len(conf.min_size)):
            raise conf.error(f"expected none, or one for each min_size, found {len(conf.max_size)}", "max_size")
        for index, (low, high) in enumerate(zip(conf.min_size, conf.max_size)):
            if high < low:
                raise conf.error(f"expected at least the min_size, {low:g}, found {high:g}", "max_size", index)
        if len(conf.variance) not in (0, 1, 4):
            raise conf.error(f"expected 1 or 4 values, found {len(conf.variance)}", "variance")

    def _widths_and_heights(self) -> list[tuple[float, float]]:
        ratios, boxes = [1.0], []
        for ratio in self.conf.aspect_ratio:
            if all(abs(ratio - known) >= 1e-6 for known in ratios):
                ratios += [ratio, 1 / ratio] if self.conf.flip else [ratio]
        for index, side in enumerate(self.conf.min_size):
            squares = [side, *(math.sqrt(side * larger) for larger in self.conf.max_size[index : index + 1])]
            boxes += [(each, each) for each in squares]
            boxes += [(side * math.sqrt(ratio), side / math.sqrt(ratio)) for ratio in ratios[1:]]
        return boxes

    # These two hold for every shape, so a detector that sees many image sizes keeps nothing for each.

    @functools.cached_property
    def _corners(self) -> Tensor:
        """For each box, its first and its last corner: how many pixels across and down from the centre they lie."""
        halves = np.array(self._widths_and_heights()) / 2
        corners = np.stack([-halves, halves], 1)
        return Tensor.row_major(corners.shape).persistent(lambda: corners)

    @functools.cached_property
    def _variances(self) -> Tensor:
        return Tensor.row_major((2, 2)).persistent(lambda: np.resize(self.conf.variance or [0.1], (2, 2)))

    def compute_feature(self, plan: Plan) -> None:
        boxes, variances = (unflattened(half, 2, self._grid) for half in self.y.pieces(1, 2))
        _, _, row, column, box, corner, direction = boxes.axes
        down, across = (
            ((place + self.conf.offset) * step + self._corners[box, corner, direction]) / pixels
            for place, step, pixels in zip((row, column), self._step, self._image)
        )
        share = where(equal(direction, 0), across, down)
        plan.assign(boxes, minimum(maximum(share, 0), 1) if self.conf.clip else share)
        plan.assign(variances, self._variances[corner, direction])
