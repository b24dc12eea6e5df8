"""The vector maths against NumPy's in float64."""

import numpy as np
import pytest

from netconf.plan import functions
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from tests.support.targets import cpu

pytestmark = pytest.mark.parametrize("geometry", ["host", "AVX2"])

ROUNDING, TINY, HUGE = 2.0**-24, float(np.finfo(np.float32).tiny), float(np.finfo(np.float32).max)
POSITIVE = np.concatenate([np.geomspace(TINY, HUGE, 20001), np.linspace(0.25, 4, 20001)])


def computed(geometry, formula, values):
    plan, x = Plan(), Tensor.new((len(values),))
    plan.assign(y := plan.keep(x.twin()), formula(x))
    program = cpu(geometry).compile(plan)
    program.write(x, values)
    program.run()
    return program.read(y)


@pytest.mark.parametrize(
    ("name", "values", "roundings"),
    [
        ("exp", np.linspace(-87.3, 88.3, 100001), 4),
        ("exp", np.linspace(88.3, 88.72, 1001), 16),  # past 2**127.5 the series covers twice its usual range
        ("log", POSITIVE, 6),
        ("tanh", np.concatenate([POSITIVE, -POSITIVE]), 12),  # 1 - 0.7 magnifies errors where the series ends
        ("sqrt", POSITIVE, 1),
    ],
)
def test_accuracy(geometry, name, values, roundings):
    x = values.astype(np.float32).astype(np.float64)
    found = computed(geometry, getattr(functions, name), x)
    np.testing.assert_allclose(found, getattr(np, name)(x), rtol=roundings * ROUNDING)


@pytest.mark.parametrize("exponent", [0, 1 / 3, 0.5, 0.75, 1, 2, 2.5, -0.6, -0.75])
def test_power(geometry, exponent):
    x = np.geomspace(1e-6, 1e6, 10001).astype(np.float32).astype(np.float64)
    found = computed(geometry, lambda x: functions.power(x, exponent) + 0 * x, x)
    roundings = 6 * (1 + np.abs(exponent * np.log(x)))  # exp magnifies the logarithm's error
    assert (np.abs(found / x**exponent - 1) <= roundings * ROUNDING).all()


@pytest.mark.parametrize(
    ("formula", "pairs"),
    [
        (
            functions.exp,
            {0: 1, -np.inf: 0, -HUGE: 0, -110: 0, 88.73: np.inf, 89.5: np.inf, HUGE: np.inf, np.inf: np.inf},
        ),
        (functions.log, {1: 0, 0: -np.inf, -1: np.nan, -np.inf: np.nan, np.inf: np.inf}),
        (functions.tanh, {0: 0, 20: 1, -20: -1, np.inf: 1, -np.inf: -1}),
        (lambda x: functions.power(x, 1 / 3), {0: 0, 1: 1, np.inf: np.inf}),
    ],
    ids=["exp", "log", "tanh", "power"],
)
def test_special_values(geometry, formula, pairs):
    np.testing.assert_array_equal(computed(geometry, formula, [*pairs, np.nan]), [*pairs.values(), np.nan])
