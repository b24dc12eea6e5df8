"""Kernels check no bounds. They must write only within buffers, and use nothing from outside or never written."""

import math
from dataclasses import replace

import numpy as np
import pytest

from netconf.backends.cpu.products.product import Product
from netconf.backends.cpu.products.tiles import panels_across
from netconf.config.errors import InputError
from netconf.plan.plan import Plan
from netconf.plan.tensor import Buffer, Tensor
from tests.support.checks import check_agreement, check_training
from tests.support.guard_bands import GuardedAllocator, PoisonedAllocator, cpu_with
from tests.support.jobs import open_layer
from tests.support.layer_cases import LARGE_CASES, draw_large
from tests.support.net_cases import draw_net
from tests.support.plans import run_plan
from tests.support.targets import GEOMETRIES, cpu, target_for


@pytest.mark.parametrize("seed", range(8))
def test_a_random_net_keeps_to_its_buffers(seed):
    case, geometry = draw_net(seed), GEOMETRIES[seed % len(GEOMETRIES)]
    check_training(case, cpu_with(guarded := GuardedAllocator(), geometry))
    guarded.check()
    check_training(case, cpu_with(PoisonedAllocator(), geometry))


@pytest.mark.parametrize("name", LARGE_CASES)
def test_a_large_layer_keeps_to_its_buffers(name):
    geometry = GEOMETRIES[list(LARGE_CASES).index(name) % len(GEOMETRIES)]
    check_agreement(draw_large(name), cpu_with(guarded := GuardedAllocator(), geometry, threads=2))
    guarded.check()


def test_the_bands_show_a_stray_read_and_a_stray_write():
    plan, x, y = Plan(), Tensor.new((5,)), Tensor.new((5,))
    plan.assign(plan.keep(replace(y, offset=-1)), replace(x, offset=1))
    program = run_plan(plan, cpu_with(guarded := GuardedAllocator()), {x: np.arange(5)})
    np.testing.assert_array_equal(program.read(y), [2, 3, 4, np.nan, np.nan])
    with pytest.raises(AssertionError, match="wrote before"):
        guarded.check()


def test_a_packed_copy_past_the_index_range_is_refused(monkeypatch):
    monkeypatch.setattr("netconf.backends.cpu.backend.MAX_ELEMENTS", 100)
    net = open_layer("kConvolution", (1, 4, 3, 3), conf="convolution_conf { num_filters: 1 }", device=cpu("NEON"))
    with pytest.raises(InputError, match="layer 'y' needs a working copy of 144 values"):
        net.forward({"x0": np.ones((1, 4, 3, 3))})


def test_no_part_of_a_long_sum_starts_past_its_tables():
    target, buffer = target_for("host")._replace(cores=64), Buffer(1)
    rows, depth = np.zeros(1, np.int32), np.zeros(512 * 256 + 1, np.int32)
    tables = {"a_rows": rows, "a_depth": depth, "b_depth": depth, "c_rows": rows}
    product = Product(a=buffer, b=buffer, c=buffer, panels=panels_across(target, 1), **tables)
    parts = product.wanted_parts(target)
    assert parts > 500
    assert (parts - 1) * math.ceil(len(depth) / parts) < len(depth)
