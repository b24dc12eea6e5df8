from pathlib import Path

import numpy as np
import pytest

from netconf.api.evaluation import evaluate_job
from netconf.train.best import should_rise
from netconf.train.runs import Run
from tests.jobs import CLASSIFIER, DATA, bits, curve, open_trainer, problems_of, write_data, write_job, write_net

RUN = Path("runs/job/001")
OVERFITTING = "epochs: 40 updater { momentum: 0.9 learning_rate { base_lr: 0.02 } } tensorboard { detail: CURVES }"
STOPPING = ["early_stopping.metric=loss", "early_stopping.patience=3"]


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job(settings=OVERFITTING)
    data, label = write_data("test.npz", 10, seed=1)
    np.savez("test.npz", data=data, label=np.where(np.arange(10) < 1, 1, label))  # so its loss falls, then rises


def lowest(folder):
    return min(curve(folder), key=lambda point: point[1])[0]


def outcome(summary):
    best = dict(summary["best"])
    return summary["step"], bits(summary["checkpoint"]), bits(best.pop("checkpoint")), best, summary["stopped_early"]


def test_a_run_stops_when_its_patience_is_spent_and_keeps_the_best():
    summary = open_trainer(*STOPPING).run()
    best = lowest(RUN / "test")
    assert best > 3 and summary["stopped_early"] and summary["step"] == best + 9
    assert [step for step, _ in curve(RUN / "test")] == list(range(3, best + 10, 3))
    assert Run(RUN).checkpoint_steps() == [best, best + 9]
    assert summary["best"]["checkpoint"] == str(RUN / f"step-{best}.safetensors")
    assert evaluate_job(RUN / "best.safetensors", device="reference")["test"] == summary["best"]["test"]


def test_small_gains_may_not_count():
    summary = open_trainer(*STOPPING, "early_stopping.min_delta=100").run()
    assert (summary["best"]["step"], summary["step"]) == (3, 12)


def test_the_best_is_by_accuracy_unless_the_job_says():
    best = open_trainer("keep_best=true", "epochs=6").run()["best"]
    highest = max(curve(RUN / "test", "accuracy"), key=lambda point: point[1])
    assert (best["metric"], best["step"], best["value"]) == ("accuracy", highest[0], pytest.approx(highest[1]))
    by_loss = open_trainer("keep_best=true", "epochs=6", "best_metric=loss").run()
    assert by_loss["best"]["step"] == lowest(Path(by_loss["run"], "test"))


def test_validation_is_preferred_and_needs_no_frequency():
    write_data("val.npz", 20)  # the training data, whose loss keeps falling
    validation = 'layer { name: "data" type: kRecordInput include: kVal store_conf { path: "val.npz" batchsize: 5 } }'
    write_net(DATA + validation + CLASSIFIER, OVERFITTING.replace("epochs: 40", "train_steps: 40"))
    summary = open_trainer(*STOPPING).run()
    assert (summary["best"]["phase"], summary["stopped_early"]) == ("validation", False)
    assert summary["best"]["step"] == lowest(RUN / "validation")


@pytest.mark.parametrize(("keep", "gap"), [("keep_checkpoints=0", 5), ("keep_checkpoints=1", 2)])
def test_a_run_resumed_again_and_again_stops_at_the_same_best(keep, gap):
    """Neither gap is the epoch's 3 steps, so the run ends before, at and after an evaluation."""
    whole = open_trainer(*STOPPING, keep, workspace="whole").run()
    for end in range(1, whole["step"] + 1, gap):
        open_trainer(*STOPPING, keep, f"train_steps={end}", resume=end > 1).run()
    for _ in range(2):  # a run that has stopped stays stopped
        assert outcome(open_trainer("train_steps=120", resume=True).run()) == outcome(whole)
    assert (RUN / "best.safetensors").resolve().name == Path(whole["best"]["checkpoint"]).name
    if keep.endswith("1"):
        assert Run(RUN).checkpoint_steps() == Run(Path(whole["run"])).checkpoint_steps()


def test_a_run_that_goes_on_in_a_new_folder_takes_its_best_along():
    whole = open_trainer(*STOPPING, "checkpoint_freq=1").run()
    again = open_trainer(resume=RUN / f"step-{whole['step'] - 1}.safetensors").run()
    assert outcome(again) == outcome(whole)
    assert Path(again["best"]["checkpoint"]).parent.name == "002"


def test_only_the_newest_checkpoints_and_the_best_are_kept():
    open_trainer("train_steps=7", "checkpoint_freq=2", "keep_checkpoints=2").run()
    assert Run(RUN).checkpoint_steps() == [6, 7]
    summary = open_trainer("checkpoint_freq=10", "keep_checkpoints=2", "keep_best=true", "best_metric=loss").run()
    assert Run(Path(summary["run"])).checkpoint_steps() == [summary["best"]["step"], 110, 120]


def test_stopping_need_not_keep_the_best():
    summary = open_trainer(*STOPPING, "keep_best=false").run()
    assert summary["best"]["checkpoint"] is None and Run(RUN).checkpoint_steps() == [summary["step"]]


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["early_stopping.metric=acuracy"], "the test net reports no 'acuracy'; did you mean 'accuracy'?"),
        (["early_stopping.metric=loss", "best_metric=accuracy"], "expected the best_metric 'accuracy'"),
        (["keep_best=true", "test_steps=0"], "keep_best: needs data to judge by"),
        ([*STOPPING, "test_freq=0"], "expected validate_freq or test_freq above 0"),
    ],
)
def test_what_cannot_be_judged_is_refused_before_training(overrides, message):
    assert message in problems_of(open_trainer(*overrides).run)[0]
    assert not RUN.exists()


def test_a_metrics_name_says_which_way_is_better():
    assert all(map(should_rise, ["accuracy", "loss/accuracy", "loss3/top-5", "accuracy_top1", "mIoU"]))
    assert not any(
        map(should_rise, ["loss", "accuracy/loss", "l2_error", "top1_error", "stop1", "error_top1", "top5err"])
    )
