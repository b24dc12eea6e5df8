from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

from tests.jobs import CONVOLUTION, open_net, open_trainer, problems_of, write_job


@pytest.fixture
def checkpoint():
    write_job(CONVOLUTION)
    return open_trainer().run()["checkpoint"]


def loaded_names(net, path):
    saved = safetensors.numpy.load_file(path)
    return {name for name, param in net.params.items() if np.array_equal(param.value, saved.get(name))}


def test_weights_start_a_new_run(checkpoint):
    trainer = open_trainer(weights=checkpoint)
    assert loaded_names(trainer.net, checkpoint) == trainer.net.params.keys()
    assert trainer.summary["step"] == 0


def test_a_layer_of_another_shape_has_to_be_fresh(checkpoint):
    wider = "fc.innerproduct_conf.num_output=5"
    problem = problems_of(open_trainer, wider, weights=checkpoint)[0]
    assert "expected shape (5, 8), found (3, 8)" in problem and "--fresh fc" in problem
    net = open_trainer(wider, weights=checkpoint, fresh=["fc"]).net
    assert loaded_names(net, checkpoint) == {"conv.weight", "conv.bias"}
    assert "did you mean 'fc'?" in problems_of(open_trainer, weights=checkpoint, fresh=["fcc"])[0]


def test_later_files_win_and_weights_replace_the_jobs(checkpoint):
    safetensors.numpy.save_file({"fc.bias": np.ones(3), "unknown": np.ones(1)}, "patch")
    listed = f"checkpoint_path=[{checkpoint}, patch]"
    for net in (open_net(weights=[checkpoint, "patch"]), open_net(overrides=[listed])):
        assert loaded_names(net, checkpoint) == {"conv.weight", "conv.bias", "fc.weight"}
        assert loaded_names(net, "patch") == {"fc.bias"}
    assert loaded_names(open_net(overrides=[listed], weights="patch"), checkpoint) == set()


def test_a_checkpoint_is_a_whole_net_without_its_job_or_data(checkpoint):
    feed = {"data": np.ones((1, 1, 4, 4))}
    expected = open_net(weights=checkpoint).forward(feed)["fc"]
    for name in ("job.conf", "train.npz", "test.npz"):
        Path(name).unlink()
    assert np.array_equal(open_net(Path(checkpoint).rename("any name")).forward(feed)["fc"], expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "stranger"}, "has no parameter of this net"),
        ({"weights": "strange"}, "no such file; did you mean 'stranger'?"),
        ({"weights": "job.conf"}, "found a prototxt"),
        ({"weights": "."}, "found a folder"),
        ({"path": "stranger"}, "found weights without a job"),
        ({"resume": "stranger"}, "found only weights"),
    ],
)
def test_files_that_do_not_fit(options, message):
    write_job()
    safetensors.numpy.save_file({"unknown": np.ones(1)}, "stranger")
    assert message in problems_of(open_trainer, **options)[0]
