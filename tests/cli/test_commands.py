import json
import shlex
from pathlib import Path

import numpy as np
import pytest
from click.testing import CliRunner

from netconf.cli.main import main
from tests.jobs import CONVOLUTION, input_layer, write_job, write_net


def netconf(line, status=0):
    result = CliRunner(catch_exceptions=False).invoke(main, shlex.split(line))
    assert result.exit_code == status, result.output
    return result


def answer(line, status=0):
    return json.loads(netconf(f"{line} --json", status).stdout)


def test_init_lists_the_models():
    small = {"lenet", "mlp", "resnet", "signal", "rbm", "autoencoder", "char-gru"}
    assert answer("init")["models"].keys() == small | {"resnet18", "resnet50"}
    assert "lenet         LeNet: two convolutions" in netconf("init").stdout


def test_init_writes_a_model_and_never_overwrites_another():
    assert "Next: netconf train model.prototxt" in netconf("init lenet").stdout
    assert answer("init lenet") == {"job": "model.prototxt"}
    assert "already exists" in netconf("init mlp", 2).stderr
    assert 'name: "lenet"' in Path("model.prototxt").read_text()
    assert answer("init mlp -o other") == {"job": "other"}


def test_train_then_test():
    write_job()
    trained = answer("train job.conf --device reference --steps 4 --set train_steps=9 --seed 2")
    assert trained.keys() == {"step", "run", "checkpoint", "device", "train", "test"}
    assert trained["checkpoint"] == "runs/job/001/step-4.safetensors"
    tested = answer("test job.conf --device reference")
    assert tested == trained | {"classes": tested["classes"], "confusion": tested["confusion"]}
    assert np.trace(tested["confusion"]) / 10 == pytest.approx(trained["test"]["accuracy"])
    for line in (f"test {trained['checkpoint']}", f"test job.conf --weights {trained['checkpoint']}"):
        assert answer(f"{line} --device reference") == tested | {"run": None}
    plain = netconf("test job.conf --device reference")
    assert plain.stdout.startswith("test  loss {loss:.4f}  accuracy {accuracy:.4f}\n".format(**trained["test"]))
    assert "precision" in plain.stdout and "Confusion matrix" in plain.stdout
    assert trained["checkpoint"] in plain.stderr


def test_progress_goes_to_standard_error_as_plain_lines():
    write_job()
    result = netconf("train job.conf --device reference --set disp_freq=2")
    first, *later = (line for line in result.stderr.splitlines() if "  train  loss " in line)
    assert "samples/s" not in first  # that step's time includes compiling
    assert len(later) == 3 and all("samples/s" in line and line.endswith("left") for line in later)
    assert "tensorboard --logdir runs/job" in result.stderr and "\x1b" not in result.stderr
    assert result.stdout == ""


def test_test_falls_back_on_the_jobs_weights_and_else_fails():
    write_job()
    path = answer("train job.conf --device reference --workspace elsewhere")["checkpoint"]
    assert answer(f"test job.conf --device reference --set checkpoint_path={path}")["checkpoint"] == path
    assert "train first or pass --weights" in answer("test job.conf --device reference", 2)["error"]


def test_check_lists_shapes_and_costs():
    write_job(CONVOLUTION)
    described = answer("check job.conf")
    expected = {"name": "conv", "type": "kConvolution", "shape": [8, 2, 2, 2], "parameters": 20}
    assert described["layers"][1] == expected | {"flops": 64 * 9 * 2, "bytes": 64 * 4}
    assert described["parameters"] == 47
    assert "conv kConvolution 8 x 2 x 2 x 2 20 1.15 k 256 B" in " ".join(netconf("check job.conf").stdout.split())


def test_a_job_with_shapes_is_described_and_timed_without_its_data():
    write_job(CONVOLUTION)
    Path("train.npz").unlink()
    job = "job.conf --set data@train.store_conf.shape=[1,4,4]"
    checked, timed = answer(f"check {job}", 2), answer(f"time {job} --device reference")
    assert "cannot find 'train.npz'" in checked["error"]
    assert [layer["name"] for layer in timed["layers"]] == [layer["name"] for layer in checked["layers"]]
    assert all(timed["layers"][1][part]["gflops"] > 0 for part in ("forward", "backward"))


def test_time_takes_a_net_without_a_loss():
    write_net(input_layer("x", 8, 1, 4, 4) + CONVOLUTION)
    table = netconf("time job.conf --threads 1").stdout
    assert "forward ms" in table and "A whole step takes" in table and "1 thread)" in table


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train", "Missing argument 'JOB'"),
        ("train job.conf --steps many", "not a valid integer"),
        ("train job.conf --step 1", "No such option"),
        ("trian job.conf", "No such command"),
        ("init lent", "did you mean 'lenet'?"),
        ("train job.con", "did you mean 'job.conf'?"),
        ("train job.conf --steps -1", "train_steps"),
        ("train job.conf --resume", "there are no runs there"),
        ("train job.conf --threads 0", "threads"),
        ("check job.conf --set fc.frozn=true", "did you mean 'frozen'?"),
        ("time job.conf --device tpu", "unknown device"),
    ],
)
def test_bad_usage(line, message):
    write_job()
    plain = netconf(line, 2)
    assert message in plain.stderr and plain.stdout == ""
    assert message in answer(line, 2)["error"]


@pytest.mark.parametrize("device", ["cpu", "reference"])
@pytest.mark.parametrize("phase", ["train", "test"])
@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("path=labels.npz", "expected whole labels from 0 to 2"),
        ("path=cut.npz", "cut.npz"),
        ("path=missing.npz", "cannot find 'missing.npz'"),
        ("shape=[1,5,5]", "does not fit"),
        ("batchsize=100000000", "GB of memory"),
    ],
)
def test_bad_input_leaves_no_run(device, phase, override, message, monkeypatch):
    monkeypatch.setattr("netconf.backends.host._limit", lambda *files: [2**32] if "memory.max" in files else [])
    write_job()
    np.savez("labels.npz", data=np.ones((4, 1, 4, 4)), label=[0, 1, 2, 3])
    Path("cut.npz").write_bytes(Path("train.npz").read_bytes()[:-100])
    error = answer(f"train job.conf --device {device} --set data@{phase}.store_conf.{override}", 2)["error"]
    assert message in error and "layer 'data'" in error
    assert not Path("runs").exists()


def test_a_failed_run_has_status_1_and_says_where_it_stood():
    write_job()
    failed = answer("train job.conf --device reference --set updater={weight_decay:1e38}", 1)
    assert "diverged" in failed["error"]
    assert (failed["run"], failed["checkpoint"]) == ("runs/job/001", None)


def test_only_train_advises_fresh():
    checkpoint = answer(f"train {write_job()} --device reference")["checkpoint"]
    wider = f"job.conf --device reference --weights {checkpoint} --set fc.innerproduct_conf.num_output=4"
    trained, tested = (answer(f"{command} {wider}", 2)["error"] for command in ("train", "test"))
    assert "--fresh" in trained and "--fresh" not in tested and "expected shape" in tested


def test_a_stray_argument_sends_no_control_codes():
    assert "\\x1b]0;title\\x07" in netconf("check job.conf '\x1b]0;title\x07'", 2).stderr


def test_a_stage_is_refused_for_a_checkpoint():
    checkpoint = answer(f"train {write_job()} --device reference")["checkpoint"]
    assert "already chosen" in answer(f"test {checkpoint} -stage val", 2)["error"]
