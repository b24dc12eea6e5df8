"""Writes Caffe's snapshots beside a run's own checkpoints."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from netconf.config.paths import exists, expand_home
from netconf.config.section import Section
from netconf.config.tree import printable, quote
from netconf.interop.caffe.hdf5 import import_h5py
from netconf.interop.caffe.solver_state import SolverState, history_of, rate_changes, write_state
from netconf.interop.caffe.weights import write_caffemodel
from netconf.report.notes import say
from netconf.train.divergence import Diverged
from netconf.train.learner import Learner
from netconf.train.loop import Listener
from netconf.train.schedule import Periodic


class Snapshots(Listener):
    def __init__(self, solver: Section, solver_path: Path, learner: Learner, overwrite: bool) -> None:
        self._solver, self._learner, self._overwrite = solver, learner, overwrite
        self._prefix, self._hdf5 = _prefix(solver, solver_path), solver.snapshot_format == "HDF5"
        self._first_step, self._last_step = learner.step, learner.graph.job.train_steps
        self._schedule = Periodic.of(learner.graph.job, "checkpoint")
        self._written_step: int | None = None

    def _paths(self, step: int) -> list[Path]:
        ending = ".h5" if self._hdf5 else ""
        return [Path(f"{self._prefix}_iter_{step}.{kind}{ending}") for kind in ("caffemodel", "solverstate")]

    def _in_the_way(self, step: int) -> list[Path]:
        return [] if self._overwrite else [path for path in self._paths(step) if os.path.lexists(path)]

    def _is_due(self, step: int, ending: bool) -> bool:
        is_news = step > self._first_step or self._last_step == 0
        return is_news and (self._schedule.fires(step) or (ending and self._solver.snapshot_after_train))

    def _planned_steps(self) -> list[int]:
        every, after = self._schedule
        steps = [*(range(after, self._last_step, every) if every else ()), self._last_step]
        return [step for step in steps if self._is_due(step, ending=step == self._last_step)]

    def prepare(self) -> None:
        """Raises now what would otherwise cost a snapshot hours later."""
        steps = self._planned_steps()
        if steps and self._hdf5:
            import_h5py()
        if taken := [path for step in steps for path in self._in_the_way(step)]:
            files = quote(str(taken[0])) + f" and {len(taken) - 1} more" * (len(taken) > 1)
            text = f"this run would overwrite {files}; move them, change the prefix, or pass --force"
            raise self._solver.error(text, "snapshot_prefix")
        folder = self._paths(0)[0].absolute().parent
        nearest = next(each for each in (folder, *folder.parents) if os.path.lexists(each))
        if steps and not ("\0" not in self._prefix and nearest.is_dir() and os.access(nearest, os.W_OK | os.X_OK)):
            raise self._solver.error(f"cannot write snapshots in {quote(str(folder))}", "snapshot_prefix")
        if self._solver.snapshot_diff:
            say("snapshot_diff has no effect: snapshots hold no gradients.")

    def on_checkpoint(self, path: Path) -> None:
        learner = self._learner
        if not self._is_due(learner.step, ending=True):  # off the schedule, only an end brings a checkpoint
            return
        if taken := self._in_the_way(learner.step):  # nothing could foresee the step of an interruption
            say(f"No snapshot is written, since {printable(str(taken[0]))} is already there.")
            return
        model, state = self._paths(learner.step)
        with suppress(OSError):  # the writing then says what is wrong
            model.parent.mkdir(parents=True, exist_ok=True)
        write_caffemodel(model, learner.graph, self._hdf5)
        saved = SolverState(state, learner.step, str(model), rate_changes(learner), history_of(learner))
        write_state(saved, self._hdf5)
        say(f"Saved {printable(str(model))} and {printable(state.name)}")
        self._written_step = learner.step

    @contextmanager
    def settling(self) -> Iterator[None]:
        """Surrounds the loop. A snapshot whose weights gave the bad loss is renamed, as their checkpoint is."""
        try:
            yield
        except Diverged as error:
            for path in self._paths(error.step) if error.step == self._written_step else ():
                with suppress(OSError):
                    path.replace(f"{path}.diverged")
            raise


def _prefix(solver: Section, solver_path: Path) -> str:
    """Without one, or with a folder's name, snapshots are named after the solver's file."""
    if not solver.snapshot_prefix:
        return str(solver_path.with_suffix(""))
    prefix = expand_home(solver.snapshot_prefix)
    is_folder = (exists(prefix) and prefix.is_dir()) or solver.snapshot_prefix.endswith("/")
    return str(prefix / solver_path.stem if is_folder else prefix)
