"""Resizing by linear interpolation, one axis after another."""

from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.layers.views import resized
from netconf.layers.windows import expect_spatial_source, per_axis
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.functions import absolute, clamped, maximum, sum_over, window_axes
from netconf.plan.plan import Plan
from netconf.plan.tensor import MAX_ELEMENTS, Shape, Tensor


@serves("kInterp")
class Interp(Layer):
    """Resizes the spatial axes by linear interpolation, with the corners fixed."""

    conf_field = "interp_conf"
    source_count = (1, 2)  # the second gives only its size

    def setup(self) -> None:
        expect_spatial_source(self)
        self._cropped, crop = self.x, self.conf.crop_begin + self.conf.crop_end
        if min(self.x.shape[2:]) <= crop:
            raise self.source_error(f"a source with more than the {crop} cropped places along each spatial axis")
        for dim in range(2, self.x.rank):
            self._cropped = self._cropped.narrow(dim, self.conf.crop_begin, self.x.shape[dim] - crop)
        sizes = self._new_sizes()
        if any(2 * (old + 1) * (new + 1) > MAX_ELEMENTS for old, new in zip(self._cropped.shape[2:], sizes)):
            raise self.source_error(f"shorter axes, to resize them to {sizes}")
        self.add_output((*self.x.shape[:2], *sizes))

    def _new_sizes(self) -> Shape:
        conf = self.conf
        if (len(self.sources) > 1) + conf.has("size") + (conf.has("zoom") or conf.has("shrink")) > 1:
            raise conf.error("expected one of a second source, a size, or zoom and shrink; found several")
        if len(self.sources) > 1:
            if self.sources[1].tensor.rank != self.x.rank:
                raise self.source_error(f"a second source with {self.x.rank} axes", 1)
            return self.sources[1].shape[2:]
        scaled = tuple((size - 1) // conf.shrink * conf.zoom + 1 for size in self._cropped.shape[2:])
        return per_axis(self, "size", self.x.rank - 2) or scaled

    def compute_feature(self, plan: Plan) -> None:
        tensor = self._cropped
        for dim in range(2, self.x.rank):
            after = self.y if dim == self.x.rank - 1 else Tensor.new(resized(tensor.shape, dim, self.y.shape[dim]))
            plan.assign(after, _interpolated(tensor, after.axes, dim))
            tensor = after

    def compute_gradient(self, plan: Plan) -> None:
        gradient = plan.gradient(self.y)
        for dim in reversed(range(2, self.x.rank)):
            before = Tensor.new(resized(gradient.shape, dim, self._cropped.shape[dim]))
            plan.assign(before, _gathered(gradient, before.axes, dim))
            gradient = before
        plan.add_gradient(self._cropped, gradient)


def _replaced(axes: tuple[Expr, ...], dim: int, index: Term) -> tuple[Term, ...]:
    return *axes[:dim], index, *axes[dim + 1 :]


def _interpolated(x: Tensor, axes: tuple[Expr, ...], dim: int) -> Expr:
    """Output o lies at o · (old - 1) / (new - 1). Whole numbers keep that exact."""
    old, gaps = x.shape[dim], max(axes[dim].size - 1, 1)
    scaled = axes[dim] * (old - 1)
    below = scaled // gaps
    low, high = (x[_replaced(axes, dim, index)] for index in (below, clamped(below + 1, old)))
    return low + (high - low) * ((scaled - below * gaps) / gaps)


def _gathered(dy: Tensor, axes: tuple[Expr, ...], dim: int) -> Expr:
    """What each source element gets from the outputs that lie less than one place from it."""
    i, gaps = axes[dim], max(dy.shape[dim] - 1, 1)
    if i.size == 1:
        (o,) = every = window_axes([dy.shape[dim]])
        return sum_over(every, dy[_replaced(axes, dim, o)])
    reach = -(-gaps // (i.size - 1))
    (j,) = near = window_axes([2 * reach + 1])
    o = i * gaps // (i.size - 1) + j - reach
    distance = absolute(cast(o * (i.size - 1) - i * gaps, Kind.FLOAT)) / gaps
    return sum_over(near, maximum(1 - distance, 0) * dy.get(_replaced(axes, dim, o)))
