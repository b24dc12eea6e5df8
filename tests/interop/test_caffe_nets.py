"""What Caffe's nets mean, beyond the arithmetic of their layers, and how their faults are reported."""

from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.api.opening import open_job
from netconf.interop.caffe.weights import Caffemodel, write_caffemodel

INPUT = 'input: "x" input_shape { dim: 2 dim: 3 }\n'
X = np.arange(6, dtype=np.float32).reshape(2, 3) - 2


def layer(type_, bottoms, tops, rest="", name=None):
    wiring = [f'bottom: "{each}"' for each in bottoms.split()] + [f'top: "{each}"' for each in tops.split()]
    return f'layer {{ name: "{name or tops}" type: "{type_}" {" ".join(wiring)} {rest} }}\n'


def linear(bottom, top, rest="", filler=""):
    settings = f"inner_product_param {{ num_output: 3 weight_filler {{ {filler} }} }}"
    return layer("InnerProduct", bottom, top, f"{settings} {rest}")


SHARING = layer(
    "InnerProduct", "x", "y", 'param { name: "w" } inner_product_param { num_output: 2 transpose: true }'
) + layer("InnerProduct", "x", "z", 'param { name: "w" %s } inner_product_param { num_output: 2 }')


@pytest.fixture
def write(tmp_path, monkeypatch):
    def write(*pieces):
        (tmp_path / "net").write_text("".join(pieces))
        return "net"

    monkeypatch.chdir(tmp_path)
    return write


def open_net(path, phase="test"):
    return netconf.Net.from_file(path, phase, device="reference")


def specs(path, **options):
    return {spec.name: spec for spec in open_job(path, **options).job.conf.neuralnet.layer}


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (layer("ReLU", "xx", "y"), "net:2: layer 'y': bottom: no earlier layer .* 'xx'; did you mean 'x'"),
        (layer("ReLU", "z", "y") + layer("ReLU", "x", "z"), "net:2: .* 'z' comes later"),
        (layer("ReLU", "x", "y") + layer("TanH", "x", "y"), "net:3: .* 'y' already writes 'y'"),
        (layer("ReLU", "x", "y") + layer("TanH", "x", "x"), "net:3: .* in place after layer 'y' has read it"),
        (layer("Flatten", "x", "x"), "Flatten cannot work in place"),
        (
            layer("Flatten", "x", "f") + layer("ReLU", "f", "f", name="r") + layer("TanH", "x", "y"),
            "net:4: .* 'r' overwrites 'x' through an alias",
        ),
        (
            layer("Flatten", "x", "f")
            + layer("ReLU", "f", "f", name="r")
            + layer("Split", "f", "g h")
            + layer("ReLU", "g", "g", name="s")
            + layer("TanH", "h", "y"),
            "net:6: .* 's' overwrites 'h' through an alias",
        ),
        (layer("ReLU", "", "y"), "bottom: expected at least one"),
        (layer("ReLU", "x", "", name="y"), "top: expected at least one"),
        (layer("ReLU", "x", "y", "loss_weight: [1, 2]"), "expected 1, one for each top, found 2"),
        (layer("ReLU", "x", "y", "propagate_down: [true, true]"), "expected 1, one for each bottom, found 2"),
        (layer("ReLU", "x", "y", "include {} exclude {}"), "include or exclude, found both"),
        (layer("ReLU", "x", "y", "blobs { data: 1 }"), "expected them in a caffemodel"),
        (layer("Relu", "x", "y"), "unknown layer type 'Relu'; did you mean 'ReLU'"),
        (layer("WindowData", "", "y"), "WindowData layers are not supported"),
        (layer("Input", "", "a b c", "input_param { shape {} shape {} }"), "one for all tops or one for each, found 2"),
        (layer("Input", "x", "y"), "bottom: Input expects no bottom"),
        (layer("Python", "x", "y", 'python_param { module: "m" }'), "Python needs python_param { layer"),
        ('layer { top: "y" }', "type: missing"),
        (linear("x", "y", "param {} param {} param {}"), "param: expected at most 2, one for each blob, found 3"),
        (linear("x", "y", "param { lr_mult: -1 }"), "lr_mult: expected at least 0"),
        (linear("x", "y", filler='type: "gausian"'), "weight_filler.type: unknown filler .* did you mean 'gaussian'"),
        (linear("x", "y", filler='type: "xavier" sparse: 1'), "sparse: expected a gaussian filler"),
        (linear("x", "y", filler='type: "bilinear"'), "net:2: layer 'y': .* need square kernels"),
        (
            linear("x", "y", 'param { name: "w" lr_mult: 2 }') + linear("y", "z", 'param { name: "w" lr_mult: 3 }'),
            "net:3: .* expected 2, as 'w' has at net:2, found 3",
        ),
        (SHARING % "", r"net:3: layer 'z': .* expected the shape \(2, 3\), but 'w' has shape \(3, 2\)"),
        ('layers { layer { name: "c" type: "conv" } top: "c" }', "net:2: layer 'c': this is Caffe's V0 syntax"),
        ("layers { type: RELU }\nlayer {}", "net:2: .* found both; the first layer is at net:3"),
        ("input_dim: 1", "input_shape or input_dim, found both"),
        ('input: "y"', "input_shape: expected 2, one for each input, found 1"),
    ],
)
def test_a_fault_is_located_in_the_caffe_file(write, text, expected):
    with pytest.raises(netconf.InputError, match=expected) as caught:
        open_net(write(INPUT, text))
    assert len(caught.value.problems) == 1


