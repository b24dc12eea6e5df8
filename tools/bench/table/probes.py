"""Measurements that each need a new process. Imports wait until they are needed, since they are measured too."""

import ctypes
import gc
import importlib
import json
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import netconf

_MEMORY_STEPS = 5
_LATER_CALLS = 3


def first_step(settings: dict[str, Any]) -> dict[str, float]:
    _netconf_step(settings)()
    return {"done_at": time.monotonic()}  # one clock for all processes


def netconf_memory(settings: dict[str, Any]) -> dict[str, float]:
    libraries = _mib_with("netconf.api.trainer", "netconf.backends.cpu.backend")
    peak = _peak_mib(_netconf_step(settings))
    return {"peak": peak, "growth": peak - libraries}


def torch_memory(settings: dict[str, Any], variant: str) -> dict[str, float]:
    """The model is built from netconf's, whose modules and weights must not count against PyTorch."""
    libraries = _mib_with("numpy", "torch", "torch._dynamo")  # every optimiser imports the last
    borrowed = _mib_with("netconf.api.trainer", "tools.bench.torch_step") - libraries
    from tools.bench import torch_step
    from tools.bench.variants import VARIANTS
    from tools.bench.workload import Workload

    torch_step.configure(workload := Workload(**settings))
    step = torch_step.make_step(workload, VARIANTS[variant])
    step.model.weights.clear()  # the keys of these two hold netconf's net
    step.model.users.clear()
    gc.collect()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # starts the peak afresh
    peak = _peak_mib(step) - borrowed
    return {"peak": peak, "growth": peak - libraries}


def api_calls(settings: dict[str, Any], image: str) -> dict[str, float]:
    """The seconds of each call, in the order in which a program might make them."""
    seconds: dict[str, float] = {}

    def timed(name: str, call: Callable[[], Any], again: bool = False) -> Any:
        times = []
        for _ in range(1 + again * _LATER_CALLS):
            start = time.perf_counter()
            result = call()
            times.append(time.perf_counter() - start)
        first, *later = times
        seconds.update(
            {f"{name}, first": first, f"{name}, later": statistics.median(later)} if later else {name: first}
        )
        return result

    timed("importing `Net` and `Trainer`", lambda: (netconf.Net, netconf.Trainer))
    from netconf.train.runs import Run
    from tools.bench.workload import random_batch

    path, options = settings["path"], {key: settings[key] for key in ("device", "threads")}
    trainer = timed("`Trainer.from_file`", lambda: netconf.Trainer.from_file(path, **options))
    timed("`Trainer.step`", trainer.step, again=True)
    timed("`Trainer.test`", trainer.test, again=True)
    with tempfile.TemporaryDirectory() as folder:
        checkpoint = timed("saving a checkpoint", lambda: trainer._whole_run.saver.save(Run(Path(folder))))
        net = timed("`Net.from_file`, with weights", lambda: netconf.Net.from_file(path, weights=checkpoint, **options))
        batch = random_batch(net)
        timed("`Net.forward`", lambda: net.forward(batch), again=True)
        timed("`Net.backward`", net.backward, again=True)
        if hasattr(net, "predict"):
            timed("`Net.predict`, one image", lambda: net.predict([image]), again=True)
    return seconds


def _netconf_step(settings: dict[str, Any]) -> Callable[[], float]:
    from tools.bench.worker import netconf_step
    from tools.bench.workload import Workload

    return netconf_step(Workload(**settings))


def _mib_with(*modules: str) -> float:
    for module in modules:
        importlib.import_module(module)
    return _status_mib("VmRSS")


def _peak_mib(step: Callable[[], float]) -> float:
    for _ in range(_MEMORY_STEPS):
        step()
    return _status_mib("VmHWM")  # getrusage's peak would include the parent's


def _status_mib(field: str) -> float:
    return int(re.search(rf"{field}:\s*(\d+) kB", Path("/proc/self/status").read_text())[1]) / 1024


if __name__ == "__main__":
    name, settings, *arguments = sys.argv[1:]
    probes = {each.__name__: each for each in (first_step, netconf_memory, torch_memory, api_calls)}
    print(json.dumps(probes[name](json.loads(settings), *arguments)))
