"""Pruning and fusion."""

import numpy as np
import pytest

from netconf.backends.reference.backend import ReferenceBackend
from netconf.plan.fuse import fuse, optimise
from netconf.plan.ops import Convolution, Map, MatMul
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of, prune
from netconf.plan.tensor import Tensor
from tests.support.net_cases import draw_net
from tests.support.plans import SMALL_NET, small_net, training_plan


def tensors(count):
    return [Tensor.new((4, 4)) for _ in range(count)]


def test_the_first_layer_computes_no_gradient_for_its_input():
    plan = training_plan(SMALL_NET)
    ops = optimise(plan.ops, plan.results)
    assert [op.result for op in ops if isinstance(op, Convolution)] == ["y", "w"]
    assert sum(isinstance(op, MatMul) for op in ops) == 3


def test_nothing_flows_back_to_frozen_layers():
    plan = training_plan(small_net("frozen: true"))
    ops = prune(plan.ops, plan.results)
    assert {op.origin.layer for op in ops if op.origin.part != "forward"} == {"ip", "loss"}
    assert sum(isinstance(op, MatMul) for op in ops) == 2


def test_pruning_keeps_what_is_wanted_or_persistent():
    plan, (x, other, wanted, unwanted), state = Plan(), tensors(4), Tensor.new((4, 4)).persistent()
    plan.assign_together((plan.keep(wanted), x + 1), (unwanted, other + 1))
    plan.assign(state, state + x)
    plan.matmul(x, other)
    ops = prune(plan.ops, plan.results)
    assert [op.writes for op in ops] == [{wanted.buffer}, {state.buffer}]
    assert inputs_of(ops, plan.results) == {x.buffer}


@pytest.mark.parametrize("keep_middle", [False, True])
def test_a_chain_becomes_one_map_that_stores_only_what_is_wanted(keep_middle):
    plan, (x, middle, y) = Plan(), tensors(3)
    plan.assign(plan.keep(middle) if keep_middle else middle, x * 2)
    plan.assign(plan.keep(y), middle + 1)
    (op,) = optimise(plan.ops, plan.results)
    assert (op.reads, op.writes) == ({x.buffer}, plan.results)


def test_normalising_fuses_with_the_activation():
    plan = training_plan(SMALL_NET)
    forward = {op.origin.layer for op in optimise(plan.ops, plan.results) if op.origin.part == "forward"}
    assert "norm" in forward
    assert "relu" not in forward


def test_a_map_that_reads_other_points_is_not_fused():
    plan, (x, middle, y) = Plan(), tensors(3)
    plan.assign(middle, x * 2)
    plan.assign(y, middle + middle.T)
    assert len(fuse(plan.ops)) == 2


def test_a_map_that_reads_a_sum_is_not_fused_with_it():
    plan, (x, y) = Plan(), tensors(2)
    plan.assign(y, x - plan.sum(x, x.axes[:1]))
    assert len(fuse(plan.ops)) == 2


def test_an_update_does_not_overtake_a_reader_of_the_old_values():
    plan, (x, y), weight = Plan(), tensors(2), Tensor.new((4, 4)).persistent()
    plan.assign(y, x * 2)
    plan.matmul(x, weight)
    plan.assign(weight, weight - y)
    assert [type(op) for op in fuse(plan.ops)] == [Map, MatMul, Map]


@pytest.mark.parametrize("seed", range(20, 30))
def test_optimising_changes_no_result(seed):
    plan, optimised = training_plan(draw_net(seed)), Plan()
    optimised.ops, optimised.results = optimise(plan.ops, plan.results), plan.results
    programs, rng = [ReferenceBackend(np.float64).compile(each) for each in (plan, optimised)], np.random.default_rng(0)
    for buffer in sorted(programs[0].inputs, key=lambda buffer: buffer.size):
        values = rng.integers(3, size=buffer.size) * (buffer.dtype != "int32")  # valid as labels, too
        for program in programs:
            program.array(buffer)[:] = values
    for program in programs:
        program.run()
    for buffer in plan.results:
        np.testing.assert_allclose(*(program.array(buffer) for program in programs), atol=1e-12, equal_nan=False)
