import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from netconf.api.models import bundled_models, write_model
from tests.jobs import (
    CLASSIFIER,
    CONVOLUTION,
    input_layer,
    open_trainer,
    problems_of,
    write_data,
    write_job,
    write_net,
)


@pytest.fixture
def feed():
    layers = input_layer("label", 12) + input_layer("data", 12, 1, 4, 4) + CLASSIFIER.replace('"data"', '"label"')
    write_net(layers, "train_steps: 1 updater { learning_rate { base_lr: 0.1 } }")
    return dict(zip(["data", "label"], write_data("unused.npz", 12)))


def test_a_step_gives_the_metrics_from_before_its_update(feed, capfd):
    trainer = open_trainer()
    before = trainer.test(feed)
    assert before.keys() == {"loss", "accuracy"}
    assert trainer.step(feed) == before
    assert trainer.test(feed)["loss"] == pytest.approx(trainer.net.forward(feed)["loss"])
    assert trainer.test(feed)["loss"] < before["loss"]
    assert capfd.readouterr() == ("", "")
    assert not Path("runs").exists()


def test_steps_may_differ_in_batch_size(feed):
    trainer = open_trainer()
    for size in (12, 1, 2, 3, 4, 5, 12):
        part = {name: array[:size] for name, array in feed.items()}
        expected = trainer.net.forward(part)["loss"]
        assert trainer.step(part)["loss"] == pytest.approx(expected)


@pytest.mark.parametrize(
    ("label", "message"),
    [
        ([3] * 12, "expected whole labels from 0 to 2"),
        ([-1] * 12, "found -1"),
        ([0.5] * 12, "found 0.5"),
        ([np.nan] * 12, "found nan"),
        ([0] * 11, "12 labels"),
        (None, "expected an array for input 'label'"),
    ],
)
def test_a_refused_step_changes_nothing(feed, label, message):
    trainer = open_trainer()
    assert message in problems_of(trainer.step, {"data": feed["data"]} | ({"label": label} if label else {}))[0]
    assert trainer.step(feed) == open_trainer().step(feed)
    assert trainer.summary["step"] == 1


def test_what_needs_data_layers_says_so(feed):
    assert "only Python can feed kInput" in problems_of(open_trainer().run)[0]
    assert "include: kTest" in problems_of(open_trainer().test)[0]


def test_training_needs_a_loss():
    write_net(input_layer("x", 1, 1, 4, 4) + CONVOLUTION)
    assert "needs a loss layer" in problems_of(open_trainer().step, {"x": np.ones((1, 1, 4, 4))})[0]


@pytest.mark.parametrize("method", ["step", "run"])
def test_stored_labels_are_checked_after_a_pass_without_the_loss(method):
    write_job(CONVOLUTION)
    np.savez("train.npz", data=np.ones((8, 1, 4, 4)), label=np.arange(8))
    trainer = open_trainer()
    trainer.net.forward({"data": np.ones((1, 1, 6, 6))}, outputs=["conv"])
    assert "found 3 at position 3" in problems_of(getattr(trainer, method))[0]
    assert not Path("runs").exists()


def test_a_run_leaves_the_signal_handlers_and_works_on_any_thread():
    write_job()
    handler = signal.getsignal(signal.SIGINT)
    on_main_thread = open_trainer().run()
    assert signal.getsignal(signal.SIGINT) is handler
    with ThreadPoolExecutor() as pool:
        assert pool.submit(open_trainer().run).result()["test"] == on_main_thread["test"]


@pytest.mark.parametrize("model", bundled_models())
def test_bundled_models_learn(model):
    write_model(model, Path("job.conf"))
    short = "train_steps=80", "updater.learning_rate.cosine_conf.steps=80", "test_freq=0"
    summary = open_trainer(*short, "data@test.store_conf.batchsize=50", device="cpu").run()
    assert summary["test"]["accuracy"] > 0.6


@pytest.mark.skipif("NETCONF_SHARED" not in os.environ, reason="NETCONF_SHARED does not name the corpus's folder")
def test_singas_convolutional_example_trains():
    random, overrides = np.random.default_rng(0), []
    np.savez("digits.npz", data=random.integers(256, size=(64, 28, 28), dtype=np.uint8), label=np.arange(64) % 10)
    for phase in ("train", "test"):
        overrides += [f"data@{phase}.store_conf.path=digits.npz", f"data@{phase}.store_conf.backend=npz"]
    path = Path(os.environ["NETCONF_SHARED"], "corpus/singa/mnist/conv.conf")
    trainer = open_trainer(*overrides, path=path, device="cpu")
    losses = [trainer.step()["loss"] for _ in range(20)]
    assert trainer.net.params["w2"].shape == (50, 500)
    assert losses[-1] < losses[0] - 0.1
