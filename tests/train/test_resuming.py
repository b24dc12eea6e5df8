import json
import os
import re
import signal
from pathlib import Path

import numpy as np
import pytest

from netconf.api.evaluation import evaluate_job
from netconf.train.runs import Run
from tests.jobs import (
    CLASSIFIER,
    NETCONF,
    SETTINGS,
    STATEFUL,
    bits,
    curve,
    open_trainer,
    problems_of,
    read_until,
    started,
    steps_in,
    write_data,
    write_job,
    write_net,
)
from tests.support.image_files import noise, save, write_classes

RUN = Path("runs/job/001")


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job(STATEFUL, f"{SETTINGS} disp_freq: 1 test_freq: 2 test_steps: 1 tensorboard {{ detail: CURVES }}")


def unbroken(*overrides, **options):
    return open_trainer(*overrides, workspace="unbroken", **options).run()


def assert_same_run(summary, expected):
    assert bits(summary["checkpoint"]) == bits(expected["checkpoint"])
    assert (summary["step"], summary["test"]) == (expected["step"], expected["test"])


@pytest.mark.parametrize(
    ("number", "status", "device"), [(signal.SIGINT, 130, "cpu"), (signal.SIGTERM, 143, "reference")]
)
def test_a_signal_writes_a_checkpoint_that_resumes_exactly(number, status, device):
    with started(
        *NETCONF, "train", "job.conf", "--json", f"--device={device}", "--seed=3", "--steps=1000000"
    ) as process:
        read_until(process.stderr, " 5/")
        process.send_signal(number)
        stopped = json.loads(process.communicate()[0])
    assert process.returncode == status
    assert stopped["checkpoint"] == str(RUN / f"step-{stopped['step']}.safetensors")
    end = f"train_steps={stopped['step'] + 5}"
    assert_same_run(open_trainer(end, resume=True, device=device).run(), unbroken(end, "seed=3", device=device))
    for phase in ("train", "test"):
        assert curve(RUN / phase) == curve(Path("unbroken/001", phase))


def test_a_terminal_that_closes_leaves_a_checkpoint():
    terminal, screen = os.openpty()
    command = *NETCONF, "train", "job.conf", "--json", "--device=reference", "--steps=1000000"
    with started(*command, stderr=screen, env=os.environ | {"TERM": "xterm"}, preexec_fn=_heed_hangups) as process:
        os.close(screen)
        with os.fdopen(terminal, errors="replace") as lines:
            read_until(lines, "test ")
        process.send_signal(signal.SIGHUP)
        stopped = json.loads(process.communicate()[0])
    assert (process.returncode, stopped["error"]) == (129, "terminated")
    assert Path(stopped["checkpoint"]).name == f"step-{stopped['step']}.safetensors"


def _heed_hangups():
    signal.signal(signal.SIGHUP, signal.SIG_DFL)  # the tests may run under nohup


def test_a_run_that_was_cut_short_goes_on_to_the_jobs_end():
    open_trainer("train_steps=3", device="cpu").run()
    assert_same_run(open_trainer(resume=True, device="cpu").run(), unbroken(device="cpu"))
    assert steps_in(RUN / "train") == [0, 1, 2, 3, 4, 5]
    assert steps_in(RUN / "test") == [0, 2, 4, 6]


@pytest.mark.parametrize("as_job", [False, True])
def test_resuming_from_a_path_starts_a_new_run_with_the_same_settings(as_job):
    first = open_trainer("seed=3", "conv.convolution_conf.num_filters=3", "checkpoint_freq=3").run()
    halfway = RUN / "step-3.safetensors"
    second = (open_trainer(path=halfway, resume=True) if as_job else open_trainer(resume=halfway)).run()
    assert_same_run(second, first)
    tested = evaluate_job("job.conf", device="reference")
    assert (tested["run"], tested["test"]) == ("runs/job/002", first["test"])


def test_later_overrides_win_and_the_rest_hold():
    open_trainer("seed=1", "updater.momentum=0.5", "train_steps=1").run()
    for step, seed in ((2, 2), (3, 1), (4, 2)):
        open_trainer(f"train_steps={step}", "seed=9", f"seed={seed}", resume=True).run()
        text = (RUN / "job.prototxt").read_text()
        assert f"seed: {seed}" in text and "momentum: 0.5" in text and f"train_steps: {step}" in text


def test_an_end_that_was_not_reached_holds():
    open_trainer("train_steps=9", "checkpoint_freq=4").run()
    (RUN / "step-9.safetensors").unlink()
    assert open_trainer(resume=True).run()["step"] == 9
    assert steps_in(RUN / "train") == list(range(9))


def test_resuming_a_finished_run_changes_nothing():
    finished = open_trainer("train_steps=8").run()
    assert open_trainer(resume=True).run() == finished


def test_moving_the_end_of_a_cosine_rate_is_pointed_out(caplog):
    caplog.set_level("INFO", "netconf")
    open_trainer("updater.learning_rate.type=kCosine", "train_steps=2").run()
    open_trainer(resume=True)
    assert "now spans 6 steps, not 2" in caplog.text


def test_steps_and_tests_before_a_run_are_part_of_it():
    trainer = open_trainer()
    trainer.step()
    trainer.test()
    trainer.step()
    assert_same_run(trainer.run(), unbroken())
    assert steps_in(RUN / "train") == [2, 3, 4, 5]


