"""What a long-lived program sees: dropped nets give back their memory, and any thread may go on training."""

import gc
import subprocess
import sys
import threading
import weakref

import numpy as np
import pytest

from netconf.net import pass_cache
from tests.support import jobs
from tests.support.image_files import write_classes
from tests.support.targets import cpu

HEAD = [
    jobs.layer("ip", "kInnerProduct", conf="innerproduct_conf { num_output: 3 }"),
    jobs.layer("loss", "kSoftmaxLoss", ["ip", "data"]),
]


@pytest.fixture
def streaming_job(tmp_path):
    write_classes(folder := tmp_path / "images")
    store = f'store_conf {{ path: "{folder}" shape: [3, 8, 8] batchsize: 4 }}'
    return jobs.job(jobs.layer("data", "kRecordInput", conf=store), *HEAD)


def test_a_dropped_trainer_of_streamed_data_ends_its_thread(streaming_job):
    others = set(threading.enumerate())
    (trainer := jobs.open_trainer(streaming_job)).step()
    (thread,) = (each for each in set(threading.enumerate()) - others if "prefetch" in each.name)
    del trainer
    for _ in range(300):  # it may still be reading ahead
        gc.collect()
        thread.join(0.1)
        if not thread.is_alive():
            break
    assert not thread.is_alive()


def test_a_thread_trains_on_after_the_main_one_has_ended(streaming_job, tmp_path):
    (path := tmp_path / "job").write_text(streaming_job)
    program = f"""if True:
        import threading, netconf

        def train():
            threading.main_thread().join()
            print(*netconf.Trainer.from_file({str(path)!r}, "reference").step())

        threading.Thread(target=train).start()
    """
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, check=True)
    assert done.stdout.split() == ["loss", "accuracy"], done.stderr


def test_an_evicted_program_is_freed_without_the_collector(monkeypatch):
    monkeypatch.setattr(pass_cache, "MOST_SPARE_BYTES", 0)
    backend, programs = cpu(), weakref.WeakSet()
    compile_plan = backend.compile
    backend.compile = lambda plan: programs.add(program := compile_plan(plan)) or program
    net = jobs.open_net(jobs.job(jobs.inputs(data=(1, 4)), HEAD[0]), backend, "test")
    gc.disable()
    try:
        for batch in range(1, 6):
            net.forward({"data": np.ones((batch, 4))})
        assert len(programs) == 2
    finally:
        gc.enable()
