"""One contender's process. It answers each line of JSON on standard input with one on standard output."""

import functools
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import netconf
from tools.bench.variants import VARIANTS
from tools.bench.workload import Workload, random_batch

Step = Callable[[], float]

_CHECKED_STEPS = 4


def netconf_step(workload: Workload) -> Step:
    if workload.precision != "float32":
        workload = workload.overridden(f"precision={workload.precision}")
    trainer = netconf.Trainer.from_file(
        workload.path, device=workload.device, overrides=workload.overrides, threads=workload.threads
    )
    batch = random_batch(trainer.net)
    return lambda: trainer.step(batch)["loss"]


class Worker:
    def __init__(self, name: str, workload: Workload) -> None:
        self._workload = workload
        if name == "netconf":
            self._make_step, self._setting = netconf_step, {each: version(each) for each in ("numpy", "numba")}
        else:
            from tools.bench import torch_step  # PyTorch and its threads stay out of netconf's process

            self._make_step = functools.partial(torch_step.make_step, variant=VARIANTS[name])
            self._setting = torch_step.configure(workload)

    def prepare(self) -> dict[str, Any]:
        """Takes the first steps, which compile and tune, and returns their losses."""
        checked = self._workload.without_dropout()
        self._step = self._make_step(checked)
        losses = [self._step() for _ in range(_CHECKED_STEPS)]
        if checked != self._workload:
            self._step = self._make_step(self._workload)
            for _ in range(_CHECKED_STEPS):
                self._step()
        return {"losses": losses, "setting": self._setting}

    def time_round(self, seconds: float) -> dict[str, Any]:
        self._step()  # wakes the threads and refills the caches
        times, deadline = [], time.perf_counter() + seconds
        while not times or time.perf_counter() < deadline:
            start = time.perf_counter()
            self._step()
            times.append(time.perf_counter() - start)
        return {"ms": 1000 * statistics.median(times)}


def serve(name: str, workload: Workload) -> None:
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "w")
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # what a library prints must not pass for a reply
    worker = Worker(name, workload)
    for line in sys.stdin:
        method, *arguments = json.loads(line)
        try:
            reply = getattr(worker, method)(*arguments)
        except netconf.Error as error:
            reply = {"error": str(error), "bad_input": isinstance(error, netconf.InputError)}
        print(json.dumps(reply), file=replies, flush=True)


if __name__ == "__main__":
    serve(sys.argv[1], Workload(**json.loads(sys.argv[2])))
