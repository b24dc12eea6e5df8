"""Streams a run to TensorBoard: one folder for each phase, with the same tags, so that the curves overlay."""

import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from netconf.config.job import Job
from netconf.report.events import EventFile
from netconf.train.evaluator import Evaluator
from netconf.train.learner import Learner
from netconf.train.loop import Listener


class CurveReporter(Listener):
    """It owns the event files."""

    def __init__(self, folder: Path, phases: Sequence[str], learner: Learner) -> None:
        self.files = {phase: EventFile(folder / phase, learner.step) for phase in phases}
        self._learner, self._samples = learner, learner.samples_in_step
        self._seconds, self._since, self._reported_step = 0.0, time.perf_counter(), learner.step

    def on_report(self, phase: str, step: int, metrics: Mapping[str, float]) -> None:
        self.files[phase].add_scalars(step, {**metrics, **(self._pace(step) if phase == "train" else {})})
        self._since = time.perf_counter()

    def on_evaluating(self, evaluator: Evaluator, may_be_last: bool) -> None:
        self._seconds += time.perf_counter() - self._since  # the speed is that of training alone

    def _pace(self, step: int) -> dict[str, float]:
        steps, seconds = self._learner.step - self._reported_step, self._seconds + time.perf_counter() - self._since
        self._seconds, self._reported_step = 0.0, self._learner.step
        speed = {"samples_per_second": steps * self._samples / seconds} if steps else {}
        return {"learning_rate": self._learner.rate_at(step), **speed}

    def close(self) -> None:
        for file in self.files.values():
            file.close()


def tensorboard_listeners(
    folder: Path, job: Job, learner: Learner, evaluators: Sequence[Evaluator]
) -> Iterator[Listener]:
    curves = CurveReporter(folder, ["train", *(evaluator.name for evaluator in evaluators)], learner)
    yield curves
    if job.conf.tensorboard.detail == "FULL":
        from netconf.report.introduction import introduce
        from netconf.report.mistakes import MistakeReporter
        from netconf.report.parameters import ParameterReporter

        introduce(folder, curves.files["train"], job, learner)
        yield ParameterReporter(curves.files["train"], learner)
        yield MistakeReporter(curves.files)
    if job.conf.tensorboard.projector:
        from netconf.report.projector import Projector

        yield Projector(folder, job.conf.tensorboard, evaluators)
