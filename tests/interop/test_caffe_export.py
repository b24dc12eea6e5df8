"""Exports are read back as the Caffe files that they are."""

import os
from pathlib import Path

import numpy as np
import pytest

from netconf.api.conversion import convert_job
from netconf.api.exporting import export_job
from netconf.api.models import model_path
from netconf.api.opening import open_job
from netconf.interop.caffe.weights import write_caffemodel
from tests.jobs import STATEFUL, input_layer, open_net, open_trainer, problems_of, write_job, write_net
from tests.support.jobs import job, layer
from tests.support.record_files import png

GOLDEN = Path(__file__).parent.parent / "golden"
SHARED = os.environ.get("NETCONF_SHARED")
DEPLOY_NETS = sorted(Path(SHARED).glob("corpus/caffe/deploy/*.prototxt")) if SHARED else []
SHORT_DEPLOY_NETS = [path for path in DEPLOY_NETS if path.stat().st_size < 30_000]  # the tool for OpenCV takes all
# The others have nothing but losses.
LAYER_CASES = [
    path.parent
    for path in sorted(GOLDEN.glob("caffe-layers/*/net.prototxt"))
    if path.parent.name not in ("accuracy", "contrastiveloss", "euclideanloss", "hingeloss", "multinomialloss")
]


def seeded(path):
    """The net with random weights, which it also saves."""
    net, random = open_net(path), np.random.default_rng(0)
    for param in net.params.values():
        is_weight = len(param.shape) > 1
        param.value = param.value if is_weight and param.value.any() else random.uniform(0.1, 1, param.shape)
    write_caffemodel(Path("weights"), net._graph)
    return net


def assert_same(found, expected):
    np.testing.assert_allclose(found, expected, rtol=0, atol=1e-5 * np.abs(expected).max(), strict=True)


def exported(path, weights="weights"):
    result = export_job(path, "out.caffemodel", weights)
    return result, open_net(result["prototxt"], weights=result["output"])


@pytest.mark.parametrize(("name", "scores"), [("lenet", "ip2"), ("mlp", "ip3"), ("resnet", "fc")])
def test_a_bundled_model_gives_probabilities(name, scores):
    net, feed = seeded(model_path(name)), {"data": np.random.default_rng(0).normal(size=(2, 1, 28, 28))}
    result, deploy = exported(model_path(name))
    assert result["preprocessing"] == {"data": "subtract 73, divide by 90"}
    assert list(deploy.forward(feed)) == result["outputs"] == ["prob"]
    assert_same(deploy.forward(feed, [scores])[scores], net.forward(feed, [scores])[scores])
    reloaded = open_net(model_path(name), weights="out.caffemodel")
    assert all(np.array_equal(param.value, reloaded.params[key].value) for key, param in net.params.items())


@pytest.mark.parametrize(
    "layer",
    [
        "type: kPooling pooling_conf { kernel: [3, 2] stride: 2 }",
        "type: kPooling pooling_conf { pool: AVG kernel: 3 stride: 2 pad: 1 }",
        "type: kConvolution convolution_conf { num_filters: 2 kernel_x: 1 stride_y: 2 }",
        "type: kClip clip_conf { min: -0.5 max: 0.25 }",
        "type: kClip clip_conf { min: -1e6 max: 1e9 }",
        "type: kSiLU silu_conf { beta: 2 }",
        "type: kSTanh",
        "type: kLeakyReLU",
        "type: kPReLU prelu_conf { channel_shared: true }",
        "type: kSoftmax",
        "type: kFlatten flatten_conf { axis: 2 }",
        "type: kMVN",
        "type: kBatchNorm batchnorm_conf { param_axes: 4 }",
        'type: kAxpy srclayers: ["gate", "x", "x"]',
    ],
)
def test_native_layers_give_the_same_values(layer):
    write_net(input_layer("gate", 2, 3, 1, 1) + input_layer("x", 2, 3, 6, 7) + f'layer {{ name: "y" {layer} }}')
    net, random = seeded("job.conf"), np.random.default_rng(0)
    feed = {name: random.normal(size=net.shapes[name]) for name in (["x", "gate"] if "gate" in layer else ["x"])}
    result, deploy = exported("job.conf", "weights" if net.params else None)
    assert result["outputs"] == ["y"]
    assert_same(deploy.forward(feed)["y"], net.forward(feed)["y"])


@pytest.mark.parametrize("folder", LAYER_CASES, ids=lambda folder: folder.name)
def test_caffes_layers_come_back(folder):
    weights, case = list(folder.glob("*.caffemodel")), np.load(folder / "case.npz")
    net, (result, deploy) = (
        open_net(folder / "net.prototxt", weights=weights),
        exported(folder / "net.prototxt", weights),
    )
    feed = {key[3:]: case[key] for key in case if key.startswith("in/")}
    found = deploy.forward({name: array for name, array in feed.items() if name in deploy.shapes})
    assert sorted(found) == sorted(result["outputs"])
    for name, values in found.items():
        if name in net.shapes:
            assert_same(values, net.forward(feed, [name])[name])
        else:  # it stands for a loss
            assert name.startswith("prob") and 0 <= values.min() <= values.max() <= 1


