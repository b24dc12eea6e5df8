"""The training loop. It knows when things happen; listeners decide what the user sees."""

import math
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from netconf.net.graph import Graph
from netconf.net.metrics import Means
from netconf.train.best import Judge, keeps_best
from netconf.train.divergence import diagnose
from netconf.train.evaluator import Evaluator, take_text
from netconf.train.learner import Learner
from netconf.train.schedule import Periodic
from netconf.train.signals import Interrupted, StopRequest
from netconf.train.watching import Watcher

_POLL_SECONDS = 0.1
_DEFAULT_REPORTS, _LONGEST_DEFAULT_GAP = 200, 100


class Listener:
    def on_progress(self, step: int, metrics: Mapping[str, float]) -> None:
        """Several times a second: `step` steps are done, and these are the means of the newest."""

    def on_report(self, phase: str, step: int, metrics: Mapping[str, float]) -> None:
        """On the job's schedule."""

    def wants_gradients(self, step: int) -> bool:
        """After each step. If so, `on_gradients` follows. A team has to be asked, since it must first gather them."""
        return False

    def on_gradients(self, step: int) -> None:
        """Each parameter's `gradient` is now that of `step`."""

    def on_evaluating(self, evaluator: Evaluator, may_be_last: bool) -> Watcher | None:
        """Before a test or validation, whose batches the watcher then sees."""
        return None

    def on_text(self, text: str) -> None:
        """After a report, if the net has spelt anything."""

    def on_checkpoint(self, path: Path) -> None:
        """After one is written."""

    def on_finish(self) -> None:
        """After the last evaluations of a run that has come to its end."""

    def close(self) -> None:
        """However the run ends."""


class Loop:
    def __init__(
        self,
        learner: Learner,
        evaluators: Sequence[Evaluator],
        listeners: Sequence[Listener],
        judge: Judge,
        save: Callable[[], Path | None],
    ) -> None:
        self._learner, self._evaluators, self._listeners = learner, evaluators, listeners
        self._judge, self._save = judge, save
        job = learner.graph.job
        self._last_step, self._checkpoints = job.train_steps, Periodic.of(job, "checkpoint")
        default_gap = min(max(job.train_steps // _DEFAULT_REPORTS, 1), _LONGEST_DEFAULT_GAP)
        self._reports = Periodic(job.disp_freq or default_gap, job.disp_after)
        self._next_poll = 0.0
        self._unshown = Means()
        self._ends_on_schedule: bool = job.end_on_schedule
        self._keeps_best = keeps_best(job)
        self.evaluations: dict[str, dict[str, float]] = {}
        self.stopped_early = False

    def run(self, stop: StopRequest) -> None:
        self._stop = stop
        try:
            while self._learner.step < self._last_step and not self.stopped_early:
                self._step()
            self._finish()
        except Interrupted:
            self._checkpoint()
            raise

    def _step(self) -> None:
        step = self._learner.step
        self._stop.check()
        if due := [evaluator for evaluator in self._evaluators if evaluator.schedule.fires(step)]:
            self._evaluate_all(due)
            self.stopped_early = self._judge.is_out_of_patience(step)
            if self.stopped_early:
                return
        if self._checkpoints.fires(step):
            self._checkpoint()
        self._learner.advance({})
        if self._reports.fires(step):
            self._report()
        wanting = [listener for listener in self._listeners if listener.wants_gradients(step)]
        # A team's workers look at the same steps, so that they meet a divergence together.
        if self._learner.is_wanted_anywhere(bool(wanting) or time.monotonic() >= self._next_poll):
            self._show_progress()
            if self._learner.is_wanted_anywhere(bool(wanting)):
                self._learner.gather_gradients()
            for listener in wanting:
                listener.on_gradients(step)

    def _finish(self) -> None:
        self._show_progress()
        if self._learner.unreported.sums:
            self._report()
        self._checkpoint()
        learner = self._learner
        if self._ends_on_schedule and learner.graph.job.disp_freq and self._reports.fires(learner.step):
            learner.window.append(last := learner.measure())
            self._announce(learner.step, last)
        self._evaluate_all([each for each in self._evaluators if self._is_due_at_the_end(each)])
        for listener in self._listeners:
            listener.on_finish()

    def _is_due_at_the_end(self, evaluator: Evaluator) -> bool:
        if evaluator.schedule.fires(self._learner.step):
            return not self.stopped_early  # which it did after this step's evaluations
        return not self._ends_on_schedule

    def _collect(self) -> None:
        rows = self._learner.take_metrics()
        for step, row in enumerate(rows, self._learner.step - len(rows)):
            if not math.isfinite(loss := row.sums["loss"][0]):
                self._learner.go_back_to(step)
                raise diagnose(self._learner, step, loss)
            self._learner.unreported.add(row)
            self._unshown.add(row)
            self._learner.window.append(row)

    def _show_progress(self) -> None:
        self._collect()
        if self._unshown.sums:
            for listener in self._listeners:
                listener.on_progress(self._learner.step, self._unshown.values())
        self._unshown, self._next_poll = Means(), time.monotonic() + _POLL_SECONDS

    def _report(self) -> None:
        self._collect()
        self._announce(self._learner.step - 1, self._learner.unreported)

    def _announce(self, step: int, unreported: Means) -> None:
        learner = self._learner
        learner.reported = (Means.of(learner.window) if learner.window else unreported).values()
        learner.unreported = Means()
        for listener in self._listeners:
            listener.on_report("train", step, learner.reported)
        self._show_text(learner.graph)

    def _evaluate_all(self, evaluators: Sequence[Evaluator]) -> None:
        for evaluator in evaluators:
            self._evaluate(evaluator)
        results = {evaluator.name: self.evaluations[evaluator.name] for evaluator in evaluators}
        if self._judge.consider(self._learner.step, results) and self._keeps_best:
            self._checkpoint()

    def _evaluate(self, evaluator: Evaluator) -> None:
        self._collect()
        self._learner.gather_values()
        phase, step = evaluator.name, self._learner.step
        may_be_last = self._may_be_last(evaluator)
        watchers = [listener.on_evaluating(evaluator, may_be_last) for listener in self._listeners]
        self.evaluations[phase] = evaluator.evaluate(step, self._stop.check, [each for each in watchers if each])
        for listener in self._listeners:
            listener.on_report(phase, step, self.evaluations[phase])
        self._show_text(evaluator.graph)

    def _may_be_last(self, evaluator: Evaluator) -> bool:
        step = self._learner.step
        horizon = step + evaluator.schedule.every if self._ends_on_schedule else step + 1
        return horizon > self._last_step or self.stopped_early or self._judge.is_out_of_patience(step)

    def _show_text(self, graph: Graph) -> None:
        if text := take_text(graph):
            for listener in self._listeners:
                listener.on_text(text)

    def _checkpoint(self) -> None:
        self._collect()  # raises before diverged weights are saved
        self._learner.gather_state()
        if path := self._save():
            for listener in self._listeners:
                listener.on_checkpoint(path)
