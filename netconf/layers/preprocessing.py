"""Layers that prepare raw images: cropping, mirroring and scaling."""

import math

import numpy as np

from netconf.data.fields import blame
from netconf.data.readers.mean_image import read_mean_image
from netconf.layers.cropping import Crops
from netconf.layers.ignored import note_ignored
from netconf.layers.inputs import ReadsFiles
from netconf.layers.layer import Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Term
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor


@serves("kImagePreprocess")
class ImagePreprocess(Layer):
    conf_field = "rgbimage_conf"
    takes_centre = False  # outside training; otherwise the top left corner

    def setup(self) -> None:
        shape, side = self.x.shape, self.conf.cropsize
        if self.type == "kImagePreprocess":
            note_ignored(self.conf, "meanfile")
        if side or self.conf.mirror:
            self.expect_rank(4, 4, "(N, C, H, W)")
        if side and side > min(shape[2:]):
            raise self.source_error(f"images of at least the cropsize, {side} x {side}")
        self.add_output((*shape[:2], side, side) if side else shape)

    def centred(self, *indices: Term) -> Expr:
        """An element of the source, less the mean."""
        return self.x[indices]

    def compute_feature(self, plan: Plan) -> None:
        shapes, flips = (self.x.shape, self.y.shape), self.training and self.conf.mirror
        self._crops = Crops(
            plan, self.random, *shapes, at_random=self.training, mirror=flips, centred=self.takes_centre
        )
        plan.assign(self.y, self.centred(*self._crops.in_whole(self.y.axes)) * self.conf.scale)

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.x, plan.gradient(self.y).get(self._crops.in_crop(self.x.axes)) * self.conf.scale)


@serves("kRGBImage")
class RGBImage(ImagePreprocess, ReadsFiles):
    _mean: Tensor | None = None
    takes_centre = True

    def centred(self, *indices: Term) -> Expr:
        return self.x[indices] - self._mean_image()[0, *indices[1:]] if self.conf.meanfile else self.x[indices]

    def statistics(self) -> dict[str, np.ndarray]:
        def read() -> np.ndarray:
            path = self.conf.find_file("meanfile")
            with blame(self.conf, "meanfile"):
                return read_mean_image(path, self.x.shape[1:])

        name = self.conf.meanfile
        return {name: self.job_data.statistic(name, self.x.shape[1:], read)} if name else {}

    def _mean_image(self) -> Tensor:
        shape = self.x.shape[1:]
        if self._mean is None or self._mean.shape[1:] != shape:
            values = self.statistics()[self.conf.meanfile]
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
