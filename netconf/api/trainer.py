"""`netconf.Trainer`: a job's training, a step at a time or as a whole run."""

import itertools
import logging
import math
from collections.abc import Mapping, Sequence
from typing import Any, Self

from netconf.api.devices import open_backend
from netconf.api.net import Net
from netconf.api.opening import (
    Opened,
    PathLike,
    as_list,
    as_path,
    open_job,
    open_workspace,
    with_checkpoint,
    with_newest_run,
)
from netconf.api.weights.choosing import chosen_weights, given_weights, open_weights
from netconf.api.weights.loading import load_weights
from netconf.api.whole_run import WholeRun
from netconf.backends.backend import Backend
from netconf.cluster.role import Role, find_role
from netconf.config.errors import InputError
from netconf.interop.caffe.solver_state import SolverState, is_solver_state, read_state, restore_history
from netconf.interop.caffe.weights import Caffemodel
from netconf.interop.caffe.weights_matching import match_layers
from netconf.layers.python import allowing_python
from netconf.net.graph import Graph
from netconf.net.passes import checked_feed
from netconf.report.notes import showing_notes
from netconf.train.checkpoint import Weights
from netconf.train.divergence import diagnose
from netconf.train.evaluator import Evaluator, take_text
from netconf.train.parts import build_parts, can_be_tested, no_test_data
from netconf.train.runs import Workspace

_log = logging.getLogger(__name__)


class Trainer:
    def __init__(self, opened: Opened, backend: Backend, workspace: Workspace, role: Role) -> None:
        self._role = role
        self._learner, self._evaluators = build_parts(
            opened.job.conf, backend, role.learner, role.evaluator, role.workers
        )
        self._tester = self._evaluators.get("test")
        self._lock = self._learner.graph.store.lock
        self._whole_run = WholeRun(opened.job, self._learner, self._evaluators, workspace, opened.run, role)
        self.net = Net(self._learner.graph)

    @classmethod
    def from_file(
        cls,
        path: PathLike | Opened,
        device: str | Backend = "auto",
        workspace: PathLike | None = None,
        weights: PathLike | Sequence[PathLike] | None = None,
        resume: bool | PathLike = False,
        overrides: Sequence[str] = (),
        threads: int | None = None,
        fresh: Sequence[str] = (),
        level: int | None = None,
        stages: Sequence[str] = (),
        allow_python: bool = False,
    ) -> Self:
        """Opens a job or a checkpoint. `resume` continues the job's newest run, or the checkpoint at that path.

        That may also be Caffe's `.solverstate`. The layers named in `fresh` are not loaded from the weights. `level`
        and `stages` choose among a Caffe training net's layers.
        """
        with (role := find_role()).together():
            opened = path if isinstance(path, Opened) else open_job(path, overrides, level, stages)
            role.take_job(opened.job)
            space = open_workspace(opened.job, workspace)
            if resume and (as_list(weights) or as_list(fresh)):
                text = "expected either resume, which restores everything, or weights to start from; found both"
                raise InputError(text)
            opened, state = _point_of_resumption(opened, resume, space)
            threads = role.threads if threads is None else threads
            with allowing_python(allow_python):
                trainer = cls(
                    opened, open_backend(device, opened.job.conf, threads, role.place_on_machine), space, role
                )
            if not resume:
                trainer._start_from(chosen_weights(opened, given_weights(weights)), as_list(fresh))
            elif state:
                trainer._resume_from_caffe(state)
            elif checkpoint := opened.checkpoint:
                trainer._whole_run.saver.resume(checkpoint)
                _log.info("Resuming from %s", checkpoint.name)
            else:
                raise InputError(f"cannot resume: {space.nothing_found(opened.job.path)}")
            return trainer

    def _start_from(self, files: Sequence[Weights], fresh: Sequence[str]) -> None:
        """As in Caffe, a caffemodel also supplies the layers that only a test net has."""
        load_weights(self._learner.graph, files, fresh)
        trained = set(self._learner.graph.owners)
        for evaluator, file in itertools.product(self._evaluators.values(), files):
            if isinstance(file, Caffemodel) and not trained.issuperset(evaluator.graph.owners):
                arrays, _ = match_layers(evaluator.graph, file, fresh)
                for param in arrays.keys() - trained:
                    param.value = arrays[param]

    def _resume_from_caffe(self, state: SolverState) -> None:
        """As in Caffe, all data starts again at its first record."""
        restore_history(self._learner, state)
        load_weights(self._learner.graph, [open_weights(state.find_weights())])
        for evaluator in self._evaluators.values():
            evaluator.first_step = state.step
        _log.info("Resuming from %s", state.name)

    @property
    def summary(self) -> dict[str, Any]:
        """Where training stands: what `run` returns and `netconf train --json` prints."""
        return self._whole_run.summary

    def step(self, inputs: Mapping[str, Any] | None = None) -> dict[str, float]:
        """One update. Returns the batch's metrics from before it. If the loss is not finite, it raises instead.

        With `updater.accumulate`, `inputs` are the whole step's batch, which goes through the net in equal parts.
        """
        with self._lock, self._role.together():
            learner = self._learner
            learner.advance(feed := {} if inputs is None else checked_feed(learner.graph, inputs))
            learner.gather_values()
            metrics = learner.take_metrics()[-1].values()
            if not math.isfinite(metrics["loss"]):
                raise diagnose(learner, learner.step - 1, metrics["loss"], feed)
            return metrics

    def test(self, inputs: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """The test net's metrics with the present weights: on its data layer, or on `inputs`.

        What its kCharRNNOutput layers spell is under "text".
        """
        with self._lock, self._role.together():
            graph = self._learner.graph
            if inputs is None and not can_be_tested(graph.job):
                raise no_test_data(graph.job)
            evaluator = self._tester = self._tester or Evaluator(Graph(graph.job, "test", graph.store))
            if inputs is None:
                metrics = evaluator.evaluate(self._learner.step)
            else:
                metrics = evaluator.evaluate_feed(checked_feed(evaluator.graph, inputs))
            return {**metrics, "text": text} if (text := take_text(evaluator.graph)) else metrics

    def run(self, force: bool = False) -> dict[str, Any]:
        """The rest of the job, with progress, TensorBoard events and checkpoints. Ctrl-C and SIGTERM write one too.

        A Caffe solver also writes its snapshots, and only with `force` over those of an earlier run.
        """
        with self._lock, showing_notes(), self._role.together():
            self._whole_run.go(force)
            return self.summary


def _point_of_resumption(
    opened: Opened, resume: bool | PathLike, space: Workspace
) -> tuple[Opened, SolverState | None]:
    """The job with the checkpoint that `resume` means, or else with Caffe's state beside it."""
    if not resume:
        return opened, None
    if resume is True:
        return with_newest_run(opened, space), None
    if is_solver_state(path := as_path(resume, "resume")):
        return opened, read_state(path)
    return with_checkpoint(opened, open_weights(path)), None
