import copy
from pathlib import Path

import pytest

from netconf.config.errors import InputError
from netconf.config.job import load_job, parse_job

JOB = """\
test_steps: 0
neuralnet {
  layer {
    name: "conv1" type: kConvolution include: [kTrain, kVal]
    convolution_conf {
      num_filters: 4
      kernel: 3
      kernel: 5
    }
    param {} param { init {} }
  }
}
"""


def parse(*overrides, path=Path("job.conf")):
    return parse_job(JOB, path, overrides).conf


def test_fields_read_as_plain_values():
    conf = parse()
    [layer] = conf.neuralnet.layer
    assert (layer.type, layer.include, layer.convolution_conf.kernel) == ("kConvolution", ["kTrain", "kVal"], [3, 5])
    assert (conf.train_one_batch.alg, conf.updater.type, conf.updater.learning_rate.type) == ("kBP", "kSGD", "kFixed")
    assert conf.updater.learning_rate.base_lr == 0.01
    assert copy.deepcopy(layer).name == "conv1"


def test_knows_what_was_written():
    conf = parse()
    [layer] = conf.neuralnet.layer
    assert conf.updater.momentum == 0
    assert [conf.has(name) for name in ("test_steps", "test_freq", "updater", "gpu")] == [True, False, False, False]
    assert [param.has("init") for param in layer.param] == [False, True]
    assert layer.convolution_conf.written() == ["num_filters", "kernel"]


def test_is_read_only_and_has_only_the_schemas_fields():
    conf = parse()
    with pytest.raises(AttributeError):
        conf.seed = 1
    assert not hasattr(conf, "sead")


def test_errors_are_located():
    conf = parse("conv1.convolution_conf.group=3")
    [layer] = conf.neuralnet.layer
    convolution = layer.convolution_conf
    errors = [
        convolution.error("bad", "kernel", 1),
        convolution.error("bad", "stride"),
        convolution.error("bad", "group"),
        layer.error("bad"),
        layer.pooling_conf.error("bad", "pad"),
        layer.param[1].init.error("bad"),
        conf.updater.error("bad", "type"),
    ]
    assert [str(error) for error in errors] == [
        "job.conf:8: layer 'conv1': convolution_conf.kernel: bad",
        "job.conf:5: layer 'conv1': convolution_conf.stride: bad",
        "--set conv1.convolution_conf.group=3: layer 'conv1': convolution_conf.group: bad",
        "job.conf:3: layer 'conv1': bad",
        "job.conf:3: layer 'conv1': pooling_conf.pad: bad",
        "job.conf:10: layer 'conv1': param[1].init: bad",
        "job.conf: updater.type: bad",
    ]


@pytest.fixture
def find(tmp_path, monkeypatch):
    for name in ("work/both", "jobs/both", "jobs/data/train.npz", "home/mine"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    monkeypatch.chdir(tmp_path / "work")
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    job = tmp_path / "jobs/job.conf"
    return lambda name: parse(f"checkpoint_path=['unread', '{name}']", path=job).find_file("checkpoint_path", 1)


@pytest.mark.parametrize(
    ("name", "expected"), [("both", "work/both"), ("data/train.npz", "jobs/data/train.npz"), ("~/mine", "home/mine")]
)
def test_finds_files(find, tmp_path, name, expected):
    assert find(name).samefile(tmp_path / expected)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("data/trian.npz", r"cannot find 'data/trian.npz' in '.*work' or '.*jobs'; did you mean '.*data/train.npz'"),
        ("date/train.npz", r"did you mean '.*data/train.npz'"),
        ("", "expected a path"),
        ("~no-such-user/a", "cannot find"),
        (r"a\0b", "cannot find"),
        (r"a\0b/c", "cannot find"),
        (r"~a\0b", "cannot find"),
    ],
)
def test_says_where_it_looked(find, name, expected):
    with pytest.raises(InputError, match=expected):
        find(name)


def test_a_file_in_both_folders_is_named_once(tmp_path, monkeypatch, caplog):
    (tmp_path / "jobs").mkdir()
    (tmp_path / "jobs" / "job").write_text('checkpoint_path: "weights"')
    for folder in (tmp_path, tmp_path / "jobs"):
        (folder / "weights").touch()
    for folder in (tmp_path / "jobs", tmp_path, tmp_path):
        monkeypatch.chdir(folder)
        assert load_job(tmp_path / "jobs" / "job").conf.find_file("checkpoint_path").samefile(folder / "weights")
    assert caplog.text.count("Using the 'weights' of the working directory") == 1
