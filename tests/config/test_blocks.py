import re
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.config.job import parse_job
from tests.jobs import empty_working_folder, open_net, open_trainer, problems_of, write_job  # noqa: F401

PAGE = Path(__file__).parents[2] / "docs/blocks.md"
EXAMPLE = re.search(r"```protobuf\n(.*?)```", PAGE.read_text(), re.DOTALL)[1]
X = 'layer { name: "x" type: kInput input_conf { shape: [2, 3] } }\n'
ADD = (
    'block { name: "add" layer { name: "r" type: kReLU } layer { name: "s" type: kEltwise srclayers: ["r", "input"] } }'
)


def net_text(layers):
    return f"neuralnet {{ {layers} }}"


def parse(text, *overrides):
    return parse_job(text, Path("model.prototxt"), overrides)


def layers(text, *overrides):
    return {layer.name: layer for layer in parse(text, *overrides).conf.neuralnet.layer}


def opened(text, **options):
    Path("model.prototxt").write_text(text)
    return open_net("model.prototxt", **options)


def wiring(text, **options):
    return {name: [blob.name for blob in layer.sources] for name, layer in opened(text, **options).layers.items()}


def test_the_example_is_named_and_wired_as_documented():
    found = wiring(EXAMPLE)
    assert list(found)[:6] == ["data", "stem.conv", "stem.sum", "stem.relu", "stage.0.conv", "stage.0.skip"]
    assert found["stem.sum"] == ["stem.conv", "data"]
    assert found["stage.0.skip"] == found["stage.0.conv"] == ["stem.relu"]
    assert found["stage.0.sum"] == ["stage.0.conv", "stage.0.skip"]
    assert found["stage.2.sum"] == ["stage.2.conv", "stage.1.relu"]
    assert found["fc"] == ["stage.2.relu"]
    assert opened(EXAMPLE).shapes["stage.2.relu"] == (1, 32, 4, 4)


def test_an_argument_may_be_a_name_a_list_or_a_message():
    found = layers(
        net_text("""
        block { name: "b" layer { name: "c" type: "$type" convolution_conf { kernel: ["$k", 7] } param: "$param" } }
        layer { name: "u" block: "b" args { type: kConvolution k: [3, 5] param { name: "w" lr_scale: 2 } } }""")
    )["u.c"]
    assert (found.type, found.convolution_conf.kernel) == ("kConvolution", [3, 5, 7])
    assert (found.param[0].name, found.param[0].lr_scale) == ("u.w", 2)


def test_only_the_first_of_several_inputs_is_chained():
    block = """block { name: "b" input: ["a", "b"] layer { name: "r" type: kReLU }
               layer { name: "s" type: kEltwise srclayers: ["r", "b", "x"] } }"""
    use = 'layer { name: "t" type: kTanh } layer { name: "u" block: "b" repeat: 2 srclayers: ["x", "t"] }'
    found = wiring(net_text(block + X + use))
    assert (found["u.0.r"], found["u.1.r"], found["u.1.s"]) == (["x"], ["u.0.s"], ["u.1.r", "t", "x"])


def test_blocks_nest_and_a_use_can_be_read_before_it_is_written():
    outer = 'block { name: "two" layer { name: "a" block: "add" } layer { name: "b" block: "add" srclayers: "a.r" } }'
    uses = 'layer { name: "y" type: kTanh srclayers: "u" } layer { name: "u" block: "two" srclayers: "x" }'
    found = wiring(net_text(outer + ADD + X + uses))
    assert (found["u.a.s"], found["u.b.s"], found["y"]) == (["u.a.r", "x"], ["u.b.r", "u.a.r"], ["u.b.s"])


@pytest.mark.parametrize(("count", "factor"), [(0, 1), (1, 2), (3, 8)])
def test_a_plain_layer_repeats(count, factor):
    double = f'layer {{ name: "d" type: kPower power_conf {{ scale: 2 }} repeat: {count} }}'
    net = opened(net_text(X + double + 'layer { name: "y" type: kReLU srclayers: "d" }'))
    assert np.array_equal(net.forward({"x": np.ones((2, 3))})["y"], np.full((2, 3), factor))


