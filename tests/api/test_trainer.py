import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.api.models import model_path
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
from tests.support.jobs import MODELS_WITH_DATA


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


def short_run(model, *overrides, steps, **options):
    short = f"train_steps={steps}", "test_freq=0", *overrides
    return netconf.Trainer.from_file(model_path(model), "cpu", "runs", overrides=short, threads=1, **options)


@pytest.mark.parametrize("model", sorted(set(MODELS_WITH_DATA) - {"rbm", "autoencoder", "char-gru"}))
def test_bundled_classifiers_learn(model):
    cheaper = "updater.learning_rate.cosine_conf.steps=80", "data@train.store_conf.batchsize=32", "test_steps=3"
    assert short_run(model, *cheaper, steps=80).run()["test"]["accuracy"] > 0.6


def test_the_rbm_halves_its_error_and_helps_the_autoencoder():
    trainer = short_run("rbm", steps=300)
    before, rbm = trainer.test(), trainer.run()
    assert rbm["test"]["loss"] < before["loss"] / 2
    random, pretrained = (short_run("autoencoder", steps=80, weights=each).run() for each in (None, rbm["checkpoint"]))
    assert pretrained["test"]["loss"] < random["test"]["loss"]


def test_the_gru_beats_a_bigram_model_on_unseen_text():
    text = np.frombuffer(Path(netconf.__file__).with_name("data").joinpath("alice/alice.txt").read_bytes(), np.uint8)
    _, ids = np.unique(text, return_inverse=True)
    seen, unseen = np.split(ids, [len(ids) - round(0.1 * len(ids))])
    counts = np.full((ids.max() + 1,) * 2, 0.05)
    np.add.at(counts, (seen[:-1], seen[1:]), 1)
    bigram = -np.log(counts / counts.sum(1, keepdims=True))[unseen[:-1], unseen[1:]].mean()
    assert short_run("char-gru", "gru.gru_conf.dim_hidden=96", steps=100).run()["test"]["loss"] / 50 < bigram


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
