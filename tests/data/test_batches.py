import gc
import multiprocessing
import threading

import numpy as np
import pytest

from netconf.config.errors import InputError
from netconf.data.batches import Batches, RecordOrder, every_record
from netconf.data.memory import MemorySource
from netconf.data.stored import Contents, StoredArray


def numbered_source(count, width=3, labelled=True):
    """Record n is filled with n, and has label n."""
    labels = np.arange(count, dtype=np.float32)
    records = np.repeat(labels[:, None], width, axis=1)
    stored = [StoredArray("'numbers'", array.shape, array.dtype, array.copy) for array in (records, labels)]
    return MemorySource("npz", Contents(stored[0], stored[1] if labelled else None))


def shuffled_batches(count=50, batch_size=8, width=3):
    return Batches(numbered_source(count, width), RecordOrder(count, shuffle=True, seed=1), batch_size)


def next_labels(batches, steps):
    return np.concatenate([batches.next().labels for _ in range(steps)]).tolist()


def expected_labels(position, length, count=50):
    return RecordOrder(count, shuffle=True, seed=1).indices(position, length).tolist()


def test_file_order_wraps_round():
    assert RecordOrder(3, shuffle=False, seed=0).indices(2, 8).tolist() == [2, 0, 1, 2, 0, 1, 2, 0]


def test_each_epoch_and_seed_has_its_own_permutation():
    epochs = [epoch for seed in (0, 1, -1) for epoch in RecordOrder(40, True, seed).indices(0, 120).reshape(3, 40)]
    assert all(sorted(epoch) == list(range(40)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 9


@pytest.mark.parametrize("shuffle", [False, True])
def test_the_order_depends_only_on_the_position(shuffle):
    stream = RecordOrder(7, shuffle, seed=3, skip=5).indices(0, 100)
    order = RecordOrder(7, shuffle, seed=3, skip=5)
    for position, length in [(60, 30), (0, 7), (13, 1), (5, 0), (6, 2)]:
        assert order.indices(position, length).tolist() == stream[position : position + length].tolist()


def test_skip_takes_every_offset_up_to_its_limit():
    assert {RecordOrder(100, False, seed, skip=3).indices(0, 1)[0] for seed in range(50)} == {0, 1, 2, 3}


@pytest.mark.parametrize(("count", "batch_size", "width"), [(50, 8, 3), (3, 8, 1), (1, 1, 1), (5, 2, 140_000)])
def test_batches_are_full_and_follow_the_order(count, batch_size, width):
    batches = shuffled_batches(count, batch_size, width)
    for step in range(140):
        data, labels = batches.next()
        assert labels.tolist() == expected_labels(step * batch_size, batch_size, count)
        assert data.shape == (batch_size, width) and data.flags.c_contiguous and (data == labels[:, None]).all()
        assert batches.position == (step + 1) * batch_size


def test_assigning_the_position_discards_what_was_prefetched():
    batches = shuffled_batches()
    batches.next()
    batches.position = 1003
    assert next_labels(batches, 70) == expected_labels(1003, 560)


def test_changing_a_batch_leaves_the_source_alone():
    batches = Batches(numbered_source(4), RecordOrder(4, shuffle=False, seed=0), 4)
    for _ in range(70):
        data, labels = batches.next()
        assert data[:, 0].tolist() == labels.tolist() == [0, 1, 2, 3]
        data[:] = labels[:] = -1


def test_an_error_in_the_thread_surfaces_and_loses_no_records(monkeypatch):
    def fail(self, indices):
        raise InputError("the disk has gone")

    batches = shuffled_batches()
    with monkeypatch.context() as patch:
        patch.setattr(MemorySource, "read", fail)
        with pytest.raises(InputError, match="the disk has gone"):
            batches.next()
    assert next_labels(batches, 2) == expected_labels(0, 16)


@pytest.mark.parametrize("ending", ["closed", "collected"])
def test_the_thread_lives_from_first_use_to_the_end(ending):
    others = set(threading.enumerate())
    batches = shuffled_batches()
    assert set(threading.enumerate()) <= others
    batches.next()
    (thread,) = set(threading.enumerate()) - others
    if ending == "closed":
        batches.close()
    else:
        del batches
        gc.collect()
    thread.join(30)
    assert thread.daemon and not thread.is_alive()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("close_first", [False, True])
def test_a_forked_child_carries_on(close_first):
    def carry_on():
        if close_first:
            batches.close()
        assert next_labels(batches, 200) == expected_labels(8, 1600)

    batches = shuffled_batches()
    batches.next()
    child = multiprocessing.get_context("fork").Process(target=carry_on, daemon=True)
    child.start()
    child.join(60)
    assert child.exitcode == 0
    carry_on()


def test_every_record_ends_with_a_short_batch():
    assert [batch.labels.tolist() for batch in every_record(numbered_source(5), 2)] == [[0, 1], [2, 3], [4]]


def test_a_source_without_labels_gives_none():
    source = numbered_source(5, labelled=False)
    assert Batches(source, RecordOrder(5, shuffle=False, seed=0), 2).next().labels is None
    assert next(every_record(source, 2)).labels is None
