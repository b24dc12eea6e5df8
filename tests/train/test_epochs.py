from pathlib import Path

import pytest

from netconf.api.evaluation import evaluate_job
from netconf.api.inspection import check_job
from tests.jobs import (
    CLASSIFIER,
    DATA,
    bits,
    curve,
    input_layer,
    open_trainer,
    problems_of,
    steps_in,
    write_job,
    write_net,
)

RUN = Path("runs/job/001")
COSINE = "updater { learning_rate { type: kCosine base_lr: 0.1 } }"


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job(settings=f"epochs: 2 disp_freq: 1 {COSINE}")  # 20 records in batches of 8


@pytest.mark.parametrize(
    ("overrides", "tested"),
    [
        ([], [3, 6]),
        (["epochs=1.5"], [3, 5]),
        (["epochs=0"], [0]),
        (["updater.accumulate=2"], [2, 4]),
        (["data@train.store_conf.batchsize=64"], [1, 2]),
        (["test_freq=4"], [0, 4, 6]),
        (["test_freq=0"], [6]),
        (["train_steps=7"], [3, 6, 7]),
    ],
)
def test_epochs_set_the_length_and_the_tests(overrides, tested):
    assert open_trainer(*overrides).run()["step"] == tested[-1]
    assert steps_in(RUN / "test") == tested


def test_epochs_train_as_their_steps_would():
    by_epochs = open_trainer().run()
    assert dict(curve(RUN / "train", "learning_rate"))[3] == pytest.approx(0.05)
    write_job(settings=f"train_steps: 6 {COSINE}")
    assert bits(open_trainer().run()["checkpoint"]) == bits(by_epochs["checkpoint"])


def test_epochs_on_the_command_line_replace_the_jobs_steps():
    write_job()
    assert open_trainer("epochs=3").run()["step"] == 9
    assert open_trainer("epochs=3", "train_steps=2").run()["step"] == 2


def test_a_run_cut_short_by_steps_goes_on_to_its_epochs(caplog):
    caplog.set_level("INFO", "netconf")
    open_trainer("train_steps=2").run()
    assert open_trainer(resume=True).run()["step"] == 6
    assert [each for each in caplog.messages if "cosine" in each] == [
        "The cosine rate now spans 6 steps, not 2; cosine_conf { steps: ... } would fix its span."
    ]


def test_resuming_keeps_the_cosine(caplog):
    caplog.set_level("INFO", "netconf")
    whole = open_trainer("checkpoint_freq=4").run()
    assert bits(open_trainer(resume=RUN / "step-4.safetensors").run()["checkpoint"]) == bits(whole["checkpoint"])
    assert "cosine" not in caplog.text


def test_a_partial_test_reads_the_records_that_the_run_did():
    trained = open_trainer("test_steps=1").run()
    assert evaluate_job("job.conf", device="reference")["test"] == trained["test"]


def test_a_job_without_test_data_is_not_tested_on_its_training_data():
    write_net(DATA.splitlines()[1].replace("include: kTrain", "") + CLASSIFIER, "epochs: 1 test_steps: 1")
    assert "test" not in open_trainer().run()
    assert "a data layer of its own" in problems_of(evaluate_job, "job.conf", device="reference")[0]


def test_a_job_can_be_checked_without_its_data():
    Path("train.npz").unlink()
    description, problems = check_job("job.conf", ["data@train.store_conf.shape=[1,4,4]"])
    assert description["parameters"] == 51
    assert "cannot find 'train.npz'" in problems.messages[0]


def test_epochs_need_records_to_count():
    loss = 'layer { name: "loss" type: kEuclideanLoss srclayers: ["x", "x"] }'
    write_net(input_layer("x", 1, 1) + loss, f"epochs: 1 {COSINE}")
    assert "cannot span epochs" in problems_of(open_trainer().step, {"x": [[1.0]]})[0]


def test_too_many_epochs_are_refused():
    assert "these epochs make 3,000,000,000" in problems_of(open_trainer, "epochs=1e9")[0]
