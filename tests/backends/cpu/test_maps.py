import numpy as np
import pytest

from netconf.backends.reference.backend import ReferenceBackend
from tests.support.random_plans import RandomPlan
from tests.support.targets import GEOMETRIES, cpu


@pytest.mark.parametrize("seed", range(40))
def test_random_maps(seed):
    plan, geometry = RandomPlan(np.random.default_rng(seed)), GEOMETRIES[seed % len(GEOMETRIES)]
    for found, expected in zip(plan.results_on(cpu(geometry)), plan.results_on(ReferenceBackend())):
        np.testing.assert_array_equal(found, expected)
