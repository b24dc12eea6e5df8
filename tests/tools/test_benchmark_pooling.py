import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from netconf.backends.reference.backend import ReferenceBackend
from tools.bench.pooling_cases import CASES
from tools.bench.pooling_comparison import values_agree
from tools.bench.pooling_worker import NetconfPass

TOOL = Path(__file__).parents[2] / "tools" / "benchmark_pooling.py"


def benchmark(*options):
    return subprocess.run([sys.executable, TOOL, "--seconds=0", "--rounds=1", *options], capture_output=True, text=True)


@pytest.mark.parametrize("name", [name for name in CASES if "small" in name])
def test_both_of_pytorchs_formats_compute_what_netconf_does(name):
    pytest.importorskip("torch")
    from tools.bench.torch_pooling import TorchPass

    case = CASES[name]._replace(shape=(2, 3, 5, 6, 4)[: len(CASES[name].shape)])
    ours = NetconfPass(case, ReferenceBackend(np.float32)).results()
    assert all(values_agree(ours, TorchPass(case, channels_last).results()) for channels_last in (False, True))


@pytest.mark.parametrize("theirs", [[1, 2.01], [1, np.nan], [1, 2, 2]])
def test_other_values_do_not_agree(theirs):
    assert not values_agree([np.array([1, 2])], [np.array(theirs)])


def test_it_times_the_chosen_cases():
    pytest.importorskip("torch")
    finished = benchmark("--only", "max 1-d small", "--json")
    assert finished.returncode == 0, finished.stderr
    result = json.loads(finished.stdout)
    assert len(result["cases"]) == 2 and result["worst"]["speedup"] <= result["mean_speedup"]


def test_a_filter_that_matches_nothing_is_bad_input():
    finished = benchmark("--only", "median")
    assert finished.returncode == 2 and "'median'" in finished.stderr
