"""Winograd's method: its algebra, and that the convolutions which take it agree with the float64 reference."""

import numpy as np
import pytest

from netconf.backends.cpu.emit.kernel import Chain
from netconf.backends.cpu.winograd.minimal_filters import PRODUCT_COUNTS, apply_along_axes, minimal_filter, transposed
from netconf.backends.cpu.winograd.tiling import Tiling, choose_tiling
from netconf.plan.ops import Convolution
from netconf.plan.tensor import Tensor
from netconf.plan.window import Window
from tests.support.checks import assert_close, check_agreement, check_training, opened
from tests.support.draws import normal
from tests.support.guard_bands import GuardedAllocator, cpu_with
from tests.support.jobs import fields, inputs, job, layer
from tests.support.layer_cases import convolution_case
from tests.support.net_cases import NetCase
from tests.support.plans import cpu_stages, noting_plans, training_plan, variants_in
from tests.support.targets import GEOMETRIES, cpu, target_for

FILTERS = [(count + 1 - taps, taps) for count in PRODUCT_COUNTS for taps in range(2, count)]
# The input's shape, the filters, the kernel, the stride, the padding, the dilation and the groups.
CONVOLUTIONS = {
    "many tiles": ((40, 16, 31, 30), 16, 3, 1, 1),
    "several rounds": ((24, 200, 15, 13), 170, 3, 1, 1),
    "odd channels, no padding": ((3, 37, 19, 22), 51, 3),
    "5x5 in groups": ((6, 48, 13, 14), 72, 5, 1, 2, 1, 2),
    "dilated, wide padding": ((2, 64, 23, 17), 48, 3, 1, (5, 2), (2, 3)),
    "7x1": ((5, 64, 17, 9), 64, (7, 1), 1, (3, 0)),
    "1-d": ((9, 64, 301), 80, 5, 1, 1),
    "3-d": ((2, 32, 7, 10, 12), 32, 3, 1, 1),
}


@pytest.mark.parametrize(("outputs", "taps"), FILTERS)
def test_a_minimal_filter_correlates(outputs, taps):
    from_inputs, from_weights, to_outputs = map(np.array, minimal_filter(outputs, taps))
    rng = np.random.default_rng(0)
    x, w = rng.normal(size=outputs + taps - 1), rng.normal(size=taps)
    np.testing.assert_allclose(to_outputs @ ((from_weights @ w) * (from_inputs @ x)), np.correlate(x, w), atol=1e-12)


@pytest.mark.parametrize(("outputs", "taps"), FILTERS)
def test_sharing_work_changes_no_transform(outputs, taps):
    for rows, columns in zip(minimal_filter(outputs, taps), minimal_filter(4, 3)):
        for a, b in ((rows, columns), (transposed(rows), transposed(columns))):
            block = np.random.default_rng(0).normal(size=(len(a[0]), len(b[0])))
            expected = np.array(a) @ block @ np.array(b).T
            np.testing.assert_allclose(apply_along_axes([a, b], block.ravel().tolist()), expected.ravel(), atol=1e-12)


@pytest.mark.parametrize("name", CONVOLUTIONS)
def test_a_convolution_agrees(name):
    geometry = GEOMETRIES[list(CONVOLUTIONS).index(name) % len(GEOMETRIES)]
    case, device = (
        convolution_case(np.random.default_rng(0), *CONVOLUTIONS[name]),
        cpu_with(GuardedAllocator(), geometry),
    )
    plans = noting_plans(device)
    check_agreement(case, device)
    device.allocator.check()
    for plan in plans:
        assert "planes_to_tiles" in {each.emit.__name__ for each in variants_in(cpu_stages(plan, device.target))}


def residual_net(shape):
    rng, conf = np.random.default_rng(0), fields(convolution_conf={"num_filters": shape[1], "pad": 1})
    text = job(
        inputs(label=shape[:1], x=shape),
        layer("a", "kConvolution", conf=conf),
        layer("norm", "kBatchNorm"),
        layer("in", "kTanh"),
        layer("b", "kConvolution", conf=conf),
        layer("sum", "kEltwise", ["b", "in"]),
        layer("pool", "kPooling", conf="pooling_conf { pool: AVG kernel: 4 stride: 4 }"),
        layer("ip", "kInnerProduct", conf="innerproduct_conf { num_output: 3 }"),
        layer("loss", "kSoftmaxLoss", ["ip", "label"]),
        settings="updater { momentum: 0.9 learning_rate { base_lr: 0.001 } }",
    )
    return NetCase(text, [{"x": normal(rng, shape), "label": rng.integers(3, size=shape[0])} for _ in range(2)])


@pytest.mark.parametrize(("shape", "chained"), [((36, 30, 30, 29), True), ((2, 70, 16, 15), False)])
def test_epilogues_with_sums_and_residuals_agree(shape, chained):
    case = residual_net(shape)
    stages = cpu_stages(training_plan(case), target_for("host"))
    assert "planes_to_tiles" in {each.emit.__name__ for each in variants_in(stages)}
    assert any(isinstance(work, Chain) for stage in stages for work in stage) == chained
    check_training(case, device := cpu_with(GuardedAllocator(), threads=2))
    device.allocator.check()


@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_a_value_that_is_not_finite_spoils_its_own_results_and_no_distant_ones(value):
    case = convolution_case(np.random.default_rng(0), *CONVOLUTIONS["many tiles"])
    case.sources[0][7, 3, 0, 0] = value
    with opened(case, cpu()) as net:
        y = net.forward(case.feed)["y"]
    assert not np.isfinite(y[7, :, :2, :2]).any()
    y[7, :, :6, :6] = case.expected[7, :, :6, :6]  # the largest tile
    assert_close(y, case.expected)


def test_pixels_are_fetched_ahead_only_within_the_image():
    tiling = Tiling(batch=2, extent=(9, 30), size=(4, 4), kernel=(3, 3), dilation=(1, 1))
    tiles = tiling.outputs(tiling.count + 5)
    assert tiles.ahead.max() + tiles.fetched == 2 * 9 * 30


@pytest.mark.parametrize(("dilation", "is_tiled"), [(2, True), (600, False)])
def test_tiles_whose_offsets_would_overflow_are_not_chosen(dilation, is_tiled):
    x, w = Tensor.new((1, 512, 2000, 2000)), Tensor.new((512, 512, 3, 3))
    op = Convolution("y", x, w, x.twin(), Window((3, 3), (1, 1), (dilation,) * 2, (dilation,) * 2))
    assert (choose_tiling(target_for("host"), op) is not None) == is_tiled
