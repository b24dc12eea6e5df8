"""What `Trainer.run` does round the loop: the checks before it, the run's folder, and those who listen."""

import contextlib
import shlex
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from netconf.api.pitfalls import pitfalls
from netconf.api.remarks import remarks
from netconf.cluster.role import Role
from netconf.config.errors import Problems
from netconf.config.job import Job
from netconf.config.tree import printable
from netconf.interop.caffe.snapshots import Snapshots
from netconf.report.notes import say
from netconf.report.status import StatusReporter
from netconf.report.terminal import format_best, progress_reporter
from netconf.train.best import Judge
from netconf.train.epochs import has_length
from netconf.train.evaluator import Evaluator
from netconf.train.learner import Learner
from netconf.train.loop import Listener, Loop
from netconf.train.runs import Run, Workspace
from netconf.train.saving import Saver
from netconf.train.signals import StopRequest


class WholeRun:
    def __init__(
        self,
        job: Job,
        learner: Learner,
        evaluators: dict[str, Evaluator],
        workspace: Workspace,
        run: Run | None,
        role: Role,
    ) -> None:
        self._role = role
        self._job, self._learner, self._workspace, self._run = job, learner, workspace, run
        self._phases = list(evaluators)
        self._evaluators = [each for each in evaluators.values() if each.enabled]
        self._judge = Judge(learner.graph.job, self._evaluators)
        self._loop: Loop | None = None
        self.saver = Saver(job, learner, [each.graph for each in evaluators.values()], self._judge)

    @property
    def summary(self) -> dict[str, Any]:
        summary: dict[str, Any] = {
            "step": self._learner.step,
            "run": self._run and str(self._run.folder),
            "checkpoint": _text(self.saver.newest),
            "device": self._learner.graph.backend.name,
            "train": self._learner.reported,
            **(self._loop.evaluations if self._loop else {}),
        }
        if self._judge.is_asked and self._judge.best:
            summary["best"] = {**self._judge.best, "checkpoint": _text(self.saver.best_path(self._run))}
        if self._job.conf.has("early_stopping"):
            summary["stopped_early"] = bool(self._loop and self._loop.stopped_early)
        return summary

    def go(self, overwrite_snapshots: bool) -> None:
        with contextlib.ExitStack() as stack:
            snapshots = self._snapshots(overwrite_snapshots)
            self._prepare([*snapshots, self._learner, *self._evaluators, self._judge])
            stop = stack.enter_context(self._role.running(self._learner, self._evaluators))
            if not self._role.leads:
                self._follow(stop)
                return
            run = self._open_run(stack)
            self._introduce(run)
            status = stack.enter_context(StatusReporter(run, lambda: self.summary | {"best": self._judge.best}))
            reporters = [stack.enter_context(contextlib.closing(each)) for each in self._reporters(run)]
            listeners = [self.saver, status, *reporters, *snapshots]
            self._loop = Loop(self._learner, self._evaluators, listeners, self._judge, lambda: self.saver.save(run))
            for each in snapshots:
                stack.enter_context(each.settling())
            with self.saver.settling():
                self._loop.run(stop)
        self._conclude()

    def _follow(self, stop: StopRequest) -> None:
        """The same loop as the first rank's, in silence."""
        evaluators = self._evaluators if self._role.evaluates else []
        judge = self._judge if evaluators else Judge(self._learner.graph.job, [])
        self._loop = Loop(self._learner, evaluators, [], judge, lambda: None)
        self._loop.run(stop)

    def _snapshots(self, overwrite: bool) -> list[Snapshots]:
        solver = self._job.foreign
        if solver is None or solver.message.DESCRIPTOR.name != "SolverParameter" or not self._role.leads:
            return []
        return [Snapshots(solver, self._job.path, self._learner, overwrite)]

    def _prepare(self, parts: Sequence[Snapshots | Learner | Evaluator | Judge]) -> None:
        """Finds all bad input before anything is written."""
        job, problems = self._learner.graph.job, Problems()
        if not has_length(job) and self._job.foreign:
            raise job.error("expected a solver, found a Caffe net; pass the solver that names it")
        if not has_length(job):
            problems.add(job.error("expected train_steps or epochs, to say how long to train; found neither"))
        for part in parts:
            with problems.collect():
                part.prepare()
        problems.raise_any()
        if job.tensorboard.projector:
            from netconf.report.projector import projected_evaluator

            projected_evaluator(job.tensorboard, self._evaluators)
        if not job.has("train_steps"):
            raise job.error("needs a data layer, such as kRecordInput, to count records; write train_steps", "epochs")

    def _open_run(self, stack: contextlib.ExitStack) -> Run:
        self._run = self._run or self._workspace.new_run(self._job)
        try:
            stack.enter_context(self._run.held())
            self.saver.begin(self._run)
            self._run.describe(self._job)  # a resumed run may have new settings
        except OSError as error:
            raise self._workspace.unusable(error) from None
        return self._run

    def _introduce(self, run: Run) -> None:
        name, device = self._job.conf.name or self._job.path.name, self._learner.graph.backend.description
        say(f"Training {printable(name)} on {device}")
        if self._job.conf.tensorboard.detail != "NONE":
            say(f"Curves: tensorboard --logdir {printable(shlex.quote(str(run.folder.parent)))}")
        for remark in (*self._role.remarks(self._learner), *remarks(self._job.conf, self._learner, self._phases)):
            say(remark)
        for warning in pitfalls(self._learner.graph, self._evaluators):
            say(warning)

    def _reporters(self, run: Run) -> Iterator[Listener]:
        if self._job.conf.tensorboard.detail != "NONE":
            from netconf.report.tensorboard import tensorboard_listeners

            yield from tensorboard_listeners(run.folder, self._job, self._learner, self._evaluators)
        yield progress_reporter(self._learner)

    def _conclude(self) -> None:
        summary = self.summary
        if summary.get("stopped_early"):
            patience = self._job.conf.early_stopping.patience
            say(f"Stopped early: {printable(self._judge.metric)} did not improve in {patience} evaluation(s).")
        if best := summary.get("best"):
            say(f"Best: {format_best(best)}" + (f", in {printable(best['checkpoint'])}" if best["checkpoint"] else ""))
            if best["checkpoint"] and best["step"] != summary["step"]:
                say("test and predict take the newest checkpoint; name that file in place of the job to use the best.")


def _text(path: Path | None) -> str | None:
    return None if path is None else str(path)
