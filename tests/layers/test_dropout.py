import numpy as np
import pytest

from tests.support.jobs import inputs, job, layer, open_net
from tests.support.targets import cpu

ONES = {"x": np.ones((10, 19, 23, 23))}
SPREAD = 0.5 / ONES["x"].size ** 0.5  # the most that a share of the elements deviates by


def two_layers(ratio=0.5, seed=0, device="reference", phase="train"):
    layers = [layer(name, "kDropout", ["x"], f"dropout_conf {{ dropout_ratio: {ratio} }}") for name in "ab"]
    return open_net(job(inputs(x=ONES["x"].shape), *layers, settings=f"seed: {seed}"), device, phase)


def kept(net, name="a"):
    return net.forward(ONES)[name] != 0


def assert_independent(a, b):
    assert np.mean(a == b) == pytest.approx(0.5, abs=4 * SPREAD)


@pytest.mark.parametrize("ratio", [0.01, 0.3, 0.5, 0.95])
def test_drops_the_share_asked_for(ratio):
    assert 1 - kept(two_layers(ratio)).mean() == pytest.approx(ratio, abs=8 * SPREAD * (ratio * (1 - ratio)) ** 0.5)


def test_masks_are_the_same_on_every_back_end():
    first, *others = (two_layers(seed=2**32 - 1, device=d) for d in ("reference", "reference:float64", cpu()))
    for _ in range(2):
        mask = kept(first)
        assert all(np.array_equal(kept(net), mask) for net in others)


def test_masks_are_independent_between_layers_passes_and_seeds():
    net = two_layers()
    mask = kept(net)
    assert_independent(mask, kept(net))
    assert_independent(mask, kept(two_layers(), "b"))
    assert_independent(mask, kept(two_layers(seed=1)))


@pytest.mark.parametrize("axis", range(4))
def test_neighbours_are_independent(axis):
    mask = kept(two_layers())
    assert_independent(mask, np.roll(mask, 1, axis))


def test_backward_uses_the_mask_of_the_last_forward():
    net = two_layers()
    kept(net)
    y = net.forward(ONES)["a"]
    np.testing.assert_array_equal(net.backward({"a": ONES["x"]})["x"], y)


@pytest.mark.parametrize("phase", ["validation", "test"])
def test_drops_nothing_outside_training(phase):
    np.testing.assert_array_equal(two_layers(phase=phase).forward(ONES)["a"], ONES["x"])
