"""Pooling in one to three dimensions, with one window or a pyramid of them."""

import math

from netconf.layers.layer import Layer
from netconf.layers.pools import AveragePool, DrawnPool, MaxPool, Pool, PowerPool, WeightedPool
from netconf.layers.registry import serves
from netconf.layers.views import unflattened
from netconf.layers.windows import count_windows, expect_spatial_source, read_window, whole_window
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from netconf.plan.window import Window


def _make_pool(layer: Layer, y: Tensor, window: Window, counts_padding: bool = True, draw: int = 0) -> Pool:
    x = layer.x
    match layer.conf.pool:
        case "MAX":
            return MaxPool(x, y, window)
        case "AVG":
            return AveragePool(x, y, window, counts_padding)
        case "LP" if layer.conf.p_value > 1:
            return PowerPool(x, y, window, layer.conf.p_value)
        case "STOCHASTIC":
            return DrawnPool(x, y, window, layer.random, draw) if layer.training else WeightedPool(x, y, window)
    return Pool(x, y, window)


@serves("kPooling", "kCPooling", "kCudnnPool")
class Pooling(Layer):
    conf_field = "pooling_conf"

    def setup(self) -> None:
        expect_spatial_source(self)
        sizes = self.x.shape[2:]
        self.window = whole_window(sizes) if self.conf.global_pool else read_window(self, sizes, dilated=False)
        self.add_output((*self.x.shape[:2], *count_windows(self, self.window, self.conf.convention)))
        if len(self.output_names) > 1 and self.conf.pool == "MAX":
            self.add_output(self.y.shape)

    @property
    def counts_padding(self) -> bool:
        return self.conf.count_include_pad if self.conf.has("count_include_pad") else self.type != "kCudnnPool"

    def compute_feature(self, plan: Plan) -> None:
        self._pool = _make_pool(self, self.y, self.window, self.counts_padding)
        self._pool.forward(plan)
        if self.outputs[1:] and isinstance(self._pool, MaxPool):
            plan.assign(self.outputs[1].tensor, self._pool.winners)

    def compute_gradient(self, plan: Plan) -> None:
        plan.add_gradient(self.x, self._pool.gradient(plan, plan.gradient(self.y)))


@serves("kSPP")
class PyramidPooling(Layer):
    """Pools each channel into 1, 2, 4, ... bins along each axis, and joins the results."""

    conf_field = "spp_conf"

    def setup(self) -> None:
        expect_spatial_source(self)
        self.windows = [self._window(2**level) for level in range(self.required("pyramid_height"))]
        self.level_shapes = [(*self.x.shape[:2], *count_windows(self, each, "CEIL_INSIDE")) for each in self.windows]
        joined = self.x.shape[0], sum(math.prod(shape[1:]) for shape in self.level_shapes)
        self.add_output(joined if self.level_shapes[1:] else self.level_shapes[0])

    def _window(self, bins: int) -> Window:
        sizes = self.x.shape[2:]
        kernel = tuple(-(-size // bins) for size in sizes)
        pad = tuple((k * bins - size + 1) // 2 for k, size in zip(kernel, sizes))
        if any(p >= k for p, k in zip(pad, kernel)):
            raise self.source_error(f"a source that fills {bins} bins along each spatial axis")
        return Window(kernel, kernel, pad, (1,) * len(sizes))

    def _levels(self, joined: Tensor) -> list[Tensor]:
        levels, start = [], 0
        for shape in self.level_shapes:
            level = joined.as_matrix().narrow(1, start, math.prod(shape[1:]))
            start += level.shape[1]
            levels.append(unflattened(level, 1, shape[1:]))
        return levels

    def compute_feature(self, plan: Plan) -> None:
        self._pools = []
        for index, (level, window) in enumerate(zip(self._levels(self.y), self.windows)):
            self._pools.append(pool := _make_pool(self, Tensor.new(level.shape), window, draw=index))
            pool.forward(plan)
            plan.assign(level, pool.y)

    def compute_gradient(self, plan: Plan) -> None:
        for pool, level in zip(self._pools, self._levels(plan.gradient(self.y))):
            plan.add_gradient(self.x, pool.gradient(plan, plan.reshape(level, level.shape)))