def test_one_error_lists_every_unknown_layer_and_field(write):
    path = write(INPUT, layer("Warp", "x", "y", "warp_param { a: 1 }"), layer("Correlation", "y", "z"), "colour: 1")
    with pytest.raises(netconf.InputError) as caught:
        open_net(path)
    assert [problem.partition(";")[0] for problem in caught.value.problems] == [
        "net:2: layer 'y': type: unknown layer type 'Warp'",
        "net:3: layer 'z': type: unknown layer type 'Correlation'",
        "net:2: layer 'y': unknown field 'warp_param'",
        "net:4: unknown field 'colour'",
    ]


def test_weights_are_not_taken_for_a_job():
    with pytest.raises(netconf.InputError, match="expected a job, found a caffemodel"):
        open_job(Path(__file__).parent.parent / "golden/caffe-layers/v1_layers/weights.caffemodel")


def test_a_nets_files_are_looked_for_beside_it(write, tmp_path):
    (tmp_path / "nets/db").mkdir(parents=True)
    (tmp_path / "nets/net").write_text(layer("Data", "", "x", 'data_param { source: "db" batch_size: 1 }'))
    (data,) = specs(write('net: "nets/net" lr_policy: "fixed" base_lr: 1 max_iter: 1')).values()
    assert data.store_conf.find_file("path") == tmp_path / "nets/db"


def test_a_number_keeps_its_decimal_value(write):
    path = write(INPUT, linear("x", "y", "param { lr_mult: 0.1 }", 'type: "gaussian" std: 0.0123456789'))
    (weight, _) = specs(path)["y"].param
    assert (weight.lr_scale, weight.init.std) == (0.1, 0.0123456789)


def test_levels_and_stages_choose_the_layers(write):
    rules = {"a": "include { min_level: 1 }", "b": 'include { stage: ["s", "t"] }', "c": 'exclude { stage: "t" }'}
    path = write(INPUT, 'state { stage: "s" }', *(layer("ReLU", "x", top, rule) for top, rule in rules.items()))
    assert list(specs(path)) == ["x", "c"]
    assert list(specs(path, level=1, stages=["t"])) == ["x", "a", "b"]


def test_a_native_job_has_no_stages(write):
    with pytest.raises(netconf.InputError, match="needs a Caffe net or solver"):
        open_job(write("neuralnet {}"), stages=["s"])


def test_a_net_may_be_sound_in_one_phase_only(write):
    data = layer("Input", "", "x", "input_param { shape { dim: [2, 3] } } include { phase: TEST }")
    path = write(data, layer("ReLU", "x", "y"))
    assert open_net(path).shapes["y"] == (2, 3)
    with pytest.raises(netconf.InputError, match=r"net:2: .* not in the train net"):
        open_net(path, "train")