def test_weights_are_chosen_as_for_a_test_and_nothing_is_overwritten():
    path = write_job(STATEFUL, path="net.prototxt")
    job = Path(path).read_text()
    assert "no weights to export" in problems_of(export_job, path, "net.caffemodel")[0]
    checkpoint = open_trainer(path=path).run()["checkpoint"]
    result = export_job(path, "net.caffemodel")
    assert (result["checkpoint"], result["prototxt"]) == (checkpoint, "net.deploy.prototxt")
    assert "already exists" in problems_of(export_job, path, "net.caffemodel")[0]
    assert export_job(path, "net.caffemodel", force=True) == result and Path(path).read_text() == job


def test_one_error_names_all_that_caffe_lacks():
    lacking = 'layer { name: "a" type: kGELU } layer { name: "b" type: kPooling pooling_conf { pool: LP } }'
    first, second = problems_of(export_job, write_job(lacking), "out.caffemodel")
    assert first.endswith("layer 'a': Caffe cannot express a kGELU layer")
    assert second.endswith("layer 'b': Caffe cannot express LP pooling")
    assert "ends in .onnx or .caffemodel" in problems_of(export_job, "job.conf", "out.pb")[0]
    assert not list(Path().glob("*out*"))


def structure(net):
    layers = [(layer.name, layer.type, [blob.name for blob in layer.sources]) for layer in net.layers.values()]
    return layers, net.shapes, {name: param.shape for name, param in net.params.items()}


@pytest.mark.parametrize("path", SHORT_DEPLOY_NETS, ids=lambda path: path.stem)
def test_a_converted_deploy_net_has_the_same_structure(path):
    convert_job(path, "job.conf")
    assert structure(open_net()) == structure(open_net(path))


@pytest.mark.parametrize("folder", LAYER_CASES[::4], ids=lambda folder: folder.name)
def test_a_converted_net_takes_the_caffemodel_and_gives_the_same_values(folder):
    convert_job(folder / "net.prototxt", "job.conf")
    weights, case = list(folder.glob("*.caffemodel")), np.load(folder / "case.npz")
    feed = {key[3:]: case[key] for key in case if key.startswith("in/")}
    found, expected = (open_net(path, weights=weights).forward(feed) for path in ("job.conf", folder / "net.prototxt"))
    np.testing.assert_equal(found, expected)


@pytest.mark.parametrize("name", ["sgd_step_mean_file", "sgd_batchnorm_test_net", "sgd_shared_propagate_down"])
def test_a_converted_solver_trains_alike_from_another_folder(name):
    if any((GOLDEN / "caffe-solvers" / name).glob("*.h5")):
        pytest.importorskip("h5py")
    solver, start = (GOLDEN / "caffe-solvers" / name / file for file in ("solver.prototxt", "start.caffemodel"))
    convert_job(solver, "job.conf")
    converted, original = (open_trainer(path=path, weights=start) for path in ("job.conf", solver))
    assert [converted.step() for _ in range(3)] == [original.step() for _ in range(3)]


def test_a_converted_job_says_only_what_it_must():
    Path("net").write_text("""input: "x" input_shape { dim: [1, 4] }
        layer { name: "fc" type: "InnerProduct" bottom: "x" top: "fc"
                inner_product_param { num_output: 2 bias_term: true weight_filler { type: "msra" } } }
        layer { name: "relu" type: "ReLU" bottom: "fc" top: "fc" }""")
    convert_job("net", "job.conf")
    assert Path("job.conf").read_text().splitlines()[3:-1] == [
        '  layer { name: "x" type: kInput input_conf { shape: [1, 4] } }',
        '  layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 2 } param { init { type: kMSRA } } }',
        '  layer { name: "relu" type: kReLU outputs: "fc" }',
    ]
    assert open_job("job.conf").job.foreign is None
    assert "already exists" in problems_of(convert_job, "net", "job.conf")[0]
    assert "is the job itself" in problems_of(convert_job, "net", "net", force=True)[0]
    assert "found a netconf job" in problems_of(convert_job, "job.conf", "other")[0]


@pytest.mark.parametrize(
    ("store", "steps"),
    [
        ('path: "table.csv"', "encode the table's columns as `netconf data info` lists them"),
        ('path: "images" shape: [3, 4, 4]', "order the colours as RGB, resize to 4 x 4"),
        (
            'path: "images" shape: [3, 4, 4] resize_shorter: 5',
            "order the colours as RGB, resize the shorter side to 5, crop the centre 4 x 4",
        ),
    ],
)
def test_the_preparation_includes_what_reading_does(store, steps):
    Path("table.csv").write_text("size,label\n0.5,a\n1.5,b\n")
    Path("images/cat").mkdir(parents=True)
    Path("images/cat/0.png").write_bytes(png(np.zeros((3, 6, 6), np.uint8)))
    data = layer("data", "kRecordInput", conf=f"store_conf {{ {store} batchsize: 1 }}")
    Path("job").write_text(job(data, layer("fc", "kInnerProduct", conf="innerproduct_conf { num_output: 2 }")))
    seeded("job")
    assert exported("job")[0]["preprocessing"] == {"data": steps}
