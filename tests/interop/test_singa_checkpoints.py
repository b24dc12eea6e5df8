import logging
import shutil
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.config.schema import message_class
from tests.interop.singa_files import write_file, write_singa_checkpoint
from tests.jobs import open_net, open_trainer, problems_of, write_job

WEIGHT, BIAS = np.arange(48, dtype=np.float32).reshape(3, 16) / 7, np.float32([1, -2, 3])


@pytest.fixture(autouse=True)
def job(empty_working_folder):
    write_job()


@pytest.mark.parametrize("prefix", ["0#", ""])
def test_it_loads_by_name_wherever_weights_are_taken(prefix):
    path = write_singa_checkpoint("any name", {f"{prefix}fc.weight": WEIGHT, f"{prefix}fc.bias": BIAS, "other": [1]})
    for net in (open_net(weights=path), open_trainer(weights=path).net, open_trainer(f"checkpoint_path={path}").net):
        np.testing.assert_array_equal(net.params["fc.weight"].value, WEIGHT, strict=True)
        np.testing.assert_array_equal(net.params["fc.bias"].value, BIAS, strict=True)


def test_later_files_win_and_one_may_match_nothing_if_another_matches():
    write_singa_checkpoint("first", {"0#fc.weight": WEIGHT, "0#fc.bias": BIAS})
    write_singa_checkpoint("second", {"0#fc.bias": -BIAS.reshape(1, 3, 1, 1)})
    write_singa_checkpoint("stranger", {"0#other": BIAS})
    net = open_net(weights=["stranger", "first", "second"])
    np.testing.assert_array_equal(net.params["fc.weight"].value, WEIGHT)
    np.testing.assert_array_equal(net.params["fc.bias"].value, -BIAS)
    assert "has no parameter of this net" in problems_of(open_net, weights="stranger")[0]


def test_another_shape_is_refused():
    write_singa_checkpoint("turned", {"0#fc.weight": WEIGHT.T})
    assert "expected shape (3, 16), found (16, 3)" in problems_of(open_net, weights="turned")[0]


def test_it_is_neither_a_job_nor_a_run_to_resume():
    path = write_singa_checkpoint("weights", {"0#fc.bias": BIAS})
    assert "found a SINGA checkpoint, which has only weights" in problems_of(open_net, path)[0]
    assert "found only weights" in problems_of(open_trainer, resume=path)[0]


def test_a_file_cut_off_anywhere_is_refused():
    whole = Path(write_singa_checkpoint("whole", {"0#fc.bias": BIAS, "0#other": BIAS})).read_bytes()
    for length in range(1, len(whole)):
        assert "damaged or cut-off" in problems_of(open_net, weights=write_file("cut", whole[:length]))[0]


@pytest.mark.parametrize("shape", [[4], [-1, -3], []])
def test_a_shape_that_does_not_fit_its_values_is_refused(shape):
    message = message_class("BlobProtos")(name=["fc.bias"], blob=[{"shape": shape, "data": [1, 2, 3]}])
    path = write_file("odd", message.SerializeToString())
    assert f"'fc.bias' has shape {tuple(shape)} and 3 values" in problems_of(open_net, weights=path)[0]


def test_a_blob_may_have_unpacked_values_and_unknown_fields():
    blob = b"\x08\x03" + b"".join(b"\x15" + value.tobytes() for value in BIAS) + b"\x78\x01"
    path = write_file("loose", b"\x22\x07fc.bias\x2a" + bytes([len(blob)]) + blob)
    np.testing.assert_array_equal(open_net(weights=path).params["fc.bias"].value, BIAS)


def started_from(name, path="job.conf"):
    return open_net(path, overrides=[f"checkpoint_path={name}"]).params["fc.bias"].value


def test_singas_name_stands_for_the_newest_run_with_that_step(caplog):
    runs = [open_trainer(f"train_steps={n}", f"seed={seed}", workspace="w") for seed, n in enumerate((2, 2, 3))]
    for run in runs:
        run.run()
    with caplog.at_level(logging.INFO, "netconf"):
        found = started_from("w/checkpoint/step2-worker0")
    np.testing.assert_array_equal(found, runs[1].net.params["fc.bias"].value)
    assert "Taking w/002/step-2.safetensors for w/checkpoint/step2-worker0" in caplog.messages

    Path("moved").mkdir()
    for name in ("job.conf", "w"):
        shutil.move(name, "moved")
    np.testing.assert_array_equal(started_from("w/checkpoint/step2-worker0", "moved/job.conf"), found)

    write_singa_checkpoint("w/checkpoint/step2-worker0", {"0#fc.bias": BIAS})
    np.testing.assert_array_equal(started_from("w/checkpoint/step2-worker0", "moved/job.conf"), BIAS)


def test_a_step_that_no_run_has_is_an_error_that_lists_the_runs():
    with pytest.raises(netconf.InputError, match="there are no runs there"):
        started_from("w/checkpoint/step9-worker0")
    open_trainer("checkpoint_freq=4", workspace="w").run()
    with pytest.raises(netconf.InputError, match=r"nor step 9 in a run in 'w'.*\n  w/001: 0, 4, 6"):
        started_from("w/checkpoint/step9-worker0")