def test_a_layers_own_phase_sets_its_behaviour(write):
    path = write(INPUT, layer("Dropout", "x", "kept", "phase: TEST"), layer("Dropout", "x", "dropped", "phase: TRAIN"))
    for phase in ("train", "test"):
        found = open_net(path, phase).forward({"x": np.ones((20, 3))})
        assert (set(found["kept"].flat), set(found["dropped"].flat)) == ({1}, {0, 2})


def test_repeated_names_are_numbered_and_remember_their_layers(write):
    path = write(INPUT, layer("ReLU", "x", "a", name="f"), layer("TanH", "a", "a", name="f"))
    assert list(open_net(path).layers) == ["x", "f", "f#2"]
    assert [each.translated_from.name for each in specs(path).values()] == ["input", "f", "f"]


def test_a_number_sign_in_a_layers_own_name_is_kept(write):
    first, second = linear("x", "fc#1", filler="value: 1"), linear("x", "fc#2", filler="value: 2")
    write_caffemodel(Path("weights"), open_net(write(INPUT, first, second))._graph)
    assert list(Caffemodel(Path("weights")).layers) == ["fc#1", "fc#2"]
    net = netconf.Net.from_file(write(INPUT, linear("x", "fc#2")), weights="weights", device="reference")
    assert (net.layers["fc#2"].params[0].value == 2).all()


def test_a_net_whose_blobs_are_all_silenced_asks_for_names(write):
    net = open_net(write(INPUT, layer("Silence", "x", "", name="hush")))
    with pytest.raises(netconf.InputError, match="no output"):
        net.forward({"x": X})


def test_a_loss_without_a_top_counts_and_hides_no_blob(write):
    loss = layer("EuclideanLoss", "x y", "", "loss_weight: 4 propagate_down: [true, false]", name="y")
    net = open_net(write(INPUT, layer("ReLU", "x", "y"), loss))
    np.testing.assert_array_equal(net.forward({"x": X}, ["y"])["y"], np.maximum(X, 0))
    np.testing.assert_allclose(net.backward()["x"], 4 * np.minimum(X, 0) / 2)


@pytest.mark.parametrize(("forced", "gradient"), [("false", 0), ("true", 3)])
def test_force_backward_overrides_propagate_down(write, forced, gradient):
    power = layer("Power", "x", "y", "propagate_down: false loss_weight: 3")
    net = open_net(write(INPUT, f"force_backward: {forced}", "\n", power))
    net.forward({"x": X})
    np.testing.assert_array_equal(net.backward()["x"], np.full_like(X, gradient))


def test_the_first_sharer_owns_the_values_and_takes_anyones_multipliers(write):
    first = linear("x", "y", 'param { name: "w" }', "value: 5")
    net = open_net(write(INPUT, first, linear("y", "z", 'param { name: "w" decay_mult: 0 }', "value: 7")))
    owner = net.layers["z"].params[0].owner
    assert owner is net.layers["y"].params[0]
    assert (owner.spec.wd_scale, owner.value[0, 0]) == (0, 5)


def test_permissive_sharing_needs_only_as_many_values(write):
    layers = open_net(write(INPUT, SHARING % "share_mode: PERMISSIVE")).layers
    layers["y"].params[0].value = X.reshape(3, 2)
    np.testing.assert_array_equal(layers["z"].params[0].value, X)


def detect(write, priors, settings):
    """The rows for two priors that no offset moves, whose scores are 0.9 and 0.8."""
    feed = {"offsets": np.zeros((1, 8)), "scores": np.array([[0, 0.9, 0, 0.8]]), "priors": np.array([[priors] * 2])}
    inputs = (f'input: "{name}" input_shape {{ dim: {list(array.shape)} }}\n' for name, array in feed.items())
    conf = f"detection_output_param {{ num_classes: 2 nms_param {{ nms_threshold: 0.45 }} {settings} }}"
    return open_net(write(*inputs, layer("DetectionOutput", " ".join(feed), "y", conf))).forward(feed)["y"][0, 0]


