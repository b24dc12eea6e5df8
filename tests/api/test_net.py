import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import netconf
from netconf.api.models import model_path
from tests.jobs import CONVOLUTION, STATEFUL, input_layer, open_net, problems_of, write_job, write_net

RELU = 'layer { name: "relu" type: kReLU }'
DENSE = 'layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 3 } }'


def images(batch=2, side=4):
    return np.random.default_rng(batch).normal(size=(batch, 1, side, side)).astype(np.float32)


@pytest.fixture(params=["reference", "cpu"])
def net(request):
    write_net(input_layer("x", 2, 1, 4, 4) + CONVOLUTION + RELU + DENSE)
    return open_net(device=request.param)


def test_shapes_and_parameters_are_known_before_any_pass(net):
    assert net.shapes == {"x": (2, 1, 4, 4), "conv": (2, 2, 2, 2), "relu": (2, 2, 2, 2), "fc": (2, 3)}
    shapes = {name: param.shape for name, param in net.params.items()}
    assert shapes == {"conv.weight": (2, 9), "conv.bias": (2,), "fc.weight": (3, 8), "fc.bias": (3,)}
    assert net.layers["fc"].params[0] is net.params["fc.weight"]
    assert not net.params["fc.weight"].gradient.any()


def test_any_blob_comes_out_in_the_jobs_axis_order(net):
    net.params["fc.bias"].value = [1, 2, 3]
    blobs = net.forward({"x": images()}, outputs=["x", "conv", "relu", "fc"])
    assert np.array_equal(blobs["x"], images())
    assert np.array_equal(blobs["relu"], np.maximum(blobs["conv"], 0)) and blobs["conv"].min() < 0
    expected = blobs["relu"].reshape(2, 8) @ net.params["fc.weight"].value.T + [1, 2, 3]
    assert net.forward({"x": images().tolist()}) == {"fc": pytest.approx(expected, abs=1e-5)}


def test_arrays_belong_to_the_caller(net):
    x = images()
    first = net.forward({"x": x})["fc"]
    kept, dx = first.copy(), net.backward({"fc": first})["x"]
    x[:] = 0
    net.params["fc.weight"].value[:] = 0
    assert np.array_equal(net.backward({"fc": first})["x"], dx) and dx.any()
    net.forward({"x": x})
    assert np.array_equal(first, kept) and first.flags.c_contiguous and first.flags.writeable


def test_parameter_gradients_start_from_zero(net):
    net.forward({"x": images()})
    for _ in range(2):
        net.backward({"fc": np.ones((2, 3))})
        assert net.params["fc.bias"].gradient.tolist() == [2, 2, 2]
    net.backward({"conv": np.ones((2, 2, 2, 2))})
    assert net.params["conv.bias"].gradient.tolist() == [8, 8]
    assert not net.params["fc.bias"].gradient.any()


def test_a_new_input_shape_reshapes_the_net(net):
    whole = net.forward({"x": images()})["fc"]
    assert net.forward({"x": images()[:1]})["fc"] == pytest.approx(whole[:1], abs=1e-5)
    assert net.shapes["fc"] == (1, 3)
    assert np.array_equal(net.forward({"x": images()})["fc"], whole)
    assert net.shapes["fc"] == (2, 3)


def test_layers_that_a_shape_does_not_suit_keep_their_parameters(net):
    whole = net.forward({"x": images()})["fc"]
    assert net.forward({"x": images(side=6)}, outputs=["conv"])["conv"].shape == (2, 2, 4, 4)
    assert net.layers["fc"].params == [net.params["fc.weight"], net.params["fc.bias"]]
    assert "has shape (3, 8), but this source needs (3, 18)" in problems_of(net.forward, {"x": images(side=5)})[0]
    assert net.layers["fc"].params == [net.params["fc.weight"], net.params["fc.bias"]]
    assert net.shapes["conv"] == (2, 2, 4, 4)
    assert net.backward({"conv": np.ones((2, 2, 4, 4))})["x"].shape == (2, 1, 6, 6)
    assert np.array_equal(net.forward({"x": images()})["fc"], whole)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda net: net.forward(images()), "expected a dict"),
        (lambda net: net.forward(), "expected an array for input 'x'"),
        (lambda net: net.forward({"X": images()}), "no input named 'X'; did you mean 'x'?"),
        (lambda net: net.forward({"x": "text"}), "expected an array of real numbers"),
        (lambda net: net.forward({"x": None}), "expected an array of real numbers"),
        (lambda net: net.forward({"x": [[1], [1, 2]]}), "expected an array of numbers"),
        (lambda net: net.forward({"x": images()[0]}), "expected a shape like (2, 1, 4, 4), found (1, 4, 4)"),
        (lambda net: net.forward({"x": images(0)}), "found (0, 1, 4, 4)"),
        (lambda net: net.forward({"x": images()}, outputs=["cnv"]), "did you mean 'conv'?"),
        (lambda net: net.forward({"x": images()}, outputs=[]), "at least one blob"),
        (lambda net: net.backward({"fc": 1}), "needs a forward pass first"),
        (lambda net: net.forward({"x": images()}) and net.backward(), "found neither"),
        (lambda net: net.forward({"x": images()}) and net.backward({"fc": 1}), "expected shape (2, 3), found ()"),
        (lambda net: setattr(net.params["fc.bias"], "value", [1]), "expected shape (3,), found (1,)"),
        (lambda net: open_net(phase="tset"), "did you mean 'test'?"),
        (lambda net: open_net(device="gpu0"), "unknown device"),
        (lambda net: open_net(threads=0), "threads: expected a whole number"),
        (lambda net: open_net(None), "expected a path"),
        (lambda net: open_net(weights=3), "expected a path"),
    ],
)
def test_a_callers_mistake_is_an_input_error(call, message):
    write_net(input_layer("x", 2, 1, 4, 4) + CONVOLUTION + DENSE)
    assert message in problems_of(call, open_net())[0]


