"""A run's checkpoints: writing them, and deleting those that the job does not keep.

Finite weights can still give a loss that is not. So a checkpoint is on trial until the step after it has gone well,
and only then are older ones deleted.
"""

import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from netconf.config.errors import InputError
from netconf.config.job import Job
from netconf.config.tree import printable
from netconf.data.whole_file import drafted, remove_drafts
from netconf.net.graph import Graph
from netconf.train.best import Judge, keeps_best
from netconf.train.checkpoint import Checkpoint, DamagedCheckpoint, Weights, write_checkpoint
from netconf.train.divergence import Diverged, next_loss_is_finite, spoilt_state
from netconf.train.epochs import note_stretched_cosine
from netconf.train.learner import Learner
from netconf.train.loop import Listener
from netconf.train.runs import Run
from netconf.train.schedule import Periodic
from netconf.train.signals import Interrupted
from netconf.train.state import capture, check_array_names, restore, spoilt_params

_log = logging.getLogger(__name__)


class _Trial(NamedTuple):
    run: Run
    step: int
    bests: set[int]
    fallback: Path | None  # the newest checkpoint before it; itself, if the run was resumed from it


class Saver(Listener):
    def __init__(self, job: Job, learner: Learner, other_graphs: Sequence[Graph], judge: Judge) -> None:
        check_array_names(learner)
        self._job, self._learner, self._other_graphs, self._judge = job, learner, other_graphs, judge
        self._kept_as_best: set[int] = set()
        self._trial: _Trial | None = None
        self.newest: Path | None = None

    def resume(self, checkpoint: Weights) -> None:
        restore(self._learner, checkpoint)
        assert checkpoint.progress
        note_stretched_cosine(self._learner.graph.job, checkpoint.progress)
        self._judge.best = self._judge.scheduled_best = checkpoint.progress.best
        self.newest = checkpoint.path

    def begin(self, run: Run) -> None:
        """Once the run is held. One that goes on in a new folder takes its best checkpoint along."""
        self._check_not_overtaken(run)
        remove_drafts(run.folder)
        self._kept_as_best = self._best_steps()
        for path in map(run.checkpoint_path, self._kept_as_best):
            if self.newest and not path.exists() and (earlier := self.newest.with_name(path.name)).exists():
                with drafted(path) as draft:
                    shutil.copyfile(earlier, draft)

    def _check_not_overtaken(self, run: Run) -> None:
        for path in (run.checkpoint_path(step) for step in run.checkpoint_steps() if step > self._learner.step):
            with suppress(DamagedCheckpoint):
                text = "another process has trained this run further since it was opened here; resume again"
                raise InputError(f"{Checkpoint(path).name}: {text}")

    def save(self, run: Run) -> Path | None:
        """The checkpoint of the present step, if that had to be written. All losses so far must have been finite."""
        step, path = self._learner.step, run.checkpoint_path(self._learner.step)
        self._pass_trial_before(step)
        fallback = self._trial.fallback if self._trial else self.newest
        if is_new := path != self.newest:
            self._write(path)
            self.newest = path
        self._trial = _Trial(run, step, self._best_steps(), fallback)
        if self._trial.bests:
            run.link_best(self.best_path(run))
        return path if is_new else None

    def on_progress(self, step: int, metrics: Mapping[str, float]) -> None:
        self._pass_trial_before(step)

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Surrounds the loop, whose end decides on the last checkpoint."""
        try:
            yield
        except Diverged as error:
            self._pass_trial_before(error.step)
            self._set_aside()
            raise
        except Interrupted:
            self._try_without_a_step()
            raise
        self._try_without_a_step()

    def best_path(self, run: Run | None) -> Path | None:
        path = run.checkpoint_path(self._judge.best["step"]) if run and self._judge.best else None
        return path if path and path.exists() else None

    def _write(self, path: Path) -> None:
        arrays, progress = capture(self._learner, self._job, self._other_graphs, self._judge.scheduled_best)
        if spoilt := spoilt_params(self._learner, arrays):
            raise spoilt_state(self._learner.graph, progress.step, spoilt)
        write_checkpoint(path, arrays, progress)

    def _best_steps(self) -> set[int]:
        bests = (self._judge.best, self._judge.scheduled_best) if keeps_best(self._job.conf) else ()
        return {best["step"] for best in bests if best}

    def _unwanted(self, trial: _Trial) -> set[int]:
        job = self._job.conf
        unwanted = {step for step in self._kept_as_best if not Periodic.of(job, "checkpoint").fires(step)}
        if job.keep_checkpoints:
            former_bests = unwanted - trial.bests
            others = [step for step in trial.run.checkpoint_steps() if step <= trial.step and step not in former_bests]
            unwanted.update(others[: -job.keep_checkpoints])
        return unwanted - trial.bests - {trial.step}

    def _pass_trial_before(self, step: int) -> None:
        if (trial := self._trial) and trial.step < step:
            for old in self._unwanted(trial):
                with suppress(OSError):  # a spare checkpoint is no reason to end a run
                    trial.run.checkpoint_path(old).unlink()
            self._kept_as_best, self._trial = trial.bests, None

    def _try_without_a_step(self) -> None:
        if trial := self._trial:
            if not self._unwanted(trial) or next_loss_is_finite(self._learner):
                self._pass_trial_before(trial.step + 1)
            else:
                _log.info("warning: the last weights give a loss that is not finite, so older checkpoints are kept.")

    def _set_aside(self) -> None:
        """Renames the checkpoint on trial, so that resuming, testing and predicting take the one before."""
        if not (self._trial and self.newest) or self._trial.fallback == self.newest:
            return
        trial, self._trial = self._trial, None
        with suppress(OSError):
            aside = self.newest.replace(self.newest.with_suffix(".diverged"))
            _log.info("The weights that gave this loss are in %s", printable(str(aside)))
            self.newest = trial.fallback
            if trial.step in trial.bests:
                trial.run.link_best(trial.run.checkpoint_path(max(self._kept_as_best)) if self._kept_as_best else None)
