"""One contender's process in the race of training steps."""

import functools
import statistics
from collections.abc import Callable
from importlib.metadata import version
from typing import Any

import netconf
from tools.bench.serving import each_ms, serve
from tools.bench.variants import VARIANTS, Unsupported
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
    def __init__(self, name: str, **settings: Any) -> None:
        self._workload = workload = Workload(**settings)
        if name == "netconf":
            self._make_step, self._setting = netconf_step, {each: version(each) for each in ("numpy", "llvmlite")}
        else:
            from tools.bench import torch_step  # PyTorch and its threads stay out of netconf's process

            self._make_step = functools.partial(torch_step.make_step, variant=VARIANTS[name])
            self._setting = torch_step.configure(workload)

    def prepare(self) -> dict[str, Any]:
        """Takes the first steps, which compile and tune, and returns their losses."""
        checked = self._workload.without_dropout()
        self._step = self._make_step(checked)
        try:
            losses = [self._step() for _ in range(_CHECKED_STEPS)]
        except Unsupported as reason:
            return {"left_out": str(reason)}
        if checked != self._workload:
            self._step = self._make_step(self._workload)
            for _ in range(_CHECKED_STEPS):
                self._step()
        return {"losses": losses, "setting": self._setting}

    def time_round(self, seconds: float) -> dict[str, Any]:
        times = each_ms(self._step, seconds)
        return {"ms": statistics.median(times), "mean_ms": statistics.fmean(times)}


if __name__ == "__main__":
    serve(Worker)