def test_a_data_layer_is_fed_as_it_is_or_reads_its_next_batch():
    write_job()
    net = open_net(overrides=["data@test.store_conf.std_value=2"])
    records = np.load("test.npz")["data"]
    for batch in (records[:4], records[4:8]):
        assert np.array_equal(net.forward(outputs=["data"])["data"], batch / 2)
    assert np.array_equal(net.forward({"data": records}, outputs=["data"])["data"], records)


def test_losses_run_and_add_their_gradients_when_there_are_labels():
    write_job()
    net = open_net()
    scores = net.forward({"data": images()})["fc"]
    chances = np.exp(scores) / np.exp(scores).sum(axis=1, keepdims=True)
    loss = net.forward({"data": images(), "label": [2, 0]})["loss"]
    assert loss == pytest.approx(-np.log(chances[[0, 1], [2, 0]]).mean(), abs=1e-5)
    expected = ((chances - np.eye(3)[[2, 0]]) / 2 + 1) @ net.params["fc.weight"].value
    assert net.backward({"fc": np.ones((2, 3))})["data"].reshape(2, 16) == pytest.approx(expected, abs=1e-5)


def test_backward_repeats_the_random_draws_and_leaves_the_statistics():
    write_net(input_layer("x", 8, 1, 4, 4) + STATEFUL)
    net = open_net(phase="train")
    first, second = (net.forward({"x": images(8)})["drop"] for _ in range(2))
    mean = net.params["bn.running_mean"].value
    net.backward({"drop": np.ones_like(second)})
    assert not np.array_equal(first, second)
    assert np.array_equal(net.params["bn.bias"].gradient, 2 * np.count_nonzero(second, axis=(0, 2, 3)))
    assert np.array_equal(net.params["bn.running_mean"].value, mean)


def test_backward_uses_the_inputs_as_forward_found_them(net):
    x = images(2)
    seeds = {name: np.ones_like(array) for name, array in net.forward({"x": x}).items()}
    expected = net.backward(seeds)["x"], [param.gradient for param in net.params.values()]
    net.forward({"x": x})
    x[...] = 0
    np.testing.assert_equal((net.backward(seeds)["x"], [param.gradient for param in net.params.values()]), expected)
    assert any(each.any() for each in expected[1])


def test_threads_may_share_a_net(net):
    inputs = [{"x": images(batch)} for batch in (1, 2)] * 20
    with ThreadPoolExecutor(4) as pool:
        outputs = list(pool.map(net.forward, inputs))
    assert all(np.array_equal(out["fc"], net.forward(feed)["fc"]) for feed, out in zip(inputs, outputs))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_may_use_its_parents_net():
    write_job(CONVOLUTION)
    net, context = open_net(device="cpu"), multiprocessing.get_context("fork")
    net.forward()
    results = context.Queue()
    child = context.Process(target=lambda: results.put([net.forward() for _ in range(200)]), daemon=True)
    child.start()
    assert results.get(timeout=120) == [net.forward() for _ in range(200)]
    child.join()


def test_nothing_is_printed(capfd, recwarn, net):
    net.forward({"x": np.full((2, 1, 4, 4), 1e300)})
    net.backward({"fc": np.full((2, 3), np.nan)})
    assert capfd.readouterr() == ("", "")
    assert [str(warning.message) for warning in recwarn if warning.category is RuntimeWarning] == []


def test_an_unknown_layer_or_parameter_gets_the_nearest_name():
    net = netconf.Net.from_file(model_path("lenet"), device="reference")
    with pytest.raises(netconf.Error, match="did you mean 'conv1'"):
        net.layers["cnov1"]
    with pytest.raises(KeyError, match=r"did you mean 'ip2\.bias'"):
        net.params["ip2.bais"]
