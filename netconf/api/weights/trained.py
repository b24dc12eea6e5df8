"""A job with its trained weights: where `test`, `predict`, `export` and `init --from` start."""

import functools
import logging
import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from netconf.api.opening import open_job, open_workspace, with_newest_run
from netconf.api.weights.choosing import chosen_weights, given_weights, learnt_with
from netconf.api.weights.loading import load_weights
from netconf.config.errors import InputError
from netconf.config.paths import PathLike
from netconf.config.tree import printable
from netconf.net.graph import Graph
from netconf.report.terminal import format_best
from netconf.train.checkpoint import Weights
from netconf.train.runs import Run


class TrainedJob:
    """Its weights are those given, else its newest checkpoint, else its `checkpoint_path`."""

    def __init__(
        self,
        path: PathLike,
        weights: PathLike | Sequence[PathLike] | None = None,
        workspace: PathLike | None = None,
        overrides: Sequence[str] = (),
        level: int | None = None,
        stages: Sequence[str] = (),
    ) -> None:
        opened = open_job(path, overrides, level, stages)
        self._workspace, self.given = open_workspace(opened.job, workspace), given_weights(weights)
        if not self.given and (opened := with_newest_run(opened, self._workspace)).run:
            _mention_best(opened.run)
        self.opened, self.conf, self.learnt = opened, opened.job.conf, learnt_with(opened, self.given)

    @functools.cached_property
    def files(self) -> list[Weights]:
        return chosen_weights(self.opened, self.given)

    @property
    def paths(self) -> list[Path]:
        """Of the job and the weights that the user named."""
        return [self.opened.job.path, *(file.path for file in (*self.given, self.opened.checkpoint) if file)]

    @property
    def checkpoint(self) -> str | None:
        """The file that has the last word."""
        return str(self.files[-1].path) if self.files else None

    def load_into(self, graph: Graph, purpose: str) -> None:
        """First values would give nonsense, so every parameter must be among the weights."""
        job = self.opened.job
        if not self.files and graph.owners:
            where = self._workspace.nothing_found(job.path)
            raise InputError(f"there are no weights to {purpose}, so train first or pass --weights: {where}")
        missing = load_weights(graph, self.files)
        may_lack_some = graph.generates or job.foreign  # SINGA's sample job has a layer too many; Caffe allows it
        if missing and not may_lack_some:
            errors = (param.layer.error(f"expected {param.name!r} among the weights, found none") for param in missing)
            raise InputError(*map(str, errors))


def _mention_best(run: Run) -> None:
    """After early stopping, the newest checkpoint is by definition not the best."""
    steps = run.checkpoint_steps()
    with suppress(KeyError, TypeError, ValueError):  # there is no best, or the record has been edited
        if (best := run.record()["status"]["best"])["step"] in steps[:-1]:
            path = printable(shlex.quote(str(run.checkpoint_path(best["step"]))))
            text = "Taking the newest checkpoint. For the best (%s), name %s in place of the job."
            logging.getLogger(__name__).info(text, format_best(best), path)
