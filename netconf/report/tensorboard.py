"""Streams a run's metrics to TensorBoard: one folder for each phase, with the same tags, so that the curves overlay."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from netconf.report.events import EventFile
from netconf.train.loop import Listener


class TensorBoardReporter(Listener):
    def __init__(self, folder: Path, phases: Sequence[str], first_step: int, rate_at: Callable[[int], float]) -> None:
        self._files = {phase: EventFile(folder / phase, first_step) for phase in phases}
        self._rate_at = rate_at

    def on_report(self, phase: str, step: int, metrics: Mapping[str, float]) -> None:
        rate = {"learning_rate": self._rate_at(step)} if phase == "train" else {}
        self._files[phase].add_scalars(step, {**metrics, **rate})

    def close(self) -> None:
        for file in self._files.values():
            file.close()
