from pathlib import Path

import pytest
from google.protobuf import descriptor_pb2, text_format

from netconf.config.errors import MAX_PROBLEMS, InputError
from netconf.config.job import parse_job
from netconf.config.limits import MAX_NESTING
from netconf.config.reader import fill_message
from netconf.config.schema import message_class
from netconf.config.syntax import parse_text


def parse(text):
    return parse_job(text, Path("job.conf"))


def problems(text):
    with pytest.raises(InputError) as caught:
        parse(text)
    return list(caught.value.problems)


def in_layer(fields):
    return f'neuralnet {{ layer {{ type: kReLU {fields} name: "a" }} }}'


@pytest.mark.parametrize(
    "text",
    [
        "updater: { momentum: .9f, learning_rate < base_lr: 1e-3; type: 5 > };",
        "gpu: [0, 0x1] gpu: 010 gpu: [] debug: t reset_param_version: False id: -7",
        'name: \'a "b" # c\' "d"\n \'e\' # A comment with a " and a {',
        r'name: "tab\t\\ \"\303" "\251 \x41 é 猫"',
        'neuralnet { layer: [{ name: "a" type: kReLU }, < name: "b" type: kTanh relu_conf {} >] }',
        "seed\n:\n4294967295",
    ],
)
def test_reads_what_protobuf_reads_and_writes_it_back(text):
    job = parse(text)
    assert job.conf.message == text_format.Parse(text, message_class("JobProto")())
    assert parse(job.text).conf.message == job.conf.message


def test_reads_another_schema():
    text = 'name: "a.proto" message_type { name: "A" field { number: 3 type: TYPE_BOOL } }'
    message = descriptor_pb2.FileDescriptorProto()
    fill_message(message, parse_text(text, "a"))
    assert message == text_format.Parse(text, descriptor_pb2.FileDescriptorProto())


