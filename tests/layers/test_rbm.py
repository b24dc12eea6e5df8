import itertools

import numpy as np
import pytest

import netconf
from netconf.backends.reference.backend import ReferenceBackend
from netconf.plan.plan import Plan
from netconf.plan.random import RandomStream
from netconf.plan.tensor import Tensor
from tests.support.jobs import JUDGE, open_trainer
from tests.support.sequence_cases import dense, rbm_job, sigmoid

BATCH = 40_000  # copies of one sample, so that a step's mean is the chain's expectation


@pytest.mark.parametrize("k", [1, 2])
def test_the_gradient_is_that_of_k_gibbs_steps(k):
    trainer = open_trainer(rbm_job(3, 2, BATCH, k), JUDGE)
    w, a, b = (trainer.net.params[name] for name in ("w", "v.bias", "h.bias"))
    w.value, a.value, b.value = values = (
        np.array([[3, -2, 1], [-1, 2.5, 2]]),
        np.array([-1, 0, 0.5]),
        np.array([-1, -1.5]),
    )
    first = np.array([0.9, 0.1, 0.4])

    def means(v):
        return sigmoid(values[0] @ v + values[2])

    def gibbs(chains):
        for (chance, v), sample in itertools.product(chains, np.ndindex(2, 2)):
            yield chance * np.where(sample, means(v), 1 - means(v)).prod(), sigmoid(sample @ values[0] + values[1])

    chains = after_one = list(gibbs([(1, first)]))
    for _ in range(k - 1):
        chains = list(gibbs(chains))
    loss = trainer.step({"x": np.tile(first, (BATCH, 1))})["loss"]
    near = {"abs": 4 * 0.5 / BATCH**0.5}  # four deviations of a mean of values between 0 and 1
    assert loss == pytest.approx(sum(p * np.sum((v - first) ** 2) for p, v in after_one), **near)
    assert w.gradient == pytest.approx(
        sum(p * np.outer(means(v), v) for p, v in chains) - np.outer(means(first), first), **near
    )
    assert a.gradient == pytest.approx(sum(p * v for p, v in chains) - first, **near)
    assert b.gradient == pytest.approx(sum(p * means(v) for p, v in chains) - means(first), **near)


def test_gaussian_units_are_linear_with_unit_noise():
    trainer = open_trainer(rbm_job(1, 1, BATCH, gaussian=True), JUDGE)
    trainer.net.params["w"].value = 2
    x, noise = np.full((BATCH, 1), 0.3), np.random.default_rng(0).standard_normal(10**6)
    assert trainer.net.forward({"x": x}, ["h"])["h"] == pytest.approx(2 * x)
    assert trainer.step({"x": x})["loss"] == pytest.approx(np.mean((sigmoid(2 * (0.6 + noise)) - 0.3) ** 2), abs=0.005)


def test_normal_draws():
    plan, clock, y = Plan(), Tensor.new((2,), "uint32").persistent(), Tensor.new((200_000,))
    plan.assign(plan.keep(y), RandomStream(clock, "a").normal(y))
    (program := ReferenceBackend().compile(plan)).run()
    assert np.quantile(program.read(y), [0.0228, 0.1587, 0.5, 0.8413, 0.9772]) == pytest.approx(range(-2, 3), abs=0.025)


def test_the_layers_below_are_left_alone():
    trainer = open_trainer(rbm_job(4, 3, 5, below=dense("below", "x", 4)))
    before = {name: param.value for name, param in trainer.net.params.items()}
    trainer.step({"x": np.ones((5, 4))})
    changed = {name for name, param in trainer.net.params.items() if (param.value != before[name]).any()}
    assert changed == {"w", "h.weight", "v.bias", "h.bias"}


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("alg: kCD", "alg: kBP", "an RBM needs train_one_batch { alg: kCD }"),
        ('param: { share_from: "w" }', "", 'expected param { share_from: "w" }'),
        ("hdim: 3 gaussian", "hdim: 2 gaussian", "expected the 3 of 'v', found 2"),
        ("type: kRBMHid", 'type: kRBMHid srclayers: "x"', "expected a kRBMVis layer"),
    ],
)
def test_mistakes(old, new, message):
    with pytest.raises(netconf.InputError, match=message):
        open_trainer(rbm_job(4, 3, 5).replace(old, new))
