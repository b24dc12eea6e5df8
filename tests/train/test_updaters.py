"""What all updaters share. Their formulas are tested from the table in tests/support/updater_cases.py."""

import numpy as np
import pytest

import netconf
from netconf.backends.cuda import lowering
from netconf.train.updaters import UPDATERS
from tests.jobs import CLASSIFIER, CONVOLUTION, DATA, STATEFUL, bits, open_trainer, problems_of, write_job, write_net
from tests.support.checks import assert_close
from tests.support.jobs import JUDGE
from tests.support.stand_in import stand_in_backend


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job(CONVOLUTION, "train_steps: 6")


def choosing(kind):
    return [f"updater.type={kind}", *["updater.rmsprop_conf.rho=0.9"] * (kind == "kRMSProp")]


def values(trainer, what="value"):
    return np.concatenate([getattr(param, what).ravel() for param in trainer.net.params.values()])


@pytest.mark.parametrize("kind", UPDATERS)
def test_a_run_resumes_exactly_with_accumulation_and_clipping(kind):
    write_job(STATEFUL)
    settings = [*choosing(kind), "updater.accumulate=3", "updater.clip_norm=0.5", "train_steps=4"]
    unbroken = open_trainer(*settings, workspace="unbroken").run()
    open_trainer(*settings, "train_steps=2").run()
    assert bits(open_trainer(*settings, resume=True).run()["checkpoint"]) == bits(unbroken["checkpoint"])


@pytest.mark.parametrize("kind", UPDATERS)
def test_the_update_stays_one_gpu_kernel_with_clip_norm(kind):
    plan = open_trainer(*choosing(kind), "updater.clip_norm=1")._learner._compiled().plan
    groups = [each for each in lowering.group_maps(lowering.gpu_ops(plan, "FLOAT32")) if isinstance(each, list)]
    assert [len(group) for group in groups if group[0].origin.part == "update"] == [4]


def test_a_replayed_gpu_step_follows_what_changes_and_reads_nothing_back():
    settings, backend = [*choosing("kAdamW"), "updater.accumulate=2", "updater.clip_norm=0.5"], stand_in_backend()
    trainer, judge = (open_trainer(*settings, device=device) for device in (backend, JUDGE))
    trainer.step()
    backend.device.cuda.counts.clear()
    for _ in range(3):
        trainer._learner.advance({})
    assert backend.device.cuda.counts["copy to the host"] == 0
    for _ in range(4):
        judge.step()
    assert_close(values(trainer), values(judge))


@pytest.mark.parametrize("device", ["reference", "cpu"])
@pytest.mark.parametrize("limit", [0.01, 1000])
def test_clip_norm_scales_all_gradients_together_after_clamping_and_before_decay(limit, device):
    settings = "learning_rate.base_lr=1", f"clip_norm={limit}", "clip_low=-0.1", "clip_high=0.1", "weight_decay=0.5"
    trainer = open_trainer(*(f"updater.{each}" for each in settings), device=device)
    before = values(trainer)
    trainer.step()
    gradient = values(trainer, "gradient").clip(-0.1, 0.1)
    assert_close(values(trainer), 0.5 * before - gradient * min(limit / np.linalg.norm(gradient), 1))


def test_clip_norm_takes_any_number_of_parameters():
    dense = "layer {{ name: 'd{}' type: kInnerProduct innerproduct_conf {{ num_output: 3 }} }}"
    write_net(DATA + "".join(map(dense.format, range(40))) + CLASSIFIER)
    trainer = open_trainer("updater.clip_norm=1e-6", "updater.learning_rate.base_lr=1e6", device=JUDGE)
    before = values(trainer)
    trainer.step()
    assert np.linalg.norm(values(trainer) - before) == pytest.approx(1)


def test_adamws_first_step_is_as_long_as_the_rate_wherever_the_job_starts():
    trainer = open_trainer(*choosing("kAdamW"), "step=100", device=JUDGE)
    before = values(trainer)
    trainer.step()
    assert before - values(trainer) == pytest.approx(0.01 * np.sign(values(trainer, "gradient")), rel=1e-4)


@pytest.mark.parametrize("device", ["reference", "cpu"])
def test_accumulating_equals_a_larger_batch(device):
    settings = "updater.momentum=0.9", "updater.clip_norm=0.5", "updater.weight_decay=0.1", "disp_freq=4"
    whole = open_trainer(*settings, device=device)
    parts = open_trainer(*settings, "updater.accumulate=4", "data@train.store_conf.batchsize=2", device=device)
    assert parts.step() == pytest.approx(whole.step(), rel=1e-5)
    assert parts.run()["train"] == pytest.approx(whole.run()["train"], rel=1e-5)
    for what in ("value", "gradient"):
        assert_close(values(parts, what), values(whole, what))


@pytest.mark.parametrize("size", [8, 6, 5])
def test_a_fed_batch_is_the_whole_steps(size):
    feed = {"data": np.random.default_rng(0).normal(size=(size, 1, 4, 4)), "label": np.arange(size) % 3}
    whole, parts = open_trainer(), open_trainer("updater.accumulate=4")
    with pytest.raises(netconf.InputError, match="label"):  # in the last part, after others have left gradients
        parts.step(feed | {"label": [*feed["label"][:-1], 7]})
    assert parts.step(feed) == pytest.approx(whole.step(feed), rel=1e-5)
    assert_close(values(parts), values(whole))


def test_each_accumulated_batch_has_its_own_random_draws():
    write_job('layer { name: "drop" type: kDropout }')
    single, double = (open_trainer("updater.learning_rate.base_lr=0", f"updater.accumulate={k}") for k in (1, 2))
    losses = [single.step()["loss"] for _ in range(4)]
    assert [double.step()["loss"] for _ in range(2)] == pytest.approx(np.reshape(losses, (2, 2)).mean(1))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("type=kRMSProp", "kRMSProp needs rmsprop_conf { rho: ... }"),
        ("adam_conf.beta1=0.5", "expected type: kAdam or kAdamW with it, found kSGD"),
    ],
)
def test_settings_that_do_not_fit_the_type(setting, message):
    assert message in problems_of(open_trainer, f"updater.{setting}")[0]


def test_an_unread_momentum_gets_a_note(capsys):
    open_trainer("updater.type=kAdam", "updater.momentum=0.9").run()
    assert "momentum has no effect: kAdam does not read it." in capsys.readouterr().err
