import gc
import weakref

import numpy as np
import pytest

from netconf.net import pass_cache
from tests.support.jobs import open_layer

MEGABYTE = 2**18  # values


@pytest.fixture(autouse=True)
def without_the_collectors_own_runs():
    gc.disable()
    yield
    gc.enable()


def program_for(net, values):
    net.forward({"x0": np.ones((1, values), np.float32)})
    return weakref.ref(net._last.done.program)


def test_many_large_shapes_hold_only_the_spare_bytes_and_the_pass_in_use(monkeypatch):
    monkeypatch.setattr(pass_cache, "MOST_SPARE_BYTES", 5 * 2**20)
    net = open_layer("kReLU", (1, 1), device="cpu")
    programs = [program_for(net, MEGABYTE + extra) for extra in range(5)]  # 2 MiB each
    assert [program() is not None for program in programs] == [False, False, True, True, True]


def test_two_shapes_of_any_size_take_turns(monkeypatch):
    monkeypatch.setattr(pass_cache, "MOST_SPARE_BYTES", 0)
    net = open_layer("kReLU", (1, 1))
    programs = [program_for(net, values)() for values in (2, 3, 2, 3)]
    assert programs[:2] == programs[2:]


def test_of_many_small_shapes_the_least_recently_used_goes():
    net = open_layer("kReLU", (1, 1))
    programs = {values: program_for(net, values)() for values in range(1, pass_cache.MOST_PASSES + 1)}
    program_for(net, 1)
    program_for(net, 99)
    assert program_for(net, 1)() is programs[1]
    assert program_for(net, 2)() is not programs[2]
