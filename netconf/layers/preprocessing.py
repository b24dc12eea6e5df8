"""Layers that prepare raw images: cropping, mirroring and scaling."""

import math

from netconf.data.formats import blame
from netconf.data.mean_image import read_mean_image
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.functions import where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kImagePreprocess")
class ImagePreprocess(Layer):
    conf_field = "rgbimage_conf"

    def setup(self) -> None:
        shape, side = self.x.shape, self.conf.cropsize
        if side or self.conf.mirror:
            self.expect_rank(4, 4, "(N, C, H, W)")
        if side and side > min(shape[2:]):
            raise self.source_error(f"images of at least the cropsize, {side} x {side}")
        self.add_output((*shape[:2], side, side) if side else shape)

    def fixed_start(self, slack: int) -> int:
        """Where the crop starts outside training, on an axis that is longer than the crop by `slack`."""
        return 0

    def centred(self, *indices: Term) -> Expr:
        """An element of the source, less the mean."""
        return self.x[indices]

    def _uniform(self, draw: int) -> Expr:
        """One number for each image."""
        return self.random.uniform(Tensor.new(self.x.shape[:1]), draw)

    def _start(self, plan: Plan, dim: int) -> Term:
        slack = self.x.shape[dim] - self.y.shape[dim]
        if self.training and slack:
            return plan.store(cast(self._uniform(draw=dim) * (slack + 1), Kind.INDEX))
        return self.fixed_start(slack)

    def _mirrored(self, indices: list[Expr]) -> list[Expr]:
        """A place in the crop, with its column reflected in the images that are flipped."""
        if self._flipped is None:
            return indices
        *others, column = indices
        return [*others, where(self._flipped > 0, self.y.shape[-1] - 1 - column, column)]

    def compute_feature(self, plan: Plan) -> None:
        self._starts = [self._start(plan, dim) for dim in range(self.x.rank)]
        flips = self.training and self.conf.mirror
        self._flipped = plan.store(cast(self._uniform(draw=0) * 2, Kind.INDEX)) if flips else None
        place = (index + start for index, start in zip(self._mirrored(list(self.y.axes)), self._starts))
        plan.assign(self.y, self.centred(*place) * self.conf.scale)

    def compute_gradient(self, plan: Plan) -> None:
        place = self._mirrored([index - start for index, start in zip(self.x.axes, self._starts)])
        plan.add_gradient(self.x, plan.gradient(self.y).get(place) * self.conf.scale)


@serves("kRGBImage")
class RGBImage(ImagePreprocess):
    _mean: Tensor | None = None

    def fixed_start(self, slack: int) -> int:
        return slack // 2

    def centred(self, *indices: Term) -> Expr:
        return self.x[indices] - self._mean_image()[0, *indices[1:]] if self.conf.meanfile else self.x[indices]

    def _mean_image(self) -> Tensor:
        shape = self.x.shape[1:]
        if self._mean is None or self._mean.shape[1:] != shape:
            path = self.conf.find_file("meanfile")
            with blame(self.conf, "meanfile"):
                values = read_mean_image(path, shape)
            self._mean = Tensor.new((1, *shape)).persistent(lambda: values)
        return self._mean


@serves("kMnist")
class Mnist(Layer):
    conf_field = "mnist_conf"

    def setup(self) -> None:
        pixels = math.prod(self.x.shape[1:])
        side = math.isqrt(pixels)
        if self.x.rank < 2 or side * side != pixels or self.x.shape[-1] not in (side, pixels):
            raise self.source_error("square images with one channel")
        if self.conf.resize not in (0, side):
            text = f"resizing is not supported: expected 0 or the images' side, {side}, found {self.conf.resize}"
            raise self.conf.error(text, "resize")
        if not self.conf.norm_a:
            raise self.conf.error("expected a divisor, found 0", "norm_a")
        self.add_output((self.x.shape[0], 1, side, side))

    def compute_feature(self, plan: Plan) -> None:
        plan.assign(self.y, plan.reshape(self.x, self.y.shape) / self.conf.norm_a - self.conf.norm_b)

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.x, plan.reshape(plan.gradient(self.y), self.x.shape) / self.conf.norm_a)