def test_parameters_are_shared_inside_a_copy_or_with_the_net():
    def linear(name, param):
        return (
            f'layer {{ name: "{name}" type: kInnerProduct innerproduct_conf {{ num_output: 3 }} param {{ {param} }} }}'
        )

    body = linear("a", 'name: "w"') + linear("b", 'share_from: "w"') + linear("c", 'share_from: "top.weight"')
    net = opened(
        net_text(f'block {{ name: "b" {body} }} {X} {linear("top", "")} layer {{ name: "u" block: "b" repeat: 2 }}')
    )
    owners = [net.params[f"u.{i}.{name}.weight"].owner.name for i in (0, 1) for name in "bc"]
    assert owners == ["u.0.w", "top.weight", "u.1.w", "top.weight"]


def test_the_input_is_the_previous_layer_of_each_phase():
    text = net_text(ADD + X + 'layer { name: "drop" type: kDropout include: kTrain } layer { name: "u" block: "add" }')
    assert wiring(text, phase="train")["u.s"] == ["u.r", "drop"]
    assert wiring(text, phase="test")["u.s"] == ["u.r", "x"]


def test_a_use_passes_on_its_phases_and_frozen():
    text = net_text(
        ADD + X + 'layer { name: "u" block: "add" exclude: kTest frozen: true } layer { name: "y" type: kTanh }'
    )
    assert [layer.frozen for layer in layers(text).values()] == [False, True, True, False]
    assert wiring(text, phase="test") == {"x": [], "y": ["x"]}
    assert wiring(text, phase="train")["y"] == ["u.s"]


@pytest.mark.parametrize(
    ("override", "filters"),
    [
        ("stage.args.width=8", [8, 8, 8]),
        ("stage.first_args.width=8", [8, 32, 32]),
        ("stage.repeat=1", [32]),
        ("stage.1.args.width=8", [32, 8, 32]),
        ("stage.1.enabled=false", [32, 32]),
        ("stage.2.conv.convolution_conf.num_filters=8", [32, 32, 8]),
        ("stage.2.conv@test.enabled=false", [32, 32]),
        ("neuralnet.block[0].layer[0].convolution_conf.num_filters=8", [8, 8, 8]),
    ],
)
def test_set_reaches_uses_copies_layers_and_definitions(override, filters):
    found = [layer for name, layer in layers(EXAMPLE, override).items() if re.fullmatch(r"stage\.\d\.conv", name)]
    assert [layer.convolution_conf.num_filters for layer in found] == filters


def test_set_on_a_layer_wins_over_its_use_and_can_name_a_use_as_a_source():
    found = layers(EXAMPLE, "stem.conv.frozen=false", "stem.frozen=true", "fc.srclayers=stem")
    assert (found["stem.conv"].frozen, found["stem.sum"].frozen, found["fc"].srclayers) == (False, True, ["stem.relu"])


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("stage.1.cnov.frozen=true", "no layer or field is called 'stage.1.cnov'; did you mean 'stage.1.conv'?"),
        ("stage.repaet=2", "unknown field 'repaet'; did you mean 'repeat'?"),
        ("stage.args.widht=2", "has no argument 'widht'; did you mean 'width'?"),
        ("stage.convolution_conf.pad=2", "does not apply to the use of a block"),
    ],
)
def test_a_wrong_override_is_named(override, message):
    (problem,) = problems_of(parse, EXAMPLE, override)
    assert problem.startswith(f"--set {override}: ") and message in problem


def test_a_fault_in_a_definition_is_reported_once_with_its_use():
    (problem,) = problems_of(parse, EXAMPLE.replace("kernel: 3", "kernal: 3"))
    assert problem in PAGE.read_text()


