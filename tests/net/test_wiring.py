import re
import tracemalloc

import numpy as np
import pytest

from netconf.api.inspection import check_job
from tests.jobs import input_layer, open_net, open_trainer, problems_of, write_job, write_net

X = input_layer("x", 2, 3)


def relu(name, extra=""):
    return f'layer {{ name: "{name}" type: kReLU {extra} }}\n'


@pytest.mark.parametrize(
    ("phase", "names"), [("train", "x a z"), ("validation", "x b c z"), ("test", "x b z")], ids=str
)
def test_each_phase_has_its_layers(phase, names):
    write_net(X + relu("a", "include: kTrain") + relu("b", "exclude: kTrain") + relu("c", "include: kVal") + relu("z"))
    net = open_net(phase=phase)
    assert list(net.layers) == names.split()
    assert net.layers["z"].sources[0].name == names.split()[-2]


def test_sources_run_first_and_the_rest_keep_their_order():
    write_net(relu("c", 'srclayers: "b"') + X + relu("b") + relu("a", 'srclayers: "x"'))
    assert list(open_net().layers) == ["x", "b", "c", "a"]


@pytest.mark.parametrize(
    ("layers", "message"),
    [
        (
            relu("relu") + relu("b", 'srclayers: "rleu"'),
            "3: layer 'b': srclayers: no layer is named 'rleu'; did you mean 'relu'?",
        ),
        (
            relu("a", "include: kTrain") + relu("b", 'srclayers: "a"'),
            "3: layer 'b': srclayers: layer 'a' is not in the test net",
        ),
        (
            relu("a", 'srclayers: "b"') + relu("b"),
            "2: layer 'a': srclayers: the layers form a cycle: 'a' -> 'b' -> 'a'",
        ),
        (relu("a", 'srclayers: "a"'), "2: layer 'a': srclayers: the layers form a cycle: 'a' -> 'a'"),
        (relu("a") + relu("a"), "3: layer 'a': name: an earlier layer of the test net has this name"),
        (relu("a", "include: kTest exclude: kVal"), "2: layer 'a': exclude: expected include or exclude"),
        (relu("a", 'srclayers: ["x", "x"]'), "2: layer 'a': srclayers: kReLU expects 1 source, found 2"),
    ],
)
def test_a_fault_is_reported_once_with_its_place(layers, message):
    write_net(X + layers + relu("later"))
    (problem,) = problems_of(open_net)
    assert problem.startswith(f"job.conf:{message}")


def test_a_phase_needs_layers():
    write_net(relu("a", "include: kTrain"))
    assert "at least one layer in the test net" in problems_of(open_net)[0]


def test_independent_faults_are_listed_together_and_once_for_all_phases():
    write_job(
        'layer { name: "wide" type: kConvolution convolution_conf { num_filters: 2 kernel: 9 } }\n'
        + relu("stray", 'srclayers: "dta"')
    )
    rate, stray, wide = problems_of(open_trainer, "updater.learning_rate.type=kStep")
    assert "kStep needs step_conf" in rate
    assert stray == "job.conf:5: layer 'stray': srclayers: no layer is named 'dta'; did you mean 'data'?"
    assert wide.startswith("job.conf:4: layer 'wide'") and "(9, 9)" in wide and "(8, 1, 4, 4)" in wide


def test_shape_inference_allocates_nothing():
    wide = 'layer { name: "fc" type: kInnerProduct innerproduct_conf { num_output: 40000 } }'
    write_net(input_layer("x", 50000, 40000) + wide)
    check_job("job.conf")  # imports would count
    tracemalloc.start()
    shapes, (description, _) = open_net().shapes, check_job("job.conf")
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert shapes["fc"] == (50000, 40000)
    assert description["step_bytes"] > 20e9
    assert peak < 50e6


def test_a_net_may_be_deeper_than_pythons_stack():
    write_net(X + "".join(relu(f"r{i}") for i in range(1500)))
    net, x = open_net(), np.arange(-3, 3).reshape(2, 3)
    assert np.array_equal(net.forward({"x": x})["r1499"], np.maximum(x, 0))
    assert np.array_equal(net.backward({"r1499": np.ones((2, 3))})["x"], x > 0)


@pytest.mark.parametrize("sources", ["", 'srclayers: "quiet"'])
@pytest.mark.parametrize("settings", ["", "unroll_len: 2 "])
def test_a_layer_without_an_output_is_no_source(sources, settings):
    layers = f'layer {{ name: "quiet" type: kSilence }} layer {{ name: "y" type: kReLU {sources} }}'
    problems = problems_of(open_net, write_net(settings + input_layer("x", 2, 3) + layers))
    assert re.search(r"layer 'y'.*expected a source with an output, found '.*quiet', which has none", problems[0])
