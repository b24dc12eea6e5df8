import pytest

from netconf.plan.expr import TRUE, axis
from netconf.plan.functions import equal, inside, sum_over
from netconf.plan.loops import as_loops
from netconf.plan.ops import Map
from netconf.plan.tensor import Tensor

X = Tensor.new((2, 3, 4, 5))


def test_equal_formulas_are_one_object():
    i, j = X.axes[:2]
    assert X * 2 + 1 is 1 + 2 * X
    assert (i + 1) * 3 + j - 3 is j + i * 3


def test_a_formula_cannot_branch():
    with pytest.raises(TypeError, match="use where"):
        max(X, 0)


def test_a_value_must_fit_its_target():
    with pytest.raises(ValueError, match="an axis that its target lacks"):
        Map.assigning((Tensor.new((2, 3)), X))


def test_nothing_varies_along_an_axis_of_one():
    assert not equal(axis(0, 1), 0).axes


def test_a_reduction_hides_its_axes():
    assert sum_over(X.axes[2:], X).axes == set(X.axes[:2])


def test_bounds_are_checked_only_where_they_can_fail():
    i = axis(0, 4)
    assert inside([2 * i + 1], [8]) is TRUE
    assert inside([i - 1], [4]) is (i - 1 >= 0)
    assert inside([i + 1], [4]) is (i + 1 < 4)


@pytest.mark.parametrize(
    ("value", "sizes"), [(X + 1, [120]), (X + Tensor.new((1, 3)), [40, 3]), (Tensor.row_major(X.shape), [2, 20, 3])]
)
def test_loops_are_merged_where_every_address_allows(value, sizes):
    assert [each.size for each in as_loops(Map.assigning((X.twin(), value))).axes] == sizes
