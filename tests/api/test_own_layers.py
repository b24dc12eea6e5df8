import json
import re
import shlex
import sys
from pathlib import Path
from typing import Literal

import numpy as np
import pytest
from click.testing import CliRunner

import netconf
from netconf.api.compact_text import compact_text
from netconf.cli.main import main
from netconf.config.job import load_job
from netconf.layers.registry import user_classes
from netconf.testing import check_gradients
from tests.jobs import (
    CLASSIFIER,
    DATA,
    SETTINGS,
    input_layer,
    open_net,
    open_trainer,
    problems_of,
    write_job,
    write_net,
)

PAGE = Path(__file__).parents[2] / "docs/own-layers.md"
LAYER, JOB, COMMAND, SCRIPT = re.findall(r"```\w+\n(.*?)```", PAGE.read_text(), re.DOTALL)
X = np.random.default_rng(0).normal(size=(2, 3))


@pytest.fixture(autouse=True)
def nothing_registered():
    before = dict(user_classes)
    user_classes.clear()
    yield
    user_classes.clear()
    user_classes.update(before)


@pytest.fixture
def example(monkeypatch):
    Path("waves.py").write_text(LAYER)
    Path("model.prototxt").write_text(JOB)
    monkeypatch.syspath_prepend(Path.cwd())
    yield
    sys.modules.pop("waves", None)


def answer(line, status=0):
    result = CliRunner(catch_exceptions=False).invoke(main, [*shlex.split(line), "--json"])
    assert result.exit_code == status, result.output
    return json.loads(result.stdout)


def test_the_documented_command_trains_and_its_checkpoint_loads_no_code(example):
    result = answer(COMMAND.removeprefix("netconf") + " --device reference")
    assert result["train"]["accuracy"] > 0.5
    user_classes.clear()
    for job in (result["checkpoint"], "model.prototxt"):
        assert "--layers FILE.py" in answer(f"check {job} --allow-python", status=2)["error"]
    answer(f"check {result['checkpoint']} --layers waves.py")
    conf = open_net(result["checkpoint"], phase="train").layers["wave"].conf
    assert (conf.frequency, conf.curve) == (0.5, "cosine")


def test_the_documented_script_runs(example):
    exec(SCRIPT.replace('"model.prototxt",', '"model.prototxt", device="reference",'), names := {})
    assert names["metrics"]["loss"] == pytest.approx(np.log(10), abs=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "no such file"),
        ("\nclass (:", "mine.py:2: not valid Python"),
        ("print('hello')\n1 / 0", r"ZeroDivisionError.* at mine.py:2"),
        ("raise SystemExit", "raised SystemExit"),
        ("import netconf", "expected a class under @netconf.register"),
        (LAYER.replace('("wave")', ""), "register: expected a name"),
        (LAYER.replace("(netconf.Layer)", ""), "expected a subclass of netconf.Layer"),
        (LAYER.replace(": float = 1.0", " = 1.0"), r"Wave.Fields.frequency: expected a type"),
        (LAYER.replace(": float = 1.0", ": dict = {}"), "expected bool, int, float"),
        (LAYER.replace(": float = 1.0", ": int = 1.5"), "expected a default of type"),
        (LAYER.replace('= "sine"', '= "saw"'), "expected a default of type"),
        (LAYER.replace("frequency: float", "origin: float"), "cannot have this name"),
        (
            LAYER.replace("self.x.shape[1:]", "self.x.shape[5]"),
            r":7: layer 'wave': setup raised IndexError.*mine.py:21",
        ),
    ],
    ids=range(13),
)
def test_a_faulty_file_is_named(example, content, message):
    if content:
        Path("mine.py").write_text(content)
    assert re.search(message, answer("check model.prototxt --layers mine.py", status=2)["error"])


def net_with_fields(written, *overrides):
    @netconf.register("mine")
    class Mine(netconf.Layer):
        class Fields:
            size: int
            gain: float = 2
            on: bool = True
            label: str = "a b"
            mode: Literal["sum", "mean"] = "sum"
            sizes: list[int] = (1, 2)

    write_net(input_layer("x", 2, 3) + f'layer {{ name: "y" user_type: "mine" user_conf {{ {written} }} }}')
    return open_net(overrides=overrides)


def values(net):
    return [getattr(net.layers["y"].conf, name) for name in ("size", "gain", "on", "label", "mode", "sizes")]