@pytest.mark.parametrize(
    ("priors", "settings", "boxes"),
    [
        ([-2, 0, 1, 1, 0, 0, 1, 1], "", [[-2, 0, 1, 1], [0, 0, 1, 1]]),
        ([-2, 0, 1, 1, 0, 0, 1, 1], "clip: 1", [[0, 0, 1, 1]]),
        ([0, 0, 2, 2, 1, 0, 3, 2], "", [[0, 0, 2, 2], [1, 0, 3, 2]]),  # they share 2 of 6 units
        ([0, 0, 2, 2, 1, 0, 3, 2], "normalized_bbox: false", [[0, 0, 2, 2]]),  # and 6 of 12 pixels
        ([0, 0, 2, 2, 0, 0, 2, 2], "normalized_bbox: false code_type: CENTER_SIZE", [[0, 0, 3, 3]]),
    ],
)
def test_detections_may_be_clipped_or_in_pixels(write, priors, settings, boxes):
    assert detect(write, priors, settings)[:, 3:].tolist() == boxes


def test_ssds_own_deploy_nets_run_though_they_name_a_folder_for_results(write, caplog):
    caplog.set_level("INFO", "netconf")
    assert len(detect(write, [0, 0, 1, 1] * 2, 'save_output_param { output_directory: "results" }')) == 1
    assert "net:4: save_output_param has no effect" in caplog.text and not Path("results").exists()


def test_v1_lists_and_transforms_move_to_their_current_places(write):
    path = write(
        'layers { type: DATA top: "x" data_param { source: "db" batch_size: 2 backend: LMDB scale: 0.5 } }',
        'layers { name: "y" type: 14 bottom: "x" top: "y" inner_product_param { num_output: 1 }',
        'blobs_lr: 3 blobs_lr: 4 weight_decay: 5 param: "w" }',
    )
    data, product = open_job(path).job.foreign.layer
    assert (data.type, data.transform_param.scale, data.data_param.has("scale")) == ("Data", 0.5, False)
    assert product.type == "InnerProduct"
    assert [(p.name, p.lr_mult, p.decay_mult) for p in product.param] == [("w", 3, 5), ("", 4, 1)]


def filled(write, filler):
    """The weights of a convolution, (40, 10, 4, 4): the fan-in is 160 and the fan-out 640."""
    settings = f"convolution_param {{ num_output: 40 kernel_size: 4 weight_filler {{ {filler} }} }}"
    path = write('input: "x" input_dim: [1, 10, 4, 4]', layer("Convolution", "x", "y", settings))
    return open_net(path).layers["y"].params[0].value


@pytest.mark.parametrize(
    ("filler", "mean", "variance"),
    [
        ("", 0, 0),
        ("value: 2", 2, 0),
        ('type: "uniform"', 1 / 2, 1 / 12),
        ('type: "gaussian" mean: 1 std: 2', 1, 4),
        ('type: "gaussian" sparse: 20', 0, 1 / 2),
        ('type: "xavier"', 0, 1 / 160),
        ('type: "xavier" variance_norm: FAN_OUT', 0, 1 / 640),
        ('type: "msra" variance_norm: AVERAGE', 0, 2 / 400),
    ],
)
def test_a_filler_has_its_mean_and_variance(write, filler, mean, variance):
    values = filled(write, filler)
    assert values.mean() == pytest.approx(mean, abs=0.05 * variance**0.5)
    assert values.var() == pytest.approx(variance, rel=0.1)


def test_positive_unitball_makes_each_filter_sum_to_one(write):
    values = filled(write, 'type: "positive_unitball"')
    assert values.min() > 0
    np.testing.assert_allclose(values.sum(axis=(1, 2, 3)), 1, rtol=1e-5)


def test_bilinear_gives_each_kernel_a_tent(write):
    tent = np.array([1, 3, 3, 1]) / 4
    assert (filled(write, 'type: "bilinear"') == np.outer(tent, tent)).all()
