"""Maps that join a product, and the gradients that an update then never stores."""

import numpy as np
import pytest

from netconf.backends.cpu.products.epilogue import Joined, join_epilogues
from netconf.backends.reference.backend import ReferenceBackend
from netconf.plan.fuse import optimise
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from tests.support.checks import assert_close, check_training
from tests.support.draws import normal
from tests.support.guard_bands import PoisonedAllocator, cpu_with
from tests.support.jobs import JUDGE, inputs, job, layer, open_trainer
from tests.support.net_cases import NetCase
from tests.support.plans import run_plan, training_plan
from tests.support.targets import cpu

SHAPE = (3, 20)


def joining(plan):
    return join_epilogues(optimise(plan.ops, plan.results), plan.results)


def perceptron(updater="", second=""):
    rng, conf = np.random.default_rng(0), "innerproduct_conf { num_output: 20 }"
    text = job(
        inputs(label=SHAPE[:1], x=SHAPE),
        layer("a", "kInnerProduct", conf=conf),
        layer("tanh", "kTanh"),
        layer("b", "kInnerProduct", conf=f"{conf} {second}"),
        layer("loss", "kSoftmaxLoss", ["b", "label"]),
        settings=f"updater {{ momentum: 0.9 learning_rate {{ base_lr: 0.1 }} {updater} }}",
    )
    return NetCase(text, [{"x": normal(rng, SHAPE), "label": rng.integers(20, size=SHAPE[0])} for _ in range(3)])


@pytest.mark.parametrize(
    ("case", "deferred"),
    [(perceptron(), 2), (perceptron("clip_norm: 0.1"), 0), (perceptron(second='param { share_from: "a.weight" }'), 0)],
    ids=["plain", "clipped", "shared"],
)
def test_gradients_are_right_whether_or_not_they_were_stored(case, deferred):
    assert len(joining(training_plan(case)).deferred) == deferred
    check_training(case, cpu_with(PoisonedAllocator()))


def test_a_deferred_gradient_is_still_that_of_the_last_step_after_other_passes():
    case, gradients = perceptron(), []
    for device in (cpu(), JUDGE):
        trainer = open_trainer(case.job, device)
        trainer.step(case.feeds[0])
        for param in trainer.net.params.values():
            param.value = 0.5
        trainer.test(case.feeds[1])
        trainer.net.forward(case.feeds[2])
        gradients.append([trainer.net.params[name].gradient for name in ("a.weight", "b.weight")])
    assert_close(*gradients)


@pytest.mark.filterwarnings("error")
def test_a_deferred_gradient_overflows_silently():
    case = perceptron()
    trainer = open_trainer(case.job, cpu())
    trainer.net.params["a.weight"].value = 0
    trainer.net.params["b.weight"].value = np.eye(20) * 1e20
    trainer.step(case.feeds[0] | {"x": np.full(SHAPE, 1e30)})
    assert not np.isfinite(trainer.net.params["a.weight"].gradient).all()


@pytest.mark.parametrize(("when", "joined"), [("before", False), ("with", False), ("after", True)])
def test_a_product_sees_its_operand_as_it_was(when, joined):
    """The operand changes before the product's reader, in that very map, or after it."""
    plan, a, total = Plan(), Tensor.new((4, 4)), Tensor.new((4, 4)).persistent()
    plan.assign(b := plan.keep(a.twin()), a + 1)
    product = plan.keep(plan.matmul(a, b))
    plan.origin = Origin(part="update")
    if when == "before":
        plan.assign(b, 7.0)
    plan.assign_together((total, total + product), *[(b, 7.0)] * (when == "with"))
    if when == "after":
        plan.assign(b, 7.0)

    assert any(isinstance(op, Joined) for op in joining(plan).ops) == joined
    feed = {a: np.arange(16).reshape(4, 4)}
    found, expected = (run_plan(plan, backend, feed) for backend in (cpu(), ReferenceBackend()))
    for tensor in (product, total):
        np.testing.assert_array_equal(found.read(tensor), expected.read(tensor))
