"""The cpu back end against the float64 reference, with each tile geometry."""

import pytest

from tests.support.checks import check_agreement, check_passes, check_training
from tests.support.layer_cases import LARGE_CASES, draw_large, draw_layer, layer_seeds
from tests.support.net_cases import draw_net
from tests.support.targets import GEOMETRIES, cpu

pytestmark = pytest.mark.parametrize("geometry", GEOMETRIES)


def own_seed(seed, geometry):
    """Each geometry draws other cases, which finds more for the same time spent compiling."""
    return seed * len(GEOMETRIES) + GEOMETRIES.index(geometry)


@pytest.mark.parametrize(("type", "seed"), layer_seeds(2))
def test_layer(type, seed, geometry):
    check_agreement(draw_layer(type, own_seed(seed, geometry)), cpu(geometry))


@pytest.mark.parametrize("name", LARGE_CASES)
def test_large_layer(name, geometry):
    check_agreement(draw_large(name), cpu(geometry))


@pytest.mark.parametrize("seed", range(3))
def test_training_a_whole_net(seed, geometry):
    check_training(draw_net(own_seed(seed, geometry)), cpu(geometry))


def test_reading_blobs_inside_a_whole_net(geometry):
    check_passes(draw_net(own_seed(0, geometry)), cpu(geometry))
