"""`netconf export` to ONNX, from a job to the file."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest

import netconf
from netconf.api.exporting import export_job
from netconf.api.models import model_path
from netconf.interop.onnx import model as onnx_model
from netconf.interop.onnx.layers import choices
from netconf.layers.activations import Pointwise
from netconf.plan.functions import absolute, where
from tests.jobs import (
    CLASSIFIER,
    NETCONF,
    SETTINGS,
    STATEFUL,
    input_layer,
    open_net,
    open_trainer,
    problems_of,
    write_data,
    write_job,
    write_net,
)
from tests.support.checks import assert_close
from tests.support.onnx_files import exported, run, session_of

SHARED = os.environ.get("NETCONF_SHARED")
PRETRAINED = sorted(path.parent for path in Path(SHARED).glob("golden/pretrained/*/case.npz")) if SHARED else []
X = input_layer("x", 2, 3)


@netconf.register("Bent")
class Bent(Pointwise):
    def function(self, x):
        return where(x < 1, x / (1 + absolute(x)), 0.5 * x)


@netconf.register("Reversed")
class Reversed(Pointwise):
    def function(self, x):
        return x[x.axes[0], x.shape[1] - 1 - x.axes[1]]


@netconf.register("InNumpy")
class InNumpy(netconf.Layer):
    def forward(self, x):
        return x


def export(path="job.conf", **options):
    return export_job(path, "out.onnx", **{"device": "reference", "threads": 1} | options)


def normal(*shape):
    return np.random.default_rng(0).standard_normal(shape, np.float32)


def softmax(scores):
    return np.exp(scores) / np.exp(scores).sum(1, keepdims=True)


def assert_nothing_written():
    assert not list(Path().glob("*out.onnx*"))


def test_a_training_job_gives_probabilities_for_any_batch():
    checkpoint = open_trainer(path=write_job(STATEFUL)).run()["checkpoint"]
    result = export()
    assert (result["checkpoint"], result["inputs"], result["outputs"]) == (checkpoint, ["data"], ["prob"])
    assert result["shapes"] == {"data": ["batch", 1, 4, 4], "prob": ["batch", 3]} and result["largest_error"] < 1e-5
    onnx.checker.check_model("out.onnx", full_check=True)
    for batch in (1, 7):
        feed = {"data": normal(batch, 1, 4, 4)}
        assert_close(run("out.onnx", feed)["prob"], softmax(open_net(checkpoint).forward(feed, ["fc"])["fc"]))
    assert "already exists" in problems_of(export)[0]
    assert export(force=True) == result


def test_a_checkpoint_alone_gives_its_preprocessing_and_classes():
    write_data("train.npz", 20)
    store = 'path: "train.npz" batchsize: 8 mean_value: 2 std_value: 4 class_names: ["dark", "grey", "light"]'
    write_net(
        f'layer {{ name: "data" type: kRecordInput include: kTrain store_conf {{ {store} }} }}' + CLASSIFIER, SETTINGS
    )
    checkpoint = open_trainer().run()["checkpoint"]
    Path("train.npz").unlink()
    Path("job.conf").unlink()
    export(checkpoint)
    metadata = session_of("out.onnx").get_modelmeta().custom_metadata_map
    steps = json.loads(metadata["preprocessing"])["data"]
    assert np.ravel(steps["mean"]).tolist() == [2] and np.ravel(steps["std"]).tolist() == [4]
    assert json.loads(metadata["class_names"]) == ["dark", "grey", "light"]


def test_chosen_blobs_replace_the_predictions():
    checkpoint = open_trainer(path=write_job(STATEFUL)).run()["checkpoint"]
    assert "no blob named 'con'; did you mean 'conv'?" in problems_of(export, blobs=["con"])[0]
    assert "layer 'loss': ONNX cannot express a layer that reads the labels" in problems_of(export, blobs=["loss"])[0]
    assert export(blobs=["conv", "fc", "prob"])["outputs"] == ["conv", "fc", "prob"]
    feed = {"data": normal(3, 1, 4, 4)}
    assert_close(run("out.onnx", feed)["conv"], open_net(checkpoint).forward(feed, ["conv"])["conv"])


def test_a_text_models_classes_are_its_characters():
    Path("text").write_text("cab" * 20)
    write_net(
        """unroll_len: 2
        layer { name: "data" type: kCharRNN char_rnn_conf { path: "text" batchsize: 2 unroll_len: 2 } }
        layer { name: "hot" type: kOneHot }"""
        + CLASSIFIER,
        SETTINGS + " train_one_batch { alg: kBPTT }",
    )
    result = export(open_trainer().run()["checkpoint"])
    assert (result["class_names"], result["shapes"]["prob"]) == (["a", "b", "c"], ["2*batch", 3])


def test_the_command_chooses_a_caffe_nets_stage():
    Path("net").write_text("""
        layer { name: "in" type: "Input" top: "x" input_param { shape { dim: 1 dim: 3 } } }
        layer { name: "a" type: "ReLU" bottom: "x" top: "a" include { stage: "deploy" } }
        layer { name: "b" type: "TanH" bottom: "x" top: "b" exclude { stage: "deploy" } }""")
    command = [*NETCONF, "export", "net", "-o", "out.ONNX", "--stage", "deploy", "--device", "reference", "--json"]
    finished = subprocess.run(command, capture_output=True, text=True)
    assert finished.returncode == 0, finished.stderr
    assert json.loads(finished.stdout)["outputs"] == ["a"]
    assert run("out.ONNX", {"x": [[-1, 0, 2]]})["a"].tolist() == [[0, 0, 2]]


@pytest.mark.parametrize(
    ("name", "output"),
    [("autoencoder", "pixels"), ("rbm", "hidden"), *((each, "prob") for each in ("char-gru", "lenet", "signal"))],
)
def test_a_bundled_model(name, output):
    assert [each.name for each in session_of(exported(open_net(model_path(name)))).get_outputs()] == [output]


@pytest.mark.parametrize("case", PRETRAINED, ids=lambda case: case.name)
def test_a_published_model_gives_caffes_outputs(case):
    with np.load(case / "case.npz") as arrays:
        feed = {key[3:]: arrays[key] for key in arrays if key.startswith("in/")}
        sizes = [f"{name}.input_conf.shape={list(array.shape)}" for name, array in feed.items()]
        export(case / "net.prototxt", weights=case / "weights.caffemodel", overrides=sizes)
        for name, found in run("out.onnx", feed).items():
            assert_close(found, arrays[f"out/{name}"], name)


def test_a_loss_along_an_axis_and_a_sigmoid_loss_keep_their_meaning():
    losses = """layer { name: "a" type: kTanh srclayers: "x" } layer { name: "b" type: kAbs srclayers: "x" }
        layer { name: "one" type: kSoftmaxLoss srclayers: ["a", "ids"] softmaxloss_conf { axis: 1 } }
        layer { name: "two" type: kSigmoidLoss srclayers: ["b", "targets"] }"""
    write_net(input_layer("x", 2, 3, 4) + input_layer("ids", 2, 4) + input_layer("targets", 2, 3, 4) + losses)
    assert export()["inputs"] == ["x"]
    found = run("out.onnx", {"x": (x := normal(5, 3, 4))})
    assert_close(found["prob"], softmax(np.tanh(x)))
    assert_close(found["prob2"], 1 / (1 + np.exp(-np.abs(x))))


def test_a_batch_that_the_job_fixes_stays_fixed(caplog):
    caplog.set_level("INFO")
    write_net(X + 'layer { name: "y" type: kReshape reshape_conf { shape: [3, 2] } }')
    assert export()["shapes"] == {"x": [2, 3], "y": [3, 2]} and "batch size is fixed" in caplog.text


@pytest.mark.parametrize(("count", "last"), [(3, "batch3"), (30, "batch")])
def test_a_few_inputs_have_batches_of_their_own_and_many_share_one(count, last):
    branch = 'layer {{ name: "y{0}" type: kReLU }}'
    write_net("".join(input_layer(f"x{i}", 2, 3) + branch.format(i) for i in range(count)))
    assert export()["shapes"][f"y{count - 1}"] == [last, 3]


def test_the_batch_of_a_sequence_is_its_second_axis():
    lstm = 'layer { name: "y" type: kLSTM srclayers: ["x", "flags", "z"] recurrent_conf { num_output: 2 } }'
    write_net(input_layer("x", 3, 3, 4) + input_layer("flags", 3, 3) + input_layer("z", 3, 3) + lstm)
    shapes = [each.shape for each in session_of(exported(open_net())).get_inputs()]
    assert shapes == [[3, "batch", 4], [3, "batch"], ["batch", 3]]


def test_a_users_formula_needs_no_translator():
    write_net(X + 'layer { name: "y" user_type: "Bent" }')
    export()
    assert run("out.onnx", {"x": [[-1, 0, 4]]})["y"].tolist() == [[-0.5, 0, 2]]


def test_one_error_names_all_that_onnx_lacks_with_their_lines():
    write_net(f"""{X}layer {{ name: "a" user_type: "InNumpy" }}
        layer {{ name: "b" type: kDropout behave_as: kTrain }}
        layer {{ name: "c" user_type: "Reversed" }}
        layer {{ name: "d" type: kReduction reduction_conf {{ axis: 1 }} }}
        layer {{ name: "e" type: kFilter srclayers: ["c", "d"] }}
        layer {{ name: "f" type: kInnerProduct innerproduct_conf {{ num_output: 1 }} }}""")
    no_weights, *lacks = problems_of(export)
    assert "there are no weights to export" in no_weights
    assert lacks == [
        "job.conf:2: layer 'a': ONNX cannot express Python code",
        "job.conf:3: layer 'b': ONNX cannot express netconf's random draws",
        "job.conf:4: layer 'c': ONNX cannot express a formula that reads other places than the one it writes, or "
        "depends on that place",
        "job.conf:7: layer 'f': ONNX cannot express a layer after 'e', whose shape depends on the data",
    ]
    assert_nothing_written()


def test_a_model_that_fails_its_check_is_not_written(monkeypatch):
    monkeypatch.setattr(choices, "_scores", lambda layer, onnx: onnx.add("Mul", onnx.read(layer.sources[0]), 1.01))
    write_net(X + 'layer { name: "y" type: kSoftmax }')
    with pytest.raises(netconf.RunError, match="ONNX Runtime and netconf differ on 'y'"):
        export()
    assert_nothing_written()


def test_weights_that_diverged_fail_the_check():
    net = open_net(write_net(X + 'layer { name: "y" type: kInnerProduct innerproduct_conf { num_output: 1 } }'))
    net.layers["y"].params[0].value = np.nan
    with pytest.raises(netconf.RunError, match="no finite value"):
        exported(net)


def test_a_model_too_large_for_a_file_is_refused(monkeypatch):
    monkeypatch.setattr(onnx_model, "MOST_BYTES", 10)
    net = open_net(write_net(X + 'layer { name: "y" type: kInnerProduct innerproduct_conf { num_output: 1 } }'))
    assert "at most 10 bytes" in problems_of(exported, net)[0]


def test_it_names_the_extra_that_it_needs(monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    (problem,) = problems_of(export)
    assert "export to ONNX needs onnxruntime" in problem and "[onnx]" in problem
