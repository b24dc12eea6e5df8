import multiprocessing
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from tests.support.checks import training_results
from tests.support.jobs import open_net
from tests.support.plans import SMALL_NET
from tests.support.targets import cpu


def trained_bits(threads):
    return {name: np.asarray(x).tobytes() for name, x in training_results(SMALL_NET, cpu(threads=threads)).items()}


@pytest.mark.parametrize("threads", [2, 5])
def test_the_number_of_threads_changes_no_bit(threads):
    assert trained_bits(threads) == trained_bits(1)


def test_several_threads_train_their_own_nets_at_once():
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(trained_bits, [2, 1, 3, 2])) == [trained_bits(1)] * 4


def test_several_threads_share_one_net():
    net = open_net(SMALL_NET.job, cpu(threads=2), "test")
    expected = [net.forward(feed)["loss"] for feed in SMALL_NET.feeds]
    with ThreadPoolExecutor(4) as pool:
        assert [out["loss"] for out in pool.map(net.forward, SMALL_NET.feeds * 10)] == expected * 10


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_child_forked_after_a_parallel_run_gets_the_same_bits():
    expected = trained_bits(2)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(trained_bits, [2]).get(timeout=120) == expected
    assert trained_bits(2) == expected


@pytest.mark.parametrize("threads", [1, 2])
def test_the_caller_keeps_its_denormals(threads):
    trained_bits(threads)
    assert np.float32(2.0**-126) / np.float32(2) > 0
