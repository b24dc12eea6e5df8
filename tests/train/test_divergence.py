from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.train.runs import Run
from tests.jobs import CLASSIFIER, DATA, bits, open_trainer, steps_in, write_data, write_job, write_net
from tests.support.stand_in import stand_in_backend

RUN = Path("runs/job/001")
HIDDEN = 'layer { name: "hidden" type: kInnerProduct innerproduct_conf { num_output: 4 } }'
# Steps 0 and 1 go well. The update of step 2 leaves weights that are finite, but whose product is not.
RATE = "type: kStep base_lr: 0.01 step_conf { change_freq: 2 gamma: 1e27 }"
EXPLODING = f"train_steps: 6 updater {{ learning_rate {{ {RATE} }} }}"


def failure_of(action, *arguments):
    with pytest.raises(netconf.RunError, match="training diverged") as raised:
        action(*arguments)
    return str(raised.value)


def values(trainer):
    return {name: param.value.tobytes() for name, param in trainer.net.params.items()}


@pytest.mark.filterwarnings("ignore:overflow")  # in the stand-in for cuBLAS
@pytest.mark.parametrize("device", ["reference", "cpu", "cuda"])
def test_a_run_stops_with_the_weights_of_its_first_bad_loss_and_names_the_layer(device):
    write_job(HIDDEN, f"{EXPLODING} disp_freq: 100 tensorboard {{ detail: CURVES }}")
    trainer, judge = (open_trainer(device=stand_in_backend() if device == "cuda" else device) for _ in range(2))
    message = failure_of(trainer.run)
    assert "at step 3; the first layer to go wrong is 'fc' (job.conf:" in message and "inputs are finite" in message
    for _ in range(3):
        judge.step()
    assert trainer.summary["step"] == 3 and values(trainer) == values(judge)


@pytest.mark.parametrize(("accumulate", "step"), [(1, 5), (2, 2)])
def test_a_bad_value_is_traced_to_its_batch_and_layer(accumulate, step):
    write_job()
    data, label = write_data("train.npz", 64)
    data[43] = 1e38
    np.savez("train.npz", data=data, label=label)
    write_net(DATA + HIDDEN + CLASSIFIER, f"train_steps: 50 disp_freq: 100 updater {{ accumulate: {accumulate} }}")
    settings = "updater.learning_rate.base_lr=0", "data@train.store_conf.shuffle=false", "data@train.store_conf.scale=9"
    message = failure_of(open_trainer(*settings).run)
    assert f"at step {step}; the first layer to go wrong is 'data'" in message and "check the data" in message


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_training_can_go_on_after_a_fed_batch_that_is_not_finite(device):
    write_job('layer { name: "bn" type: kBatchNorm }')
    trainer = open_trainer(device=device)
    before = values(trainer)
    failure_of(trainer.step, {"data": np.full((8, 1, 4, 4), np.nan), "label": np.zeros(8)})
    assert values(trainer) == before


def test_a_spoilt_parameter_is_named():
    write_job(HIDDEN)
    trainer = open_trainer()
    trainer.net.params["fc.bias"].value = np.full(3, np.nan)
    assert "whose parameter 'fc.bias' is not finite" in failure_of(trainer.run)


def test_a_step_with_a_bad_batch_raises_and_training_can_go_on():
    write_job(HIDDEN)
    trainer, label = open_trainer(), np.zeros(2)
    before = values(trainer)
    assert "'data'" in failure_of(trainer.step, {"data": np.full((2, 1, 4, 4), np.nan), "label": label})
    assert values(trainer) == before
    assert np.isfinite(trainer.step({"data": np.ones((2, 1, 4, 4)), "label": label})["loss"])
    assert values(trainer) != before


def test_a_checkpoint_whose_loss_is_not_finite_neither_deletes_nor_hides_the_one_before():
    write_job(HIDDEN, f"{EXPLODING} checkpoint_freq: 1 keep_checkpoints: 1")
    failure_of((trainer := open_trainer()).run)
    assert sorted(path.name for path in RUN.glob("step-*")) == ["step-2.safetensors", "step-3.diverged"]
    assert trainer.summary["checkpoint"] == str(RUN / "step-2.safetensors")
    assert open_trainer("updater.learning_rate.step_conf.gamma=1", resume=True).run()["step"] == 6
    assert steps_in(RUN / "train") == list(range(6))


def test_nor_does_a_runs_last_checkpoint_delete_it(capsys):
    write_job(HIDDEN, f"{EXPLODING} checkpoint_freq: 1 keep_checkpoints: 1 test_steps: 0")
    open_trainer("train_steps=3").run()
    assert Run(RUN).checkpoint_steps() == [2, 3]
    assert "older checkpoints are kept" in capsys.readouterr().err


@pytest.mark.parametrize("schedule", ["checkpoint_freq=1", "checkpoint_freq=0"])
def test_weights_that_are_not_finite_are_never_saved(schedule):
    write_job()
    overflowing = "updater.learning_rate.base_lr=1e30", "updater.weight_decay=1e30"
    assert "at step 1; the first layer to go wrong is 'fc'" in failure_of(open_trainer(*overflowing, schedule).run)
    saved = [each for path in RUN.glob("step-*") for each in bits(path).values()]
    assert all(np.isfinite(np.frombuffer(each, np.float32)).all() for each in saved)
