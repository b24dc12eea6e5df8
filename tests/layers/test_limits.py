"""Nets that are long or wide work, and those past a limit are refused."""

import os

import numpy as np
import pytest

from netconf import InputError
from netconf.layers.layer import MAX_AXES, MAX_STEPS
from tests.support.jobs import fields, inputs, job, layer, open_layer, open_net

TOO_MANY = MAX_STEPS + 1


@pytest.mark.parametrize(
    ("type", "shapes", "conf", "message"),
    [
        ("kReshape", [(2, 3)], fields(reshape_conf={"shape": [1] * MAX_AXES + [6]}), "at most 32, found 33"),
        ("kLSTM", [(TOO_MANY, 1, 1), (TOO_MANY, 1)], "recurrent_conf { num_output: 1 }", "10,000 time steps"),
        ("kArgSort", [(1, TOO_MANY)], fields(argsort_conf={"topk": TOO_MANY}), "10,000 ranks in topk"),
    ],
)
def test_a_layer_past_a_limit_is_refused(type, shapes, conf, message):
    with pytest.raises(InputError, match=f"layer 'y': .*{message}"):
        open_layer(type, *shapes, conf=conf)


def test_the_gradient_of_too_many_regions_is_refused():
    net = open_layer("kROIPooling", (1, 1, 1, 1), (TOO_MANY, 5), conf="roipooling_conf { pooled_h: 1 pooled_w: 1 }")
    y = net.forward({"x0": np.ones((1, 1, 1, 1)), "x1": np.zeros((TOO_MANY, 5))})["y"]
    with pytest.raises(InputError, match="10,000 regions in a backward pass"):
        net.backward({"y": y})


def test_labels_are_checked_through_a_chain_longer_than_pythons_stack():
    chain = layer("chain", "kSplit", conf="repeat: 1100")
    net = open_net(job(inputs(x=(2, 3), label=(2,)), chain, layer("y", "kSoftmaxLoss", ["x", "chain"])))
    with pytest.raises(InputError, match="expected whole labels from 0 to 2"):
        net.forward({"x": np.zeros((2, 3)), "label": [0, 3]})


def test_the_gradient_of_a_long_product():
    net = open_net(job(inputs(x=(1,)), layer("y", "kEltwise", ["x"] * 40, "eltwise_conf { operation: PROD }")))
    net.forward({"x": [2]})
    assert net.backward({"y": [1]})["x"] == 40 * 2**39


def test_an_output_refuses_a_pipe_without_waiting_for_it(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(InputError, match="not a plain file"):
        open_layer("kCSVOutput", (2, 3), conf=f'store_conf {{ path: "{tmp_path / "pipe"}" }}')
