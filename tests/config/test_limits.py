import cProfile
import pstats
import re
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.api.inspection import check_job
from netconf.config import errors, limits
from netconf.data.tables.columns import MAX_TEXTS
from netconf.data.tables.layout import MAX_COLUMNS
from netconf.layers.layer import MAX_STEPS
from netconf.net import unrolling
from netconf.plan.tensor import MAX_ELEMENTS
from tests.support.jobs import inputs, job, job_file, layer, open_net
from tests.support.oversized import OVERSIZED


@pytest.mark.parametrize("name", OVERSIZED)
def test_a_job_past_a_limit_is_refused(name):
    text, words = OVERSIZED[name]
    with pytest.raises(netconf.InputError, match=words):
        open_net(text())


def test_layers_in_comments_and_strings_do_not_count():
    many = "layer {" * (limits.MAX_LAYERS + 1)
    assert list(open_net(job(inputs(x=[1]), settings=f'name: "{many}" # {many}')).layers) == ["x"]


def test_the_manual_states_the_limits_in_the_code():
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text()
    stated = {
        "A file": limits.MAX_FILE_BYTES >> 20,
        "Words and signs": limits.MAX_TOKENS,
        "Layers": limits.MAX_LAYERS,
        "Messages inside": limits.MAX_NESTING,
        "Blocks inside": limits.MAX_BLOCK_NESTING,
        "Values that blocks": limits.MAX_EXPANDED_VALUES,
        "Time steps": MAX_STEPS,
        "Copies": unrolling.MAX_COPIES,
        "Connections": unrolling.MAX_CONNECTIONS,
        "Problems": errors.MAX_PROBLEMS,
        "Values in one": MAX_ELEMENTS,
        "Columns": MAX_COLUMNS,
        "Different texts": MAX_TEXTS,
    }
    for start, limit in stated.items():
        assert re.search(rf"\| {start}[^|]*\| {limit:,} ", page), start


def _caffe_layers_of_one_name(count):
    layers = (f'layer {{ name: "same" type: "ReLU" bottom: "t{i}" top: "t{i + 1}" }}' for i in range(count))
    return 'input: "t0" input_shape { dim: 2 } ' + " ".join(layers)


_GROWING = {
    "a chain": lambda n: job(
        inputs(x=[2, 2]),
        layer("f", "kInnerProduct", conf=f"innerproduct_conf {{ num_output: 2 }} repeat: {n}"),
        layer("loss", "kEuclideanLoss", ["f", "x"]),
    ),
    "shifts": lambda n: job("unroll_len: 2 ", inputs(x=[2, 2]), layer("t", "kTanh", conf=f"shift: 1 repeat: {n}")),
    "caffe's layers of one name": _caffe_layers_of_one_name,
}


@pytest.mark.parametrize("name", _GROWING)
def test_opening_takes_calls_in_proportion_to_the_layers(name):
    def calls(count):
        with job_file(_GROWING[name](count)) as path, cProfile.Profile() as profile:
            check_job(path) if name == "a chain" else netconf.Net.from_file(path, device="reference")
        return pstats.Stats(profile).total_calls

    calls(1)  # imports
    assert calls(160) < 4.3 * calls(40)


def test_a_loop_in_time_may_be_longer_than_pythons_stack():
    first = layer("sum", "kEltwise", ["x", "t"], "shift: [0, 1]")
    net = open_net(job("unroll_len: 2 ", inputs(x=[2, 2]), first, layer("t", "kTanh", conf="repeat: 1100")))
    assert net.shapes["1#t.1099"] == net.shapes["0#sum"]


def test_a_shift_past_the_last_step_reads_zeros():
    net = open_net(job("unroll_len: 2 ", inputs(x=[2, 3]), layer("t", "kTanh", conf=f"shift: {2**31 - 1}")))
    assert not net.forward({"x": np.ones(net.shapes["x"])})["t"].any()
