"""SINGA's own example jobs, on generated data at the paths that they name."""

import os
import string
from pathlib import Path

import numpy as np
import pytest

from netconf.api.evaluation import evaluate_job
from tests.interop.singa_files import record, write_file, write_kvfile
from tests.jobs import bits, open_trainer, problems_of

pytestmark = pytest.mark.skipif(
    "NETCONF_SHARED" not in os.environ, reason="NETCONF_SHARED does not name the folder of SINGA's jobs"
)
CORPUS = Path(os.environ.get("NETCONF_SHARED", ""), "corpus/singa")


def write_images(folder, shape, count=16):
    images = np.random.default_rng(0).integers(256, size=(count, *shape), dtype=np.uint8)
    for name in ("train_data.bin", "test_data.bin"):
        write_kvfile(f"{folder}/{name}", [record(image, i % 10) for i, image in enumerate(images)])
    write_kvfile(f"{folder}/image_mean.bin", [record(images.mean(0))])


def train(name, *overrides, last_step=2):
    """Takes the two steps before `last_step`, and checks that they change the parameters."""
    steps = f"step={last_step - 2}", f"train_steps={last_step}", "test_steps=1"
    trainer = open_trainer(*steps, *overrides, path=CORPUS / name, device="cpu")
    last = [param for param in trainer.net.params.values() if param.trained][-1]
    before = last.value
    summary = trainer.run()
    assert summary["step"] == last_step and np.isfinite(summary["train"]["loss"])
    assert not np.array_equal(last.value, before)
    return summary


@pytest.mark.parametrize("name", ["job", "conv"])
def test_mnist(name):
    write_images("examples/mnist", (28, 28))
    assert train(f"mnist/{name}.conf")["test"].keys() == {"loss", "accuracy"}


@pytest.mark.parametrize("name", ["job", "hybrid", "cudnn", "cudnn_bm", "cudnn_hybrid"])
def test_cifar10(name, capsys):
    write_images("examples/cifar10", (3, 32, 32))
    assert train(f"cifar10/{name}.conf")["run"] == "examples/cifar10/001"
    assert capsys.readouterr().err.count("runs as one process") == ("hybrid" in name)


@pytest.mark.parametrize("name", ["job", "cudnn"])
def test_alexnet(name):
    """Its paths are absolute, so they are redirected. A smaller batch and narrower hidden layers keep it quick."""
    write_images("imagenet", (3, 256, 256), count=2)
    settings = "batchsize=2", "path=imagenet/train_data.bin", "mean_file=imagenet/image_mean.bin"
    data = [f"data@{phase}.store_conf.{each}" for phase in ("train", "test") for each in settings]
    summary = train(f"alexnet/{name}.conf", *data, *(f"ip{i}.innerproduct_conf.num_output=64" for i in (6, 7)))
    assert 0 <= summary["test"]["accuracy"] <= 1


def test_the_chain_of_rbms_starts_the_autoencoder():
    write_images("examples/mnist", (28, 28))
    saved = [bits(train(f"rbm/rbm{i}.conf", last_step=6000)["checkpoint"]) for i in (1, 2, 3, 4)]
    params = open_trainer(path=CORPUS / "rbm/autoencoder.conf").net.params
    for i, arrays in enumerate(saved, 1):
        for name in (f"w{i}", f"b{i}1", f"b{i}2"):
            assert params[name].value.tobytes() == arrays[name]
    assert train("rbm/autoencoder.conf")["test"].keys() == {"loss"}


def test_char_rnn_generates_from_its_checkpoint():
    vocabulary = (string.printable + "\0").encode()
    write_file("examples/char-rnn/vocab.txt", vocabulary)
    write_file("examples/char-rnn/linux_input.txt", vocabulary * 60)
    summary = train("char-rnn/job.conf", last_step=2000)
    sample = evaluate_job(CORPUS / "char-rnn/sample.conf", device="cpu")
    assert sample["checkpoint"] == summary["checkpoint"]
    assert len(sample["text"]) == 100 and set(sample["text"].encode()) <= set(vocabulary)


@pytest.mark.parametrize(("name", "cause"), [("mnist/rbm_job.conf", "'model'"), ("rnnlm/job.conf", "extension fields")])
def test_the_invalid_jobs_are_refused_with_their_cause(name, cause):
    assert cause in "\n".join(problems_of(open_trainer, path=CORPUS / name))
