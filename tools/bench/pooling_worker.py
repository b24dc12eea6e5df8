"""One contender's process in the race of pooling layers."""

import functools
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

from netconf.backends.backend import Backend
from netconf.layers.layer import Blob
from netconf.plan.plan import Plan
from netconf.plan.tensor import Tensor
from tools.bench.pooling_cases import CASES, Case, values
from tools.bench.serving import median_ms, serve


class NetconfPass:
    """As inside a step: the source and the output's gradient are already in the layer's own layout."""

    def __init__(self, case: Case, backend: Backend) -> None:
        layer, plan = case.layer(), Plan()
        layer.connect([Blob("x", _filled(layer.x))])
        layer.compute_feature(plan)
        plan.add_gradient(layer.y, _filled(layer.y.twin()))
        layer.compute_gradient(plan)
        self._results = plan.keep(layer.y), plan.keep(plan.gradient(layer.x))
        self._program = backend.compile(plan)
        self.run = self._program.run

    def results(self) -> tuple[np.ndarray, ...]:
        self.run()
        return tuple(map(self._program.read, self._results))


def _filled(tensor: Tensor) -> Tensor:
    """Persistent, as a run may overwrite an ordinary input."""
    return tensor.persistent(lambda: values(tensor.shape))


class PoolingWorker:
    def __init__(self, name: str, threads: int) -> None:
        if name == "netconf":
            from netconf.backends.cpu.backend import CpuBackend

            self._forms = {name: lambda case: NetconfPass(case, CpuBackend(threads))}
            self._setting = {each: version(each) for each in ("numpy", "llvmlite")}
        else:
            from tools.bench.torch_pooling import TorchPass  # PyTorch and its threads stay out of netconf's process
            from tools.bench.torch_step import configure_host

            self._forms = {
                "contiguous": functools.partial(TorchPass, channels_last=False),
                "channels-last": functools.partial(TorchPass, channels_last=True),
            }
            self._setting = configure_host(threads)

    def prepare(self, names: list[str], folder: str) -> dict[str, Any]:
        """Replaces the cases, and leaves the output and the gradient of each form in `folder`."""
        self._passes = {name: {form: make(CASES[name]) for form, make in self._forms.items()} for name in names}
        for name, forms in self._passes.items():
            for form, each in forms.items():
                np.savez(Path(folder, f"{name} {form}"), *each.results())
        return self._setting

    def time_round(self, seconds: float) -> dict[str, dict[str, float]]:
        return {
            name: {form: median_ms(each.run, seconds) for form, each in forms.items()}
            for name, forms in self._passes.items()
        }


if __name__ == "__main__":
    serve(PoolingWorker)
