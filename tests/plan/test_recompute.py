"""A map computes a cheap value again in place of reading it, but only where that must give the same."""

import numpy as np
import pytest

from netconf.plan.expr import Kind, cast
from netconf.plan.functions import equal, exp, maximum, where
from netconf.plan.plan import Plan
from netconf.plan.recompute import recompute
from netconf.plan.tensor import Tensor
from tests.support.draws import normal
from tests.support.plans import run_plan
from tests.support.targets import cpu

SHAPE = (1024, 16)


class Rectifier(Plan):
    """Has stored y, a cheap function of x and of a small scale."""

    def __init__(self, function=lambda value: maximum(value, 0), dtype="float32"):
        super().__init__()
        self.x, self.scale, self.y = Tensor.new(SHAPE), Tensor.new(SHAPE[1:]), Tensor.new(SHAPE, dtype)
        self.assign(self.y, function(self.x * self.scale[self.x.axes[1]]))

    def reads_y_for(self, value, target=None):
        self.assign(target or self.x.twin(), value)
        return self.y.buffer in list(recompute(self.ops))[-1].reads


def test_a_value_is_computed_again_from_what_is_read_anyway():
    plan = Rectifier()
    assert not plan.reads_y_for(where(plan.y > 0, plan.x, 0))
    assert plan.reads_y_for(plan.y * 2)
    assert plan.reads_y_for(plan.y * plan.x, target=plan.x)


@pytest.mark.parametrize("changed", ["x", "scale", "y"])
def test_a_formula_is_forgotten_when_any_part_of_its_buffers_changes(changed):
    plan = Rectifier()
    plan.assign(getattr(plan, changed).narrow(0, 3, 1), 1.0)
    assert plan.reads_y_for(plan.y * plan.x)


@pytest.mark.parametrize("plan", [Rectifier(exp), Rectifier(dtype="bfloat16")], ids=["slow", "rounded"])
def test_a_slow_or_rounded_value_is_read(plan):
    assert plan.reads_y_for(plan.y * plan.x)


def test_values_that_tie_still_do():
    """Whether a multiply is fused with an add depends on what else uses the product."""
    plan, x, z = Plan(), Tensor.new(SHAPE), Tensor.new(SHAPE)
    plan.assign(y := x.twin(), x * z + x)
    plan.assign(copy := Tensor.row_major(SHAPE[::-1]), y.T)
    ties, product = plan.keep(x.twin()), plan.keep(x.twin())
    plan.assign_together((ties, cast(equal(y, copy.T), Kind.FLOAT)), (product, x * z))
    rng = np.random.default_rng(0)
    assert run_plan(plan, cpu(), {x: normal(rng, SHAPE), z: normal(rng, SHAPE)}).read(ties).all()
