"""What the layer table cannot show: labels, random draws, ties, and layers that work together."""

import numpy as np
import pytest

import netconf
from tests.support.jobs import JUDGE, fields, inputs, job, job_file, layer, open_layer, open_net, open_trainer
from tests.support.record_files import write_shard

DEVICES = ["reference", "cpu"]


def test_the_deprecated_input_layers_train_a_net_from_a_shard_folder():
    labels = np.array([2, 0, 1, 1, 0])
    images = 255 * np.eye(4, dtype=np.uint8)[labels].reshape(-1, 2, 2)
    text = job(
        layer("data", "kShardData", conf='sharddata_conf { path: "shard" batchsize: 3 }'),
        layer("label", "kLabel"),
        layer("image", "kMnist", ["data"], "mnist_conf { norm_a: 255 }"),
        layer("scores", "kInnerProduct", conf="innerproduct_conf { num_output: 3 }"),
        layer("loss", "kSoftmaxLoss", ["scores", "label"]),
        settings="updater { learning_rate { base_lr: 2 } }",
    )
    with job_file(text, {"shard": lambda path: write_shard(path, images, labels)}) as path:
        net = netconf.Net.from_file(path, "train", device="reference")
        assert [net.forward(outputs=["label"])["label"].tolist() for _ in range(2)] == [[2, 0, 1], [1, 0, 2]]
        trainer = netconf.Trainer.from_file(path, "reference")
        assert [trainer.step() for _ in range(30)][-1]["loss"] < 0.1


@pytest.mark.parametrize(
    ("type", "outputs", "expected"),
    [("kMSELoss", 1, 7**2 / 2), ("kMSELoss", 2, (3**2 + 4**2) / 2), ("kEuclideanLoss", 2, 3**2 + 4**2)],
)
def test_a_data_layer_as_the_target(type, outputs, expected):
    net = open_net(
        job(
            layer("data", "kRecordInput", conf="store_conf { batchsize: 1 shape: 2 }"),
            layer("zero", "kInnerProduct", conf=fields(innerproduct_conf={"num_output": outputs})),
            layer("loss", type, ["zero", "data"]),
        )
    )
    net.params["zero.weight"].value = 0
    assert net.forward({"data": [[3, 4]], "label": [7]}) == {"loss": expected}
    assert ("loss" in net.forward({"data": [[3, 4]]})) == (outputs == 2), "only a loss on the labels needs them"


@pytest.mark.parametrize(("type", "target_share"), [("kEuclideanLoss", 0), ("kMSELoss", -1)])
def test_the_gradients_of_squared_errors(type, target_share):
    net = open_layer(type, (2, 1), (2,))
    net.forward({"x0": [[5], [1]], "x1": [1, 3]})
    gradients = net.backward()
    assert gradients["x0"].tolist() == [[2], [-1]]
    assert gradients["x1"].tolist() == [2 * target_share, -1 * target_share]


@pytest.mark.parametrize("device", DEVICES)
def test_ranking_and_accuracy_break_ties_alike(device):
    scores = np.array([[1, 3, 3, -np.inf, -np.inf]])
    ranking = open_layer("kArgSort", (1, 5), conf="argsort_conf { topk: 5 }", device=device)
    assert ranking.forward({"x0": scores})["y"].tolist() == [[2, 1, 0, 4, 3]]
    accuracy = open_layer("kAccuracy", (1, 5), (1,), conf="argsort_conf { topk: 4 }", device=device)
    assert [accuracy.forward({"x0": scores, "x1": [label]})["y"] for label in range(5)] == [1, 1, 1, 0, 1]


@pytest.mark.parametrize("device", DEVICES)
def test_a_ranking_of_nan_is_still_an_index(device):
    assert open_layer("kArgSort", (1, 3), device=device).forward({"x0": [[1, np.nan, 2]]})["y"].item() in range(3)


