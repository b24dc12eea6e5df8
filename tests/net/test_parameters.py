import numpy as np
import pytest

from tests.jobs import CLASSIFIER, input_layer, open_net, open_trainer, problems_of, write_job, write_net

X = np.random.default_rng(0).normal(size=(4, 3))


def dense(name, extra=""):
    return f'layer {{ name: "{name}" type: kInnerProduct innerproduct_conf {{ num_output: 3 }} {extra} }}\n'


def change_in_one_step(hidden, *overrides):
    """The net after a step at rate 0.5, and what that took from each parameter."""
    write_net(input_layer("data", 4) + input_layer("x", 4, 3) + hidden + CLASSIFIER)
    trainer = open_trainer("updater.learning_rate.base_lr=0.5", *overrides, device="reference:float64")
    before = {name: param.value for name, param in trainer.net.params.items()}
    trainer.step({"x": X, "data": [0, 1, 2, 0]})
    return trainer.net, {name: before[name] - param.value for name, param in trainer.net.params.items()}


@pytest.mark.parametrize(("rule", "share"), [("MEAN", 0.5), ("SUM", 1)])
def test_shared_parameters_take_the_mean_or_sum_of_their_gradients(rule, share):
    owner, alias = dense("a", 'param { name: "w" }'), dense("b", 'param { share_from: "w" lr_scale: 9 }')
    net, change = change_in_one_step(owner + alias, f"updater.share_gradient={rule}")
    assert np.array_equal(net.params["w"].value, net.layers["b"].params[0].value)
    assert change["w"] == pytest.approx(0.5 * share * net.params["w"].gradient)
    assert change["w"].any()


def test_a_shared_gradient_is_the_sum_of_the_separate_ones():
    write_net(input_layer("x", 4, 3) + dense("a") + dense("b"))
    shared, apart = open_net(overrides=["b.param[0].share_from=a.weight"]), open_net()
    apart.params["b.weight"].value = apart.params["a.weight"].value
    for net in (shared, apart):
        net.forward({"x": X})
        net.backward({"b": X})
    expected = apart.params["a.weight"].gradient + apart.params["b.weight"].gradient
    assert shared.params["a.weight"].gradient == pytest.approx(expected)


def test_gradients_pass_through_a_frozen_layer():
    _, change = change_in_one_step(dense("a") + dense("b", "frozen: true"), "updater.weight_decay=0.1")
    assert {name for name in change if not change[name].any()} == {"b.weight", "b.bias"}


def test_scales_multiply_the_rate_and_the_decay():
    layer = dense("a", "param { lr_scale: 2 wd_scale: 3 } param { lr_scale: 0 }")
    net, change = change_in_one_step(layer, "updater.weight_decay=0.1")
    weight = net.params["a.weight"]
    assert change["a.weight"] == pytest.approx(0.5 * 2 * (weight.gradient + 0.3 * (weight.value + change["a.weight"])))
    assert not change["a.bias"].any()


def test_the_test_net_may_share_from_a_layer_that_only_training_has():
    write_job(dense("a", "include: kTrain") + dense("b", 'include: kTest param { share_from: "a.weight" }'))
    trainer = open_trainer()
    loaded = open_net(trainer.run()["checkpoint"])
    assert np.array_equal(loaded.params["b.weight"].value, trainer.net.params["a.weight"].value)


@pytest.mark.parametrize(
    ("first", "second", "message"),
    [
        ('name: "w"', 'name: "w"', "already has a parameter named 'w'"),
        ('name: "w1"', 'share_from: "w2"', "no parameter is named 'w2'; did you mean 'w1'?"),
        ('share_from: "b.weight"', 'share_from: "a.weight"', "in a circle"),
        ("", 'share_from: "a.bias"', "expected as many values as in shape (3, 3)"),
    ],
)
def test_faults_in_sharing(first, second, message):
    write_net(input_layer("x", 4, 3) + dense("a", f"param {{ {first} }}") + dense("b", f"param {{ {second} }}"))
    assert message in problems_of(open_net)[0]
