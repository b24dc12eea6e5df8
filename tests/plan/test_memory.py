import itertools

import numpy as np
import pytest

from netconf.plan.memory import ALIGNMENT, Usage, overwritable, padded_size, place
from netconf.plan.ops import Map
from netconf.plan.tensor import Buffer, Tensor


def random_stages(rng, inputs):
    """Each stage reads some earlier buffers and writes new ones, which may overwrite those of the same size."""
    known, stages = list(inputs), []
    for _ in range(40):
        read = [known[-i] for i in rng.integers(1, min(len(known), 8) + 1, size=3)]
        new = [Buffer(int(rng.choice([1, 64, 65, 1000, 5000]))) for _ in range(rng.integers(1, 3))]
        stages.append(Usage(read + new, {b: [old for old in read if old.size == b.size] for b in new}))
        known += new
    return stages, known


@pytest.mark.parametrize("seed", range(20))
def test_live_buffers_never_overlap(seed):
    inputs = [Buffer(64), Buffer(1000)]
    stages, buffers = random_stages(np.random.default_rng(seed), inputs)
    results = set(buffers[5::13])
    offsets, nbytes = place(stages, set(inputs), results)

    uses = {buffer: [i for i, stage in enumerate(stages) if buffer in stage.buffers] for buffer in buffers}
    for old, new in itertools.combinations(buffers, 2):
        if offsets[old] < offsets[new] + padded_size(new) and offsets[new] < offsets[old] + padded_size(old):
            assert old not in (*inputs, *results)
            death, birth = uses[old][-1], uses[new][0]
            in_place = offsets[old] == offsets[new] and old in stages[birth].overwrites[new]
            assert death < birth or (death == birth and in_place)
    assert all(offsets[b] % ALIGNMENT == 0 and offsets[b] + b.nbytes + ALIGNMENT <= nbytes for b in buffers)
    assert nbytes < sum(map(padded_size, buffers))


@pytest.mark.parametrize(("in_place", "needed"), [(False, 3), (True, 2)])
def test_a_long_chain_needs_few_buffers(in_place, needed):
    chain = [Buffer(1000) for _ in range(10)]
    stages = [Usage([a, b], {b: [a]} if in_place else {}) for a, b in itertools.pairwise(chain)]
    assert place(stages, {chain[0]}, {chain[-1]}).nbytes == needed * padded_size(chain[0])


def test_persistent_buffers_take_no_room():
    assert place([Usage([Tensor.new((9,)).persistent().buffer])], set(), set()) == ({}, 0)


def test_only_an_input_read_at_the_very_place_may_be_overwritten():
    y, same, turned, both = (Tensor.new((4, 4)) for _ in range(4))
    row, narrower = Tensor.new((1, 4)), Tensor.new((4, 4), "uint8")
    op = Map.assigning((y, same + turned.T + both * both.T + row + narrower))
    assert overwritable(op) == {y.buffer: [same.buffer]}
