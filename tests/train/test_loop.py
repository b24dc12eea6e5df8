from pathlib import Path

import numpy as np
import pytest

from tests.jobs import (
    CLASSIFIER,
    DATA,
    SETTINGS,
    bits,
    curve,
    open_net,
    open_trainer,
    steps_in,
    write_data,
    write_job,
    write_net,
)

RUN = Path("runs/job/001")
STILL = "updater.learning_rate.base_lr=0"


def losses_of(path):
    """The untrained net's loss on each record."""
    net, records = open_net(), np.load(path)
    feeds = ({"data": x[None], "label": y[None]} for x, y in zip(records["data"], records["label"]))
    return np.array([net.forward(feed)["loss"] for feed in feeds])


def test_events_follow_their_frequency_and_offset():
    write_job(settings="train_steps: 9 disp_freq: 3 disp_after: 1 test_freq: 4 checkpoint_freq: 5 checkpoint_after: 2")
    open_trainer().run()
    assert steps_in(RUN / "train") == [1, 4, 7, 8]
    assert steps_in(RUN / "test") == [0, 4, 8, 9]
    assert sorted(path.stem for path in RUN.glob("step-*")) == ["step-2", "step-7", "step-9"]


def test_a_job_may_start_at_a_later_step():
    write_job()
    open_trainer("step=4").run()
    assert steps_in(RUN / "train") == [4, 5]


def test_a_checkpoint_and_a_test_come_before_their_step():
    write_job()
    open_trainer("checkpoint_freq=3", "test_freq=3").run()
    shorter = open_trainer("train_steps=3").run()
    assert bits(RUN / "step-3.safetensors") == bits(shorter["checkpoint"])
    assert dict(curve(RUN / "test"))[3] == pytest.approx(shorter["test"]["loss"])


def test_a_report_is_the_mean_since_the_one_before():
    write_job()
    open_trainer("disp_freq=3").run()
    stepped = open_trainer()
    losses = [stepped.step()["loss"] for _ in range(6)]
    assert dict(curve(RUN / "train")) == pytest.approx({0: losses[0], 3: np.mean(losses[1:4]), 5: np.mean(losses[4:])})


def test_training_reads_on_past_the_end_of_the_data():
    write_job()
    trainer = open_trainer(STILL, "data@train.store_conf.shuffle=false")
    expected = np.tile(losses_of("train.npz"), 2).reshape(5, 8).mean(axis=1)
    assert [trainer.step()["loss"] for _ in range(5)] == pytest.approx(expected)


def test_each_test_goes_on_where_the_one_before_ended():
    write_job()
    open_trainer(STILL, "test_freq=2", "test_steps=2").run()
    expected = np.resize(losses_of("test.npz"), (4, 8)).mean(axis=1)
    assert [loss for _, loss in curve(RUN / "test")] == pytest.approx(expected)


@pytest.mark.parametrize("batch", [1, 4, 10, 64])
def test_a_whole_test_counts_each_record_once(batch):
    write_job()
    trainer = open_trainer(f"data@test.store_conf.batchsize={batch}")
    assert trainer.test()["loss"] == pytest.approx(losses_of("test.npz").mean())


def test_validation_has_its_own_data_and_schedule():
    write_job()
    write_data("val.npz", 5, seed=2)
    validation = 'layer { name: "data" type: kRecordInput include: kVal store_conf { path: "val.npz" batchsize: 3 } }'
    write_net(DATA + validation + CLASSIFIER, f"{SETTINGS} validate_freq: 4")
    assert open_trainer(STILL).run()["validation"]["loss"] == pytest.approx(losses_of("val.npz").mean())
    assert steps_in(RUN / "validation") == [0, 4, 6]


@pytest.mark.parametrize(
    ("data", "settings"), [(DATA, "test_steps: 0"), (DATA.splitlines()[1], "")], ids=["off", "no data"]
)
def test_a_job_may_have_no_test(data, settings):
    write_job()
    write_net(data + CLASSIFIER, f"{SETTINGS} {settings}")
    assert "test" not in open_trainer().run()
    assert not (RUN / "test").exists()


def test_settings_without_effect_are_pointed_out(capsys):
    write_job()
    open_trainer("validate_freq=2", "train_steps=0").run()
    notes = capsys.readouterr().err
    assert "validate_freq has no effect" in notes and "nothing to train" in notes


def test_the_loss_is_the_weighted_sum_of_all_losses():
    write_job()
    second = 'layer { name: "aux" type: kSoftmaxLoss srclayers: ["fc", "data"] softmaxloss_conf { scale: 0.5 } }'
    write_net(DATA + CLASSIFIER + second, "updater { weight_decay: 1 }")
    metrics = open_trainer().step()
    assert metrics["aux/loss"] == pytest.approx(0.5 * metrics["loss/loss"])
    assert metrics["loss"] == pytest.approx(1.5 * metrics["loss/loss"])