def test_fields_have_defaults_and_types():
    assert values(net_with_fields("size: 3")) == [3, 2.0, True, "a b", "sum", [1, 2]]
    written = 'size: -1 gain: 1e-3 on: false label: "" mode: "mean" sizes: []'
    assert values(net_with_fields(written)) == [-1, 0.001, False, "", "mean", []]


@pytest.mark.parametrize("label", ["12", "a#b", 'C:\\my "é" file', "} x {"])
def test_fields_that_are_set_survive_saving(label):
    overrides = [f"y.user_conf.{each}" for each in (f"label={label}", "sizes=[4,5]", "gain=-0.5")]
    expected = [3, -0.5, True, label, "sum", [4, 5]]
    assert values(net_with_fields("size: 3 sizes: 9", *overrides)) == expected
    job = load_job("job.conf", overrides)
    for text in (job.text, compact_text(job.conf.message)):
        Path("saved").write_text(text, encoding="utf-8")
        assert values(open_net("saved")) == expected


@pytest.mark.parametrize(
    ("written", "message"),
    [
        ("", "user_conf.size: missing; expected a whole number"),
        ("size: 1.5", "user_conf.size: expected a whole number, found '1.5'"),
        ("size: 1 gian: 2", "user_conf: unknown field 'gian'; did you mean 'gain'?"),
        ("size: [1, 2]", "user_conf.size: expected one value, found a list of 2"),
        ('size: 1 mode: "maen"', "user_conf.mode: unknown value 'maen'; did you mean 'mean'?"),
    ],
)
def test_wrong_fields_get_the_usual_errors(written, message):
    assert problems_of(net_with_fields, written) == (f"job.conf:2: layer 'y': {message}",)


def test_a_built_in_layer_refuses_user_conf():
    write_net(input_layer("x", 2, 3) + 'layer { name: "y" type: kReLU user_conf { a: 1 } }')
    assert "user_conf: does not apply to kReLU" in problems_of(open_net)[0]


def test_a_loss_gets_a_data_layers_labels():
    @netconf.register("margin")
    class Margin(netconf.Layer):
        is_loss, label_source = True, 1

        def setup(self):
            self.add_output(())

        def forward(self, scores, labels):
            return np.sum((scores - np.eye(3)[labels.astype(int).ravel()]) ** 2) / len(scores)

        def backward(self, dy, scores, labels):
            return dy * 2 * (scores - np.eye(3)[labels.astype(int).ravel()]) / len(scores), None

    check_gradients(Margin, {"scores": X, "labels": [0, 2]})
    write_job()
    write_net(DATA + CLASSIFIER.replace("type: kSoftmaxLoss", 'user_type: "margin"'), SETTINGS)
    trainer = open_trainer()
    before = trainer.test()["loss"]
    assert trainer.run()["test"]["loss"] < before


def test_several_outputs_and_a_random_weight():
    @netconf.register("pair")
    class Pair(netconf.Layer):
        def setup(self):
            self.add_output(self.x.shape)
            self.add_output((self.x.shape[0], 4))
            self.add_random_param("weight", (3, 4), fan_in=3)

        def forward(self, x, weight):
            return x * x, x @ weight

        def backward(self, d_square, d_product, x, weight):
            return 2 * x * d_square + d_product @ weight.T, x.T @ d_product

    check_gradients(Pair, {"x": X}, overrides=["layer.outputs=[a,b]"])
    Pair.backward = lambda self, d_square, d_product, x, weight: (2 * x * d_square, x.T @ d_product)
    with pytest.raises(netconf.Error, match=r"^the gradient of input 'x' is wrong: .*$"):
        check_gradients(Pair, {"x": X}, overrides=["layer.outputs=[a,b]"])


def test_a_layer_of_formulas():
    @netconf.register("cube")
    class Cube(netconf.Layer):
        class Fields:
            gain: float = 1

        def compute_feature(self, plan):
            plan.assign(self.y, self.conf.gain * self.x * self.x * self.x)

        def compute_gradient(self, plan):
            plan.add_gradient(self.x, plan.gradient(self.y) * 6 * self.x * self.x)

    check_gradients(Cube, {"x": X}, fields={"gain": 2})
    with pytest.raises(netconf.Error, match="is wrong"):
        check_gradients(Cube, {"x": X})
