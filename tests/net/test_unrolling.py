"""Unrolled nets, against loops over time written out in NumPy."""

import numpy as np
import pytest

import netconf
from netconf.train.learner import TrainingPass
from tests.support import checks
from tests.support.jobs import JUDGE, inputs, layer, open_net, open_trainer
from tests.support.sequence_cases import BATCH, SEQUENCE_NETS, STEPS, WHOLE_NETS, dense, gru_step, sigmoid, unrolled


class Naive:
    """A net's layers as NumPy functions. Blobs have the axes (time, batch, feature)."""

    def __init__(self, net):
        self.params = {name: [param.value for param in each.params] for name, each in net.layers.items()}
        self.params |= {name[2:]: values for name, values in self.params.items() if name.startswith("0#") and values}

    def dense(self, name, x):
        weight, bias = self.params[name]
        return x @ weight.T + bias

    def gru(self, name, x, h=None):
        h = np.zeros((BATCH, 6)) if h is None else h
        return np.array([h := gru_step(step, h, *self.params[name]) for step in x])

    def loop(self, x):
        h = np.zeros((BATCH, 4))
        return np.array([h := np.tanh(self.dense("mixed", np.hstack([step, h]))) for step in x])

    def gru_on_a_loop(self, x):
        h = np.zeros((BATCH, 6))
        return np.array([h := gru_step(step + self.dense("back", h), h, *self.params["top"]) for step in x])

    def batch_norm(self, x):
        low = self.dense("low", x)
        return (low - low.mean(1, keepdims=True)) / np.sqrt(low.var(1, keepdims=True) + 1e-5)


EXPECTED = {
    "stacked GRUs": lambda n, x: n.gru("top", n.gru("low", x)),
    "encoder and decoder": lambda n, x: n.gru("top", x, n.gru("low", x)[-1]),
    "last step": lambda n, x: np.tanh(n.gru("low", x)[-1]),
    "all steps": lambda n, x: np.hstack(list(n.dense("low", x))),
    "one for every step": lambda n, x: x + n.dense("first", x[0]),
    "shift": lambda n, x: x + np.concatenate([0 * x[:2], n.dense("low", x[:-2])]),
    "loop": Naive.loop,
    "GRU on a loop": Naive.gru_on_a_loop,
    "batch norm": Naive.batch_norm,
    "slices": lambda n, x: sigmoid(n.dense("low", x)[..., :2]) * n.dense("low", x)[..., 2:4],
}


@pytest.mark.parametrize("name", SEQUENCE_NETS)
def test_values_and_gradients(name):
    case = WHOLE_NETS[name]
    net, x = open_net(case.job, JUDGE, "test" if name == "stacked GRUs" else "train"), case.feeds[0]["x"]
    expected = EXPECTED[name](Naive(net), x.astype(float).reshape(STEPS, BATCH, -1))
    checks.assert_close(net.forward({"x": x}, ["top"])["top"], expected.reshape(-1, expected.shape[-1]), name, 1e-12)
    checks.check_net_gradients(case)


@pytest.mark.parametrize("name", WHOLE_NETS)
def test_the_cpu_agrees(name):
    checks.check_training(WHOLE_NETS[name], "cpu")


def test_the_objective_is_the_sum_over_time_and_accuracy_the_mean():
    case = WHOLE_NETS["shift"]
    trainer, labels = open_trainer(case.job, JUDGE), case.feeds[0]["label"]
    scores = trainer.net.forward(case.feeds[0], ["scores"])["scores"]
    losses = np.log(np.exp(scores).sum(1)) - scores[np.arange(len(labels)), labels]
    expected = {"loss": losses.reshape(STEPS, BATCH).mean(1).sum(), "accuracy": np.mean(scores.argmax(1) == labels)}
    assert trainer.step(case.feeds[0]) == pytest.approx(expected)


def test_only_the_recurrent_products_are_repeated():
    def operations(steps):
        text = unrolled(steps, inputs(x=(2, 5), label=(2,)), *SEQUENCE_NETS["stacked GRUs"])
        learner = open_trainer(text)._learner
        return TrainingPass(learner.graph, {}, learner.updater).plan.ops

    short, medium, long = map(operations, (10, 20, 40))
    assert len(long) - len(medium) == 2 * (len(medium) - len(short))
    assert sum(op.flops > 0 for op in medium) - sum(op.flops > 0 for op in short) == 10 * 2 * 2  # layers, directions


def test_labels_are_checked_through_a_shift():
    text = unrolled(2, inputs(x=(1, 3), label=(1,)), layer("loss", "kSoftmaxLoss", ["x", "label"], "shift: [0, 1]"))
    with pytest.raises(netconf.InputError, match=r"from 0 to 2.*found 3"):
        open_net(text).forward({"x": np.zeros((2, 3)), "label": np.array([3, 0])})


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        ([dense("a", "x", 2, "unroll_len: 1"), dense("b", "a", 2)], "'b'.*expected 4 time steps.*kUnrollOneToAll"),
        ([dense("a", "x", 2, "shift: [1, 1]")], "at most one for each of the 1 sources, found 2"),
        ([dense("a", "x", 2, "shift: 1 unroll_conn_type: kUnrollOneToAll")], "found 1 with kUnrollOneToAll"),
        ([dense("a", "x", 2, "unroll_len: 10001")], "at most 10,000 time steps"),
        ([dense("a", "b", 2), layer("b", "kTanh")], "cycle"),
        ([layer("a", "kTanh", ["b"], "shift: 1"), layer("b", "kTanh")], "shape of 'b' does not follow"),
        (
            [layer("s", "kSlice", conf="slice_conf { slice_dim: 1 }"), layer("a", "kTanh"), layer("b", "kTanh", ["s"])],
            r"all 1 parts of 's' have a reader.*s\[0\]",
        ),
        ([layer("s", "kSlice", conf="slice_conf { slice_dim: 1 num_slices: 2 }")], "a divisor of 5"),
    ],
)
def test_mistakes(layers, message):
    with pytest.raises(netconf.InputError, match=message):
        open_net(unrolled(4, inputs(x=(2, 5)), *layers))


def test_each_time_step_reads_the_whole_of_a_parameter_layer():
    learned = layer("p", "kParameter", conf="parameter_conf { shape: [2, 3] }")
    net = open_net(unrolled(2, inputs(x=(2, 3)), learned, layer("y", "kEltwise", ["x", "p"])))
    net.params["p.weight"].value = values = np.arange(6).reshape(2, 3)
    assert np.array_equal(net.forward({"x": np.zeros((4, 3))})["y"], np.vstack([values, values]))
    net.backward({"y": np.ones((4, 3))})
    assert np.array_equal(net.params["p.weight"].gradient, np.full((2, 3), 2))


def test_a_negative_axis_never_mixes_time_steps():
    def net_along(axis):
        product = layer("y", "kInnerProduct", conf=f"innerproduct_conf {{ num_output: 6 axis: {axis} }}")
        return open_net(unrolled(2, inputs(x=(2, 3)), product))

    assert net_along(-1).shapes["y"] == (4, 6)
    assert net_along(0).params["y.weight"].shape == (6, 2 * 3)
    with pytest.raises(netconf.InputError, match="expected 0 for the batch axis of an unrolled layer"):
        net_along(-2)
