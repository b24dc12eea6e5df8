import math

import numpy as np
import pytest
from tensorboard.backend.event_processing import event_accumulator, plugin_event_accumulator

from netconf.config.errors import RunError
from netconf.report.events import EventFile


def curve(folder, tag):
    accumulator = event_accumulator.EventAccumulator(str(folder), size_guidance={"scalars": 0}).Reload()
    return [(event.step, event.value) for event in accumulator.Scalars(tag)]


def write_run(folder, steps, loss):
    events = EventFile(folder, first_step=steps[0])
    for step in steps:
        events.add_scalars(step, {"loss": loss})
    events.close()


def test_scalars_are_visible_before_the_file_is_closed(tmp_path):
    folder = tmp_path / "run" / "train"
    events = EventFile(folder, first_step=0)
    events.add_scalars(0, {"loss": 2.5, "accuracy": np.float32(0.25)})
    assert curve(folder, "loss") == [(0, 2.5)]
    events.add_scalars(10, {"loss": 1e300})
    assert curve(folder, "loss") == [(0, 2.5), (10, math.inf)]
    assert curve(folder, "accuracy") == [(0, 0.25)]
    events.close()


def test_resuming_drops_stale_points(tmp_path):
    write_run(tmp_path, [0, 10, 20, 30, 40], loss=1)
    write_run(tmp_path, [20, 30], loss=2)
    assert curve(tmp_path, "loss") == [(0, 1), (10, 1), (20, 2), (30, 2)]
    served = plugin_event_accumulator.EventAccumulator(str(tmp_path)).Reload()
    assert [event.step for event in served.Tensors("loss")] == [0, 10, 20, 30]


def test_files_made_in_quick_succession_sort_in_order(tmp_path):
    for step in range(12):
        write_run(tmp_path, [step], loss=step)
    assert sorted(path.name for path in tmp_path.iterdir()) == [f"events.out.tfevents.{n:06d}" for n in range(1, 13)]
    assert curve(tmp_path, "loss") == [(step, step) for step in range(12)]


def test_a_folder_that_cannot_be_made_is_a_run_error(tmp_path):
    (tmp_path / "train").touch()
    with pytest.raises(RunError, match=r"cannot write TensorBoard events in .*train"):
        EventFile(tmp_path / "train", first_step=0)