@pytest.mark.parametrize(("side", "views"), [(2, 2 * 2 * 2), (3, 2), (0, 2)])
def test_each_image_draws_its_own_crop_and_flip_evenly(side, views):
    images = np.broadcast_to(np.arange(9.0).reshape(3, 3), (4000, 1, 3, 3))
    net = open_layer("kImagePreprocess", images.shape, conf=fields(rgbimage_conf={"cropsize": side, "mirror": True}))
    first, second = (net.forward({"x0": images})["y"] for _ in range(2))
    _, counts = np.unique(first, axis=0, return_counts=True)
    assert counts == pytest.approx([len(images) / views] * views, abs=4 * (len(images) / views) ** 0.5)
    assert (first != second).any()


@pytest.mark.parametrize("device", DEVICES)
def test_dummies_stand_in_for_the_input_and_the_loss(device):
    text = job(
        layer("noise", "kDummy", conf="dummy_conf { input: true shape: [50, 40] }"),
        layer("ip", "kInnerProduct", conf="innerproduct_conf { num_output: 30 }"),
        layer("end", "kDummy", conf="dummy_conf { output: true }"),
    )
    net = open_net(text, device)
    blobs = net.forward(outputs=["noise", "ip", "end"])
    assert np.quantile(blobs["noise"], [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.25, 0.5, 1], abs=0.05)
    np.testing.assert_array_equal(blobs["end"], blobs["ip"])
    assert open_trainer(text, device).step() == pytest.approx(open_trainer(text, JUDGE).step(), rel=1e-4)


def test_a_dummy_invents_a_uniform_gradient():
    net = open_layer("kDummy", (50, 40), conf="dummy_conf { output: true }")
    net.forward({"x0": np.ones((50, 40))})
    assert np.quantile(net.backward()["x0"], [0, 0.25, 0.5, 1]) == pytest.approx([0, 0.25, 0.5, 1], abs=0.05)


@pytest.mark.parametrize(
    ("type", "conf", "values"),
    [
        ("kPReLU", "", [[0.25] * 3]),
        ("kPReLU", 'prelu_conf { format: "NHWC" }', [[0.25] * 2]),
        ("kPReLU", "prelu_conf { channel_shared: true }", [[0.25]]),
        ("kLayerNorm", "layernorm_conf { axis: -1 }", [[1, 1], [0, 0]]),
    ],
)
def test_first_values(type, conf, values):
    assert [param.value.tolist() for param in open_layer(type, (4, 3, 2), conf=conf).params.values()] == values


@pytest.mark.parametrize("output", [False, True])
def test_a_dummy_follows_its_loss_weight(output):
    def loss_and_gradient(weight):
        dummy = layer("y", "kDummy", conf=f"loss_weight: {weight} dummy_conf {{ output: {str(output).lower()} }}")
        trainer = open_trainer(job(inputs(x=(2, 3)), layer("b", "kBias"), dummy))
        return [trainer.step({"x": np.ones((2, 3))})["loss"], trainer.net.params["b.bias"].gradient.sum()]

    loss, gradient = loss_and_gradient(1)
    assert 0 < loss < 6 if output else loss == 6
    assert gradient == pytest.approx(loss)
    assert loss_and_gradient(3) == pytest.approx([3 * loss, 3 * loss])


@pytest.mark.parametrize(
    ("type", "shapes", "conf", "field"),
    [
        ("kImagePreprocess", [(1, 1, 2, 2)], 'rgbimage_conf { meanfile: "mean" }', "meanfile"),
        ("kCudnnSoftmaxLoss", [(2, 3), (2,)], "softmaxloss_conf { scale: 2 topk: 1 }", "scale"),
        ("kRBMVis", [(2, 3)], "rbm_conf { hdim: 2 bias_term: false }", "bias_term"),
        ("kGRU", [(2, 3)], "gru_conf { dim_hidden: 2 bias_term: false }" + " param {}" * 9, "bias_term"),
    ],
)
def test_a_setting_that_singa_ignores_is_pointed_out_once(type, shapes, conf, field, caplog):
    with caplog.at_level("INFO", "netconf"):
        open_layer(type, *shapes, conf=conf).forward({f"x{i}": np.zeros(shape) for i, shape in enumerate(shapes)})
    (note,) = caplog.messages
    assert note.endswith(f"{field}: has no effect here, as in SINGA")
