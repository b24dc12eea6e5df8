import re

import numpy as np
import pytest

from netconf import InputError
from tests.support.jobs import open_layer

IMAGE = (2, 6, 5, 5)


def ip(params):
    return f"innerproduct_conf {{ num_output: 3 }} {params}"


@pytest.mark.parametrize(
    ("type", "shapes", "conf", "message"),
    [
        ("kReLU", [IMAGE, IMAGE], "", "kReLU expects 1 source, found 2"),
        ("kReLU", [IMAGE], "lrn_conf { beta: 1 }", "does not apply to kReLU; expected relu_conf"),
        ("kTanh", [IMAGE], "relu_conf { negative_slope: 1 }", "it has no settings"),
        ("kReLU", [IMAGE], "param {}", "expected at most 0 param entries, found 1"),
        ("kInput", [], "", "kInput needs input_conf { shape: ... }"),
        ("kInput", [], "input_conf { shape: [65536, 65536] }", "the output is too large"),
        ("kRecordInput", [], "store_conf { shape: 3 }", "needs store_conf { batchsize: ... }"),
        ("kRecordInput", [], "store_conf { batchsize: 1 shape: 3 mean_value: [1, 2] }", "each of 3 channels, found 2"),
        ("kInnerProduct", [IMAGE], "", "needs innerproduct_conf { num_output: ... }"),
        ("kInnerProduct", [IMAGE], "innerproduct_conf { num_output: 100000000 }", "the weight is too large"),
        ("kInnerProduct", [IMAGE], ip("param { init { std: 2 } }"), "expected a type that uses it"),
        ("kInnerProduct", [IMAGE], ip("param { init { type: kUniform low: 2 } }"), "at most high (1), found 2"),
        ("kInnerProduct", [IMAGE], ip("param {} param { init { type: kUniformSqrtFanIn } }"), "expects a matrix"),
        ("kInnerProduct", [IMAGE], ip('param { name: "w" } param { name: "w" }'), "already has a parameter named"),
        ("kInnerProduct", [IMAGE], ip('param { share_from: "y.bais" }'), "did you mean 'y.bias'"),
        ("kInnerProduct", [IMAGE], ip('param { share_from: "y.bias" }'), "as many values as in shape (3, 150)"),
        ("kInnerProduct", [IMAGE], ip('param { share_from: "y.weight" }'), "in a circle"),
        ("kConvolution", [IMAGE], "", "needs convolution_conf { num_filters: ... }"),
        ("kConvolution", [(2, 6)], "convolution_conf { num_filters: 4 }", "but 'x0' has shape (2, 6)"),
        ("kConvolution", [IMAGE], "convolution_conf { num_filters: 4 group: 3 }", "6 channels and the 4 filters"),
        ("kConvolution", [IMAGE], "convolution_conf { num_filters: 4 dilation: 3 }", "the window (7, 7) fits in"),
        ("kPooling", [IMAGE], "pooling_conf { kernel: [2, 2, 2] }", "each of the 2 spatial axes"),
        ("kPooling", [IMAGE], "pooling_conf { kernel: 6 }", "the window (6, 6) fits in"),
        ("kPooling", [IMAGE], "pooling_conf { pad: 4000000000 }", "the padded source is too large"),
        ("kPooling", [(2, 6, 5)], "pooling_conf { kernel_x: 2 }", "expected 2 spatial axes"),
        ("kPooling", [(2, 6)], "pooling_conf { global_pool: true }", "expected a source of shape (N, C, W)"),
        ("kLRN", [IMAGE], "lrn_conf { local_size: 4 }", "expected an odd number, found 4"),
        ("kLRN", [(2,)], "", "expected a source of shape (N, C, ...)"),
        ("kBatchNorm", [(2,)], "", "expected a source of shape (N, C, ...)"),
        ("kEltwise", [IMAGE], "", "expects at least 2 sources, found 1"),
        ("kEltwise", [IMAGE, (2, 6)], "", "of 'x0', but 'x1' has shape (2, 6)"),
        ("kEltwise", [IMAGE, IMAGE], "eltwise_conf { coeff: 1 }", "expected 2 values"),
        ("kEltwise", [IMAGE, IMAGE], "eltwise_conf { operation: PROD coeff: [1, 2] }", "expected operation: SUM"),
        ("kConcate", [IMAGE, IMAGE], "", "concate_dim: 1 } to join channels"),
        ("kConcate", [IMAGE, IMAGE], "concate_conf { num_concates: 3 }", "the number of sources, found 3"),
        ("kConcate", [IMAGE, IMAGE], "concate_conf { concate_dim: 4 }", "expected an axis of the shape"),
        ("kConcate", [IMAGE, (3, 6, 5, 5)], "concate_conf { concate_dim: 1 }", "apart from axis 1"),
        ("kSoftmaxLoss", [(2, 6)], "", "expects 2 sources, found 1"),
        ("kSoftmaxLoss", [(2, 6), (2, 6)], "", "2 labels, one for each sample, but 'x1' has shape (2, 6)"),
        ("kAccuracy", [(2, 6), (2,)], "argsort_conf { topk: 7 }", "at most the 6 classes, found 7"),
        ("kArgSort", [(2, 6)], "argsort_conf { topk: 7 }", "at most the 6 classes, found 7"),
        ("kPReLU", [IMAGE], 'prelu_conf { format: "nchw" }', 'expected "NCHW" or "NHWC", found "nchw"'),
        ("kPReLU", [(2,)], "", "expected a source of shape (N, C, ...)"),
        ("kLayerNorm", [IMAGE], "layernorm_conf { axis: -4 }", "other than the batch, found -4"),
        ("kLayerNorm", [IMAGE], "layernorm_conf { axis: 4 }", "expected an axis of the shape (2, 6, 5, 5)"),
        ("kFlatten", [IMAGE], "flatten_conf { axis: 5 }", "expected -4 to 4 for the shape (2, 6, 5, 5), found 5"),
        ("kMSELoss", [IMAGE, (2, 6)], "", "as 'x0' has in its shape (2, 6, 5, 5), but 'x1' has shape (2, 6)"),
        ("kEuclideanLoss", [IMAGE], "", "expects 2 sources, found 1"),
        ("kDummy", [], "dummy_conf { input: true }", "needs dummy_conf { shape: ... }"),
        ("kDummy", [IMAGE], "dummy_conf { input: true shape: 1 }", "expects 0 sources, found 1"),
        ("kDummy", [IMAGE], "dummy_conf { shape: 1 }", "expected input: true with it"),
        ("kCudnnSoftmaxLoss", [(2, 6), (2,)], "softmaxloss_conf { ignore_label: 0 }", "write type: kSoftmaxLoss"),
        ("kInfogainLoss", [(2, 1), (2,), (1,)], "infogain_conf { gain: 1 }", "a third source, found both"),
        ("kInnerProduct", [IMAGE], ip("param { init { type: kHe std: 2 } }"), "expected a type that uses it"),
        ("kImagePreprocess", [IMAGE], "rgbimage_conf { cropsize: 6 }", "at least the cropsize, 6 x 6"),
        ("kImagePreprocess", [(2, 6)], "rgbimage_conf { mirror: true }", "a source of shape (N, C, H, W)"),
        ("kShardData", [], "", "needs sharddata_conf { batchsize: ... }"),
        ("kLMDBData", [], 'lmdbdata_conf { path: "absent" batchsize: 1 }', "cannot find 'absent'"),
        ("kLabel", [IMAGE], "", "a data layer that has labels, but 'x0' has none"),
        ("kMnist", [(2, 4, 3, 3)], "", "square images with one channel"),
        ("kMnist", [(2, 9)], "mnist_conf { resize: 4 }", "expected 0 or the images' side, 3, found 4"),
        ("kMnist", [(2, 9)], "mnist_conf { norm_a: 0 }", "expected a divisor, found 0"),
    ],
)
def test_a_wrong_layer_is_named_with_its_line(type, shapes, conf, message):
    with pytest.raises(InputError, match=rf"job:{3 + len(shapes)}: layer 'y': .*{re.escape(message)}"):
        open_layer(type, *shapes, conf=conf)


@pytest.mark.parametrize("label", [-1, 3, 0.5, np.nan, np.inf])
def test_a_wrong_label_is_refused(label):
    net = open_layer("kSoftmaxLoss", (2, 3), (2,))
    with pytest.raises(InputError, match=f"expected whole labels from 0 to 2, .* found {label} at position 1"):
        net.forward({"x0": np.zeros((2, 3)), "x1": [0, label]})


@pytest.mark.parametrize(
    ("value", "message"), [([1, 2], r"expected shape \(3,\), found \(2,\)"), ("abc", "numbers"), ([1, [2]], "numbers")]
)
def test_a_wrong_parameter_value_is_refused(value, message):
    with pytest.raises(InputError, match=rf"parameter 'y\.bias': .*{message}"):
        open_layer("kBatchNorm", (2, 3)).params["y.bias"].value = value
