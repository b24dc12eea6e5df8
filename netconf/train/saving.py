"""A run's checkpoints: writing them, and deleting those that the job does not keep."""

import dataclasses
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np

from netconf.config.errors import RunError
from netconf.config.job import Job
from netconf.net.graph import Graph
from netconf.train.best import Judge, keeps_best
from netconf.train.checkpoint import Weights, write_checkpoint
from netconf.train.epochs import epoch_steps, note_stretched_cosine
from netconf.train.learner import Learner
from netconf.train.runs import Run
from netconf.train.schedule import Periodic
from netconf.train.state import capture, restore


class Saver:
    def __init__(self, job: Job, learner: Learner, other_graphs: Sequence[Graph], judge: Judge) -> None:
        self._job, self._learner, self._other_graphs, self._judge = job, learner, other_graphs, judge
        self._kept_as_best: set[int] = set()
        self.newest: Path | None = None

    def resume(self, checkpoint: Weights) -> None:
        restore(self._learner, checkpoint)
        assert checkpoint.progress
        note_stretched_cosine(self._learner.graph.job, checkpoint.progress)
        self._judge.best = self._judge.scheduled_best = checkpoint.progress.best
        self.newest = checkpoint.path

    def begin(self, run: Run) -> None:
        """A run that goes on in a new folder takes its best checkpoint along."""
        self._kept_as_best = self._best_steps()
        for path in map(run.checkpoint_path, self._kept_as_best):
            if self.newest and not path.exists() and (earlier := self.newest.with_name(path.name)).exists():
                shutil.copyfile(earlier, path)

    def save(self, run: Run) -> Path | None:
        """The checkpoint of the present step, if that had to be written."""
        path = run.checkpoint_path(self._learner.step)
        if is_new := path != self.newest:
            self._write(path)
            self.newest = path
        self._tidy(run)
        return path if is_new else None

    def best_path(self, run: Run | None) -> Path | None:
        path = run.checkpoint_path(self._judge.best["step"]) if run and self._judge.best else None
        return path if path and path.exists() else None

    def _write(self, path: Path) -> None:
        arrays, progress = capture(self._learner, self._job, self._other_graphs)
        for name in (name for name, array in arrays.items() if not np.isfinite(array).all()):
            raise RunError(
                f"training diverged: {name!r} is not finite at step {progress.step}; try a lower learning rate"
            )
        epoch = epoch_steps(self._learner.graph)
        write_checkpoint(
            path, arrays, dataclasses.replace(progress, epoch_steps=epoch, best=self._judge.scheduled_best)
        )

    def _best_steps(self) -> set[int]:
        bests = (self._judge.best, self._judge.scheduled_best) if keeps_best(self._job.conf) else ()
        return {best["step"] for best in bests if best}

    def _tidy(self, run: Run) -> None:
        job, bests, now = self._job.conf, self._best_steps(), self._learner.step
        unwanted = {step for step in self._kept_as_best if not Periodic.of(job, "checkpoint").fires(step)}
        if job.keep_checkpoints:
            others = [step for step in run.checkpoint_steps() if step <= now and step not in unwanted - bests]
            unwanted.update(others[: -job.keep_checkpoints])
        self._kept_as_best = bests
        if bests:
            run.link_best(self.best_path(run))
        for step in unwanted - bests - {now}:
            with suppress(OSError):  # a spare checkpoint is no reason to end a run
                run.checkpoint_path(step).unlink()