def test_a_truncated_checkpoint_gives_way_to_the_one_before(caplog):
    caplog.set_level("INFO", "netconf")
    newest = Path(open_trainer("checkpoint_freq=4").run()["checkpoint"])
    whole = newest.read_bytes()
    newest.write_bytes(whole[:-1])
    assert "cut-off" in problems_of(open_trainer, resume=newest)[0]
    trainer = open_trainer(resume=True)
    assert trainer.summary["step"] == 4 and re.search("step-6.*cut-off.*taking the one before", caplog.text)
    assert_same_run(trainer.run(), unbroken())


def test_a_report_spans_the_steps_before_the_resumption():
    open_trainer("disp_window=5", "train_steps=4").run()
    assert open_trainer(resume=True).run()["train"] == unbroken("disp_window=5")["train"]


def test_changed_data_is_refused():
    open_trainer().run()
    write_data("train.npz", 20, seed=5)
    assert "'train.npz' has changed since" in problems_of(open_trainer, resume=True)[0]


def test_images_may_be_renamed_but_not_changed():
    write_classes(Path("photos"))
    data = 'layer { name: "data" type: kRecordInput store_conf { path: "photos" shape: [3, 4, 4] batchsize: 3 } }'
    write_net(data + CLASSIFIER, SETTINGS)
    open_trainer().run()
    last = max(Path("photos/emu").iterdir())
    last = last.rename(last.with_stem(f"z{last.stem}"))
    assert open_trainer(resume=True).summary["step"] == 6
    save(last, noise(4, 4, 3, seed=99))
    assert "'photos' has changed since" in problems_of(open_trainer, resume=True)[0]


def test_a_resumed_run_adds_to_its_output_file():
    write_job('layer { name: "out" type: kCSVOutput store_conf { path: "out.csv" } }', SETTINGS + " test_steps: 0")
    open_trainer().run()
    whole = Path("out.csv").read_text()
    open_trainer("train_steps=2").run()
    open_trainer("train_steps=6", resume=True).run()
    assert Path("out.csv").read_text() == whole and whole.count("\n") == 6 * 8


@pytest.mark.parametrize("kind", ["kCSVOutput", "kRecordOutput", "kHDF5Output"])
def test_rows_written_after_the_checkpoint_do_not_appear_twice(kind):
    h5py = pytest.importorskip("h5py") if kind == "kHDF5Output" else None

    def content():
        if not h5py:
            return Path("out").read_bytes()
        with h5py.File("out") as file:
            return [array[()].tobytes() for array in file.values()]

    output = f'layer {{ name: "out" type: {kind} store_conf {{ path: "out" }} }}'
    hidden = f'{output} layer {{ name: "relu" type: kReLU srclayers: "data" }}'
    write_job(hidden, SETTINGS + " test_steps: 0 checkpoint_freq: 4 tensorboard { detail: NONE }")
    Path(open_trainer().run()["checkpoint"]).unlink()
    whole = content()
    if not h5py:
        Path("out").write_bytes(whole[:-3])  # as a kill leaves it
    open_trainer(resume=True).run()
    assert content() == whole


TABLE = "a,b,kind,label\n" + "".join(f"{i}.5,{i % 7}.1,{'xy'[i % 2]},{'ppqr'[i % 4]}\n" for i in range(12))


@pytest.mark.parametrize(
    ("table", "classes", "message"),
    [
        (TABLE.translate(str.maketrans("pq", "qp")), "p,q,r", "'t.csv' has changed"),
        (TABLE.translate(str.maketrans("xy", "yx")), "p,q,r", "'t.csv' has changed"),
        (TABLE.replace("a,b", "b,a"), "p,q,r", "the columns of 't.csv' have changed"),
        (TABLE, "q,p,r", "the classes of 't.csv' have changed their numbers"),
    ],
    ids=["labels", "texts", "header", "class_names"],
)
def test_a_table_whose_words_have_changed_is_refused(table, classes, message):
    Path("t.csv").write_text(TABLE)
    settings = "data@train.store_conf.path=t.csv", "data@test.store_conf.path=t.csv", "tensorboard.detail=NONE"
    write_job()
    open_trainer(*settings, "train_steps=1").run()
    Path("t.csv").write_text(table)
    assert message in problems_of(open_trainer, f"data@train.store_conf.class_names=[{classes}]", resume=True)[0]


def test_a_changed_mean_file_is_refused():
    np.save("mean.npy", np.zeros((1, 4, 4)))
    open_trainer("data@train.store_conf.mean_file=mean.npy", "train_steps=1").run()
    open_trainer(resume=True)
    np.save("mean.npy", np.ones((1, 4, 4)))
    assert "'mean.npy' has changed since" in problems_of(open_trainer, resume=True)[0]


def test_a_checkpoint_of_the_right_length_with_other_values_is_damaged():
    newest = Path(open_trainer("checkpoint_freq=2", "train_steps=4").run()["checkpoint"])
    newest.write_bytes(newest.read_bytes()[:-16] + bytes(16))
    assert open_trainer(resume=True).summary["step"] == 2
    assert "are not those that were written" in problems_of(open_trainer, path=newest)[0]


def test_a_changed_net_is_refused():
    open_trainer().run()
    problems = problems_of(open_trainer, "conv.convolution_conf.num_filters=3", resume=True)
    assert "expected 'conv.weight' of shape (3, 9), found (2, 9)" in problems[0]


def test_two_processes_cannot_train_one_run():
    open_trainer("train_steps=2").run()
    with Run(RUN).held():
        assert "still training" in problems_of(open_trainer(resume=True).run)[0]


def test_resuming_excludes_weights():
    assert "found both" in problems_of(open_trainer, resume=True, weights="any")[0]