def test_a_fault_of_shape_names_every_use_round_it():
    outer = '\nblock { name: "outer" layer { name: "i" block: "inner" } }\n'
    inner = 'block { name: "inner" layer { name: "c" type: kConvolution convolution_conf { num_filters: 1 } } }\n'
    (problem,) = problems_of(opened, net_text(outer + inner + X + 'layer { name: "u" block: "outer" }'))
    where = "{0}:3, in block 'inner' used at {0}:2, in block 'outer' used at {0}:5: layer 'u.i.c': "
    assert problem.startswith(where.format("model.prototxt"))


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ('"stem" block: "residual"', '"stem" block: "residul"', ":13: layer 'stem': block: .*did you mean 'residual'"),
        ("args { width: 16 }", "", ":13: .*needs 'width', which it uses at model.prototxt:5"),
        ("width: 16", 'width: "wide"', ":5, .* used at model.prototxt:13: .*expected a whole number"),
        ("args { width: 16 }", "width: 16", ":13: .*arguments go in args"),
        ("width: 16 }", "width: 16 } type: kReLU", ":13: .*type: does not apply"),
        ("width: 16 }", 'width: 16 } srclayers: ["data", "data"]', ":13: .*a source for each input"),
        ("type: kInput", "type: kInput args { a: 1 }", ":12: .*args: .*found no block"),
        ("repeat: 3", "repeat: -1", ":14: .*at least 0"),
        ("{ stride: 1 project", "{ strid: 1 project", ":4: block 'residual'.*did you mean 'stride'"),
        ("defaults", "default", ":4: block 'residual': unknown field 'default'"),
        ('name: "relu"', 'name: "input"', "both an input and a layer"),
        ('name: "stem"', 'name: "data"', ":13: .*an earlier layer has this name"),
        ("block {", 'block { name: "residual" layer { name: "a" } } block {', "defined twice"),
        ("block {", 'block { name: "empty" } block {', "at least one layer"),
        ('name: "data"', 'name: "data" enabled: false', "no layer comes before"),
    ],
)
def test_faults(old, new, message):
    with pytest.raises(netconf.InputError, match=message):
        parse(EXAMPLE.replace(old, new))


def tower(height, use):
    blocks = "".join(
        f'block {{ name: "b{i}" layer {{ name: "l" block: "b{i + 1}" {use} }} }}' for i in range(height - 1)
    )
    last = f'block {{ name: "b{height - 1}" layer {{ name: "l" type: kReLU loss_weight: "$a" }} }}'
    return net_text(blocks + last + X + 'layer { name: "u" block: "b0" args { a: 0 } }')


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (tower(2, "").replace("type: kReLU", 'block: "b0"'), "may not use itself: 'b0' -> 'b1' -> 'b0'"),
        (tower(2, 'args { a: "$a" }').replace('block: "b1"', 'block: "$a"').replace("a: 0", 'a: "b0"'), "16 deep"),
        (tower(17, 'args { a: "$a" }'), "nested more than 16 deep"),
        (tower(2, 'args { a: "$a" } repeat: 2000000000'), "more than 2,000 layers"),
        (tower(5, 'args { a: "$a" } repeat: 1000'), "more than 2,000 layers"),
        (tower(3, "args { a: [" + '"$a", ' * 1001 + "0] }"), "more than 50,000 values"),
    ],
    ids=range(6),
)
def test_limits(text, message, monkeypatch):
    monkeypatch.setattr("netconf.config.blocks.MAX_LAYERS", 2000)  # test_limits.py passes the real ones
    monkeypatch.setattr("netconf.config.blocks.MAX_EXPANDED_VALUES", 50_000)
    with pytest.raises(netconf.InputError, match=message):
        parse(text)


def test_the_deepest_nesting_allowed():
    assert list(layers(tower(16, 'args { a: "$a" }'))) == ["x", "u" + ".l" * 16]


def test_a_run_and_its_checkpoint_reopen_and_resume():
    block = """block { name: "b"
                 layer { name: "c" type: kConvolution convolution_conf { num_filters: "$n" kernel: 1 } } }
               layer { name: "u" block: "b" repeat: 2 args { n: 2 } }"""
    write_job(block)
    result = open_trainer("u.args.n=3", "u.1.c.convolution_conf.num_filters=4", "train_steps=3").run()
    for path in (result["checkpoint"], Path(result["run"], "job.prototxt")):
        assert open_net(path).params["u.1.c.weight"].shape == (4, 3)
    assert open_net(result["checkpoint"], overrides=["u.0.c.frozen=true"]).layers["u.0.c"].spec.frozen
    trained, fresh = (
        open_trainer("u.args.n=3", weights=result["checkpoint"], fresh=["fc", each]) for each in ("u.1", "u")
    )
    assert trained.net.params["u.0.c.bias"].value.any() and not fresh.net.params["u.0.c.bias"].value.any()
    assert open_trainer(resume=True).run()["step"] == 6
