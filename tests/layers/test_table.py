"""The tests that every row of the layer table gets, on the reference back end."""

import pytest

from netconf.layers.registry import layer_classes
from tests.support.checks import check_agreement, check_expected, check_layer_gradients, check_net_gradients
from tests.support.jobs import JUDGE
from tests.support.layer_cases import LARGE_CASES, LAYERS, draw_large, draw_layer, layer_seeds
from tests.support.net_cases import draw_net

# These mean nothing alone. See test_rbm.py, test_text.py, test_dynamic.py and net/test_unrolling.py.
TESTED_IN_WHOLE_NETS = {
    "kRBMVis", "kRBMHid", "kSlice", "kCharRNN", "kRNNLabel", "kRNNDummy", "kParameter", "kSilence",
    "kCharRNNOutput", "kCSVOutput", "kRecordOutput", "kHDF5Output", "kFilter", "kDetectionOutput", "kPython",
}  # fmt: skip
FEW = 4  # seeds show the shapes and float32's rounding; the others are for a layer's settings


def test_every_layer_type_has_a_row():
    assert LAYERS.keys() == layer_classes().keys() - TESTED_IN_WHOLE_NETS


@pytest.mark.parametrize(
    ("type", "seed"), [(type, seed) for type, seed in layer_seeds(12) if seed < FEW or layer_classes()[type].conf_field]
)
def test_layer(type, seed):
    case = draw_layer(type, seed)
    check_expected(case, JUDGE)
    check_layer_gradients(case)
    if seed < FEW:
        check_agreement(case, "reference")


@pytest.mark.parametrize("name", LARGE_CASES)
def test_large_layer(name):
    case = draw_large(name)
    check_expected(case, JUDGE)
    check_layer_gradients(case)


@pytest.mark.parametrize("seed", range(10))
def test_gradients_of_a_whole_net(seed):
    check_net_gradients(draw_net(seed))
