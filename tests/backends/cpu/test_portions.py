"""Taking a batch in portions changes no result, and stops at the first layer that would notice."""

import numpy as np
import pytest

from netconf.backends.cpu import portions
from netconf.backends.cpu.portions import InPortions, in_portions
from netconf.plan.fuse import optimise
from netconf.plan.ops import Convolution
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from netconf.plan.window import Window
from tests.support.checks import NET_TOLERANCE, assert_close
from tests.support.draws import normal
from tests.support.guard_bands import GuardedAllocator, PoisonedAllocator, cpu_with
from tests.support.jobs import JUDGE, inputs, job, layer, open_net, open_trainer
from tests.support.plans import noting_plans, run_plan
from tests.support.targets import cpu

SHAPE = (6, 3, 8, 8)
CONVOLUTION = "convolution_conf { num_filters: 6 pad: 1 } frozen: true"  # as many filters as samples, to confuse
# A layer between two convolutions: its type, its sources, its settings, the phase, and whether it keeps samples apart.
MIDDLES = {
    "activation": ("kReLU", ["a"], "", "test", True),
    "joined channels": ("kConcate", ["a", "x"], "concate_conf { concate_dim: 1 }", "test", True),
    "fixed normalisation": ("kBatchNorm", ["a"], "", "test", True),
    "normalisation by the batch": ("kBatchNorm", ["a"], "", "train", False),
    "dropout": ("kDropout", ["a"], "", "train", False),
    "joined batches": ("kConcate", ["a", "a"], "concate_conf { concate_dim: 0 }", "test", False),
    "samples as channels": ("kPermute", ["a"], "permute_conf { order: [1, 0, 2, 3] }", "test", False),
}


@pytest.fixture(autouse=True)
def small_portions(monkeypatch):
    monkeypatch.setattr(portions, "_FLOATS_PER_CORE", 200)
    monkeypatch.setattr(portions, "_LEAST_PIXELS", 1)
    monkeypatch.setattr(portions, "_WRITTEN_PER_COPIED", 0)


def net_round(middle, *rest):
    return job(
        inputs(label=SHAPE[:1], x=SHAPE),
        layer("a", "kConvolution", conf=CONVOLUTION),
        middle,
        layer("b", "kConvolution", conf=CONVOLUTION),
        *rest,
    )


def layers_in_portions(plan, backend):
    first = in_portions(optimise(plan.ops, plan.results), plan.results, backend.target)[0]
    return {op.origin.layer for op in first.ops} if isinstance(first, InPortions) else set()


@pytest.mark.parametrize("name", MIDDLES)
def test_portions_give_the_whole_batchs_results(name):
    type, sources, conf, phase, is_separable = MIDDLES[name]
    text, rng = net_round(layer("middle", type, sources, conf)), np.random.default_rng(0)
    plans = noting_plans(backend := cpu_with(GuardedAllocator()))
    net, judge = (open_net(text, device, phase) for device in (backend, JUDGE))
    for _ in range(2):
        feed = {"x": normal(rng, SHAPE)}
        assert_close(net.forward(feed)["b"], judge.forward(feed)["b"])
        for param in (*net.params.values(), *judge.params.values()):
            param.value = param.value * 0.5 + 0.1
    backend.allocator.check()
    assert layers_in_portions(plans[0], backend) & {"a", "b"} == ({"a", "b"} if is_separable else {"a"})


@pytest.mark.parametrize("batch", [6, 7])
def test_any_batch_and_any_blobs_may_be_asked_for(batch):
    text, feed = net_round(layer("relu", "kReLU")), {"x": normal(np.random.default_rng(0), (batch, *SHAPE[1:]))}
    devices = cpu_with(PoisonedAllocator()), JUDGE
    found, expected = (open_net(text, device).forward(feed, ["x", "a", "b"]) for device in devices)
    for name in expected:
        assert_close(found[name], expected[name], name)


def test_portions_follow_the_weights_that_their_own_plan_updates():
    text = net_round(layer("tanh", "kTanh"), layer("loss", "kSoftmaxLoss", ["b", "label"]))
    text = text.replace("frozen: true", "") + "updater { learning_rate { base_lr: 0.1 } }"
    plans, feed = noting_plans(backend := cpu()), {"x": normal(np.random.default_rng(0), SHAPE), "label": np.arange(6)}
    found, expected = (
        [run(feed)["loss"] for run in (trainer.step, trainer.test) * 3]
        for trainer in (open_trainer(text, backend), open_trainer(text, JUDGE))
    )
    assert_close(found, expected, tolerance=NET_TOLERANCE)
    assert all("a" in layers_in_portions(plan, backend) for plan in plans)


def test_a_map_that_fills_part_of_a_vector_is_not_divided():
    plan, x, w, vector = Plan(), Tensor.new(SHAPE), Tensor.new((3, 3, 1, 1)), Tensor.new((9,))
    plan.assign(filled := plan.keep(vector.narrow(0, 0, SHAPE[0])), 1.0)
    plan.add(Convolution("y", x, w, plan.keep(x.twin()), Window((1, 1), (1, 1), (0, 0), (1, 1))))
    np.testing.assert_array_equal(run_plan(plan, cpu(), {}).read(filled), np.ones(SHAPE[0]))


def test_a_profile_names_each_layer_in_the_portions():
    plans = noting_plans(backend := cpu())
    open_net(net_round(layer("relu", "kReLU")), backend).forward({"x": np.ones(SHAPE)})
    assert layers_in_portions(plans[0], backend) >= {"a", "b"}
    assert {origin.layer for origin, _ in backend.compile(plans[0]).profile()} >= {"a", "b"}
