"""One contender's process in the inference race. OpenCV's may be another Python, with nothing but it and NumPy."""

import functools
from collections.abc import Callable, Mapping, Sequence
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np

import netconf
from tools.bench.serving import median_ms, serve

Stage = Mapping[str, Any]  # as `write_stage` gives it
Forward = Callable[[np.ndarray], Sequence[np.ndarray]]

_LONG_SECONDS = 0.5  # beside a pass this long, waking the threads costs nothing


def open_netconf(stage: Stage, threads: int) -> Forward:
    options = {"weights": stage["weights"], "overrides": stage["overrides"], "device": "cpu", "threads": threads}
    net = netconf.Net.from_file(stage["job"], **options)
    return lambda x: list(net.forward({stage["input"]: x}, stage["outputs"]).values())


def open_onnxruntime(stage: Stage, threads: int) -> Forward:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = onnxruntime.InferenceSession(stage["onnx"], options, ["CPUExecutionProvider"])
    return lambda x: session.run(stage["outputs"], {stage["input"]: x})


def open_opencv(stage: Stage, threads: int) -> Forward:
    import cv2

    cv2.setNumThreads(threads)
    net = cv2.dnn.readNetFromONNX(stage["onnx"])

    def forward(x: np.ndarray) -> Sequence[np.ndarray]:
        net.setInput(x)
        return net.forward(stage["outputs"])

    return forward


CONTENDERS = {"netconf": open_netconf, "ONNX Runtime": open_onnxruntime, "OpenCV": open_opencv}


class InferenceWorker:
    def __init__(self, name: str, threads: int) -> None:
        self._name, self._open = name, functools.partial(CONTENDERS[name], threads=threads)

    def describe(self) -> dict[str, str]:
        if self._name != "OpenCV":
            return {self._name: version("netconf-train" if self._name == "netconf" else "onnxruntime")}
        try:
            import cv2
        except ImportError:
            raise netconf.InputError(
                "install 'opencv-python-headless<5', or name its Python with --opencv-python"
            ) from None
        return {self._name: cv2.__version__}

    def prepare(self, stages: Sequence[Stage], batches: Sequence[int], folder: str) -> dict[str, Any]:
        """Replaces the net, and leaves its outputs for each batch size in `folder`."""
        self._steps: dict[int, list[Callable[[], Sequence[np.ndarray]]]] = {}
        for batch in batches:  # each has its own net, since OpenCV would plan again at every change of size
            self._steps[batch] = [functools.partial(self._open(each), np.load(each["npy"])[:batch]) for each in stages]
            np.savez(Path(folder, f"{self._name} {batch}"), *self._run(batch))
        return {}

    def _run(self, batch: int) -> list[np.ndarray]:
        return [array for step in self._steps[batch] for array in step()]

    def time_round(self, seconds: float) -> dict[int, float]:
        return {batch: self._median_ms(batch, seconds) for batch in self._steps}

    def _median_ms(self, batch: int, seconds: float) -> float:
        """The first pass only warms up, unless it is long."""
        step = functools.partial(self._run, batch)
        first = median_ms(step, 0, warm_up=False)
        return first if first > 1000 * _LONG_SECONDS else median_ms(step, seconds, warm_up=False)


if __name__ == "__main__":
    serve(InferenceWorker)