@pytest.mark.parametrize("line_break", ["\n", "\r\n", "\r"])
def test_lists_every_problem_with_its_line_and_layer(line_break):
    lines = [
        "train_step: 5  # a comment",
        "neuralnet { layer {",
        "  type: kConvolutoin",
        "  convolution_conf { num_filters: 2 kernel: [3,",
        "    0] }",
        '  name: "conv1"',
        "  param {} param { lr_scale: fast }",
        "} }",
        "seed: 1",
        "seed: 2",
    ]
    assert problems(line_break.join(lines)) == [
        "job.conf:1: unknown field 'train_step'; did you mean 'train_steps'?",
        "job.conf:3: layer 'conv1': type: expected a name from LayerType, found 'kConvolutoin'; "
        "did you mean 'kConvolution'?",
        "job.conf:5: layer 'conv1': convolution_conf.kernel: expected a value that is at least 1, found 0",
        "job.conf:7: layer 'conv1': param[1].lr_scale: expected a finite number, found 'fast'",
        "job.conf:10: seed: written twice, but takes one value; the first is at job.conf:9",
    ]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("name: lenet", "name: expected a string in \"quotes\", found 'lenet'"),
        ('seed: "1"', "seed: expected a whole number, found the string '1'"),
        ("seed: 1.5", "seed: expected a whole number, found '1.5'"),
        ("seed: -1", "seed: expected a value that is at least 0, found -1"),
        ("step: 2147483648", "step: expected a value that is at most 2147483647, found 2147483648"),
        ("seed: [1, 2]", "seed: expected one value, found a list of 2"),
        ("seed {}", "seed: expected a whole number, found a message in braces"),
        ("updater: kSGD", "updater: expected a message in braces, found 'kSGD'"),
        ("debug: yes", "debug: expected true or false, found 'yes'"),
        ('updater { type: "kSGD" }', "found the string 'kSGD'; write it without quotes"),
        ("updater { clip_low: -inf }", "updater.clip_low: expected a finite number, found '-inf'"),
        ("updater { momentum: nan }", "updater.momentum: expected a finite number, found 'nan'"),
        ("updater { base_lr: 1 }", "updater: unknown field 'base_lr' here; it belongs in learning_rate"),
        ("updater { seed: 1 }", "it belongs in the top level"),
        ('layer { name: "a" type: kReLU }', "it belongs in neuralnet"),
        ("[singa.extra] { x: 1 }", "extension fields are not supported yet"),
        (in_layer("kernel: 3"), "layer 'a': unknown field 'kernel' here; it belongs in convolution_conf or pooling_"),
        (in_layer("dropout_conf { dropout_ratio: 1 }"), "is at least 0 and below 1, found 1.0"),
        (in_layer("innerproduct_conf {}"), "layer 'a': innerproduct_conf.num_output: missing; expected a whole number"),
        (in_layer("input_conf { shape: [] }"), "input_conf.shape: missing"),
        (in_layer("innerproduct_conf { num_ouput: 2 }"), "did you mean 'num_output'?"),
        ("neuralnet { layer { type: kReLU } }", "job.conf:1: layer: name: missing"),
        ("updater { type: kUserUpdater }", "updater.type: kUserUpdater is not supported yet"),
        ("resume: true", "resume: a value other than false is not supported yet"),
        ("neuralnet { partition_dim: 2 }", "a value above 1 is not supported yet, found 2"),
        (in_layer("mnist_conf { sigma: 4 }"), "mnist_conf.sigma: a value other than 0"),
        (in_layer("param { shape: 0 }"), "param[0].shape: not supported yet"),
        (in_layer("include: kDeploy"), "include: kDeploy is not supported yet"),
        ("seed = 1", "expected ':' or '{' after 'seed', found '='"),
        ("seed:\nstep: 1", "job.conf:1: expected a value for 'seed', found 'step:'"),
        ("seed:", "expected a value for 'seed', found nothing"),
        ("gpu: [0 1]", "expected ',' or ']', found '1'"),
        ("updater { momentum: 0,9 }", "updater: expected a field's name or '}', found '9'"),
        ("updater { momentum: 0 >", "expected a field's name or '}', found '>'"),
        ("updater {}\n}", "job.conf:2: this '}' closes nothing"),
        ('\nname: "a\n"', 'job.conf:2: the string that starts with " is not closed'),
        (r'name: "C:\Users"', "write a backslash as"),
        ("a {" * (MAX_NESTING + 1), f"nested more than {MAX_NESTING} deep"),
    ],
)
def test_one_mistake_gives_one_message(text, expected):
    [problem] = problems(text)
    assert expected in problem


def test_an_unbuilt_field_may_hold_its_default():
    job = parse("resume: false " + in_layer("unroll_index: 0 num_partitions: 1"))
    assert job.conf.neuralnet.layer[0].num_partitions == 1


NET = """\
neuralnet {
  layer {
    name: "a"
    relu_conf {
    }
  }
  layer { name: "b" }
  layer {
    name: "c"
  }
}
cluster {}"""


@pytest.mark.parametrize(
    ("missing", "expected"),
    [
        (5, "4: layer 'a': relu_conf"),
        (6, "2: layer 'a'"),
        (7, "7: layer 'b'"),
        (10, "8: layer 'c'"),
        (11, "1: neuralnet"),
    ],
)
def test_an_unclosed_brace_is_reported_where_it_opened(missing, expected):
    lines = NET.splitlines()
    lines[missing - 1] = lines[missing - 1].removesuffix("}")
    assert problems("\n".join(lines)) == [f"job.conf:{expected}: the brace that opens here is never closed"]


def test_control_codes_and_long_text_do_not_reach_the_terminal():
    messages = problems(f'neuralnet {{ layer {{ name: "\x1b[2J" type: \x1b\x07 {"x" * 10_000}: 1 }} }}')
    assert len(messages) == 2
    assert all(message.isprintable() and len(message) < 600 for message in messages)


def test_a_flood_of_problems_is_cut_short():
    messages = problems("gpu: -1\n" * 10 * MAX_PROBLEMS)
    assert len(messages) == MAX_PROBLEMS + 1
    assert "more problems" in messages[-1]
