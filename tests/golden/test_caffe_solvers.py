"""Whole runs of Caffe's solvers, against what Caffe itself computed."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.interop.caffe.solver_state import read_state
from netconf.interop.caffe.weights import Caffemodel
from netconf.report.tensorboard import CurveReporter

FOLDER = Path(__file__).parent / "caffe-solvers"
CASES = sorted(path.name for path in FOLDER.iterdir() if path.is_dir())
on_each_device = pytest.mark.parametrize("device", ["reference", "cpu"])


@pytest.fixture
def enter(tmp_path, monkeypatch):
    """Moves into a copy of a case whose solver saves its last step, and gives the expected arrays."""

    def copy(case, settings=""):
        monkeypatch.chdir(shutil.copytree(FOLDER / case, tmp_path / case))
        solver = Path("solver.prototxt")
        solver.write_text(solver.read_text().replace("snapshot_after_train: false", settings))
        if "HDF5" in settings + Path("net.prototxt").read_text():
            pytest.importorskip("h5py")
        return dict(np.load("expected.npz"))

    return copy


@pytest.fixture
def reports(monkeypatch):
    seen = []
    monkeypatch.setattr(CurveReporter, "on_report", lambda self, *report: seen.append(report))
    return seen


def assert_close(found, wanted, name):
    assert np.shape(found) == np.shape(wanted), name
    assert np.abs(np.subtract(found, wanted)).max() <= 1e-4 * max(np.abs(wanted).max(), 1), name


def assert_ends_as_caffe(expected, reports, first_step=0, ending=""):
    steps = len(expected["loss"])
    losses = [metrics["loss"] for phase, step, metrics in reports if phase == "train" and step < steps]
    assert_close(losses, expected["loss"][first_step:], "loss")
    saved = Caffemodel(Path(f"solver_iter_{steps}.caffemodel{ending}"))
    assert {f"param/{name}" for name in saved.names} == expected.keys() - {"loss"}
    for name in saved.names:
        assert_close(saved.array(name), expected[f"param/{name}"], name)


@on_each_device
@pytest.mark.parametrize("case", CASES)
def test_a_run_gives_caffes_numbers(case, device, enter, reports):
    expected = enter(case)
    netconf.Trainer.from_file("solver.prototxt", device, weights="start.caffemodel", overrides=["disp_window=1"]).run()
    assert_ends_as_caffe(expected, reports)
    tests = [(step, metrics) for phase, step, metrics in reports if phase == "test"]
    wanted = json.loads(path.read_text()) if (path := Path("test_outputs.json")).exists() else []
    assert [step for step, _ in tests] == [test["iter"] for test in wanted]
    for (step, metrics), test in zip(tests, wanted):
        for name, value in test["outputs"].items():
            assert_close(metrics[name], value, f"{name} at step {step}")


@on_each_device
def test_resuming_from_caffes_state(device, enter, reports):
    expected = enter("adam_multistep_resume")
    netconf.Trainer.from_file("solver.prototxt", device, resume="resume_iter_6.solverstate").run()
    assert_ends_as_caffe(expected, reports, first_step=6)


@pytest.mark.parametrize(("form", "ending"), [("BINARYPROTO", ""), ("HDF5", ".h5")])
def test_a_snapshot_is_like_caffes_and_resumes(form, ending, enter, reports):
    expected = enter("adam_multistep_resume", f"snapshot: 6 snapshot_format: {form}")
    netconf.Trainer.from_file("solver.prototxt", "reference", weights="start.caffemodel").run()
    ours, caffes = (
        read_state(Path(name)) for name in (f"solver_iter_6.solverstate{ending}", "resume_iter_6.solverstate")
    )
    assert (ours.step, ours.rate_changes) == (caffes.step, caffes.rate_changes)
    assert ours.learned_net == f"solver_iter_6.caffemodel{ending}"
    for i, (found, wanted) in enumerate(zip(ours.history, caffes.history, strict=True)):
        assert_close(found, wanted, f"history {i}")

    for path in Path().glob("solver_iter_12.*"):
        path.unlink()
    reports.clear()
    netconf.Trainer.from_file("solver.prototxt", "reference", resume=ours.path).run()
    assert_ends_as_caffe(expected, reports, first_step=6, ending=ending)


def test_average_loss_smooths_the_reports(enter, reports):
    losses = enter("sgd_iter_size_clip")["loss"]
    netconf.Trainer.from_file("solver.prototxt", "reference", weights="start.caffemodel").run()
    shown = [metrics["loss"] for _, step, metrics in reports if step < len(losses)]
    assert_close(shown, [losses[max(step - 3, 0) : step + 1].mean() for step in range(len(losses))], "loss")
