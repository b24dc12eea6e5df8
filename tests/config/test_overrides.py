from pathlib import Path

import pytest
from google.protobuf import text_format

from netconf.config.errors import InputError
from netconf.config.job import parse_job

JOB = """
gpu: 0
updater { momentum: 0.9 }
neuralnet {
  layer { name: "data" type: kRecordInput include: kTrain }
  layer { name: "data" type: kRecordInput exclude: kTrain }
  layer { name: "conv" type: kConvolution convolution_conf { num_filters: 4 kernel: 3 kernel: 5 } }
  layer { name: "conv.1/3x3" type: kReLU }
  layer { name: "updater" type: kReLU }
}
"""


def parse(*overrides, text=JOB):
    return parse_job(text, Path("job.conf"), overrides).conf


@pytest.mark.parametrize(
    ("override", "layer", "expected"),
    [
        ("updater.learning_rate.base_lr=0.1", None, "learning_rate { base_lr: 0.1 } momentum: 0.9"),
        ("updater={weight_decay: 1}", None, "updater { weight_decay: 1.0 }"),
        ("seed = 3", None, "seed: 3"),
        ("gpu=[1,2]", None, "gpu: [1, 2]"),
        ("gpu=1", None, "gpu: [1]"),
        ("gpu[1]=4", None, "gpu: [0, 4]"),
        ("name=a=b #1", None, 'name: "a=b #1"'),
        ("name='a b'", None, 'name: "a b"'),
        (r"name=C:\new", None, r'name: "C:\\new"'),
        ("checkpoint_path=[hf://a/b, c d]", None, 'checkpoint_path: "hf://a/b" checkpoint_path: "c d"'),
        ('checkpoint_path=["a,b"]', None, 'checkpoint_path: "a,b"'),
        ("data@train.store_conf.path=~/a.gz", 0, 'store_conf { path: "~/a.gz" }'),
        ("data@test.store_conf={path: a/b.gz batchsize: 2}", 1, 'store_conf { path: "a/b.gz" batchsize: [2] }'),
        ("neuralnet.layer[1].frozen=true", 1, "frozen: true"),
        ("conv.convolution_conf.kernel[0]=7", 2, "num_filters: 4 kernel: [7, 5]"),
        ("conv.convolution_conf.kernel=[]", 2, "convolution_conf { num_filters: 4 }"),
        ("conv.param[1].lr_scale=0", 2, "param { } param { lr_scale: 0.0 }"),
        ("conv.1/3x3.type=kTanh", 3, "type: kTanh"),
        ("updater.frozen=true", 4, "frozen: true"),
    ],
)
def test_sets_a_field(override, layer, expected):
    def describe(conf):
        section = conf if layer is None else conf.neuralnet.layer[layer]
        return text_format.MessageToString(section.message, as_one_line=True, use_short_repeated_primitives=True)

    assert expected not in describe(parse())
    assert expected in describe(parse(override))


@pytest.mark.parametrize(
    ("override", "expected"),
    [
        ("seed", "expected PATH=VALUE"),
        ("seed=", "expected a value, found nothing"),
        ("seed=x", "seed: expected a whole number, found 'x'"),
        ("gpu=0,1", "expected one value, or a list such as [1, 2], found ','"),
        ("sead=1", "unknown field 'sead'; did you mean 'seed'?"),
        ("learning_rate.base_lr=1", "it belongs in updater"),
        ("seed.x=1", "seed: is a value, so it has no field 'x'"),
        ("seed[0]=1", "takes no index"),
        ("gpu[2]=1", "index 2 is past the end of a list of 1"),
        ("gpu[-1]=1", "expected a field's name"),
        ("cluster={workspace: a", "never closed"),
        ("conv=1", "'conv' is a layer"),
        ("cnv.frozen=true", "no layer or field is called 'cnv'; did you mean 'conv'?"),
        ("conv.1/3x4.frozen=true", "did you mean 'conv.1/3x3'?"),
        ("conv.num_filters=8", "layer 'conv': unknown field 'num_filters' here; it belongs in convolution_conf"),
        ("conv.convolution_conf.num_filters=0", "layer 'conv': convolution_conf.num_filters: expected a value that"),
        ("conv.param.lr_scale=0", "say which entry, as in param[0]"),
        ("conv.param[999999].lr_scale=0", "past the end"),
        ("data.frozen=true", "2 layers have it; write 'data@train' or 'data@validation' or 'data@test'"),
        ("data@tets.frozen=true", "unknown phase 'tets'; did you mean 'test'?"),
        ("updater.type=kSGD", "ambiguous"),
        ("resume=true", "not supported yet"),
    ],
)
def test_refuses_a_bad_override(override, expected):
    with pytest.raises(InputError) as caught:
        parse(override)
    [problem] = caught.value.problems
    assert problem.startswith(f"--set {override}: ")
    assert expected in problem


def test_the_last_override_wins_and_can_mend_the_file():
    assert parse("seed=1", "seed=2", text="seed: -1").seed == 2


def test_problems_of_overrides_and_of_the_file_come_together():
    with pytest.raises(InputError) as caught:
        parse("sead=1", "name=\udcff", text="seed: -1")
    assert [problem.split(": ")[0] for problem in caught.value.problems] == [
        "--set sead=1",
        "job.conf:1",
        r"--set 'name=\udcff'",
    ]
