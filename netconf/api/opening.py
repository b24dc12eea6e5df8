"""Opening whatever a user names as the job: its content says what it is."""

import logging
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TypeAlias

from netconf.config.errors import InputError
from netconf.config.job import Job, load_job, parse_job
from netconf.config.paths import expand_home
from netconf.config.tree import printable
from netconf.train.checkpoint import Checkpoint, is_safetensors
from netconf.train.runs import Run, Workspace

PathLike: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class Opened:
    job: Job
    overrides: list[str]
    checkpoint: Checkpoint | None = None  # if that is what was named, or the job's newest was asked for
    run: Run | None = None  # in the latter case


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{what}: expected a path, found {type(path).__name__}")
    return expand_home(Path(path))


def as_list(value: object) -> list:
    """For arguments that take none, one or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def open_job(path: PathLike, overrides: Sequence[str] | str | None = ()) -> Opened:
    file, changes = as_path(path, "the job"), [str(each) for each in as_list(overrides)]
    if not is_safetensors(file):
        return Opened(load_job(file, changes), changes)
    checkpoint = Checkpoint(file)
    if checkpoint.progress is None:
        raise InputError(f"{checkpoint.name}: expected a job or a netconf checkpoint, found weights without a job")
    job = parse_job(checkpoint.progress.job, Path(checkpoint.progress.job_path), changes, label=checkpoint.name)
    return Opened(job, changes, checkpoint)


def with_newest_run(opened: Opened, workspace: Workspace) -> Opened:
    """Adds the job's newest checkpoint, if any. The overrides of its run still hold, unless given anew."""
    if opened.checkpoint or not (found := workspace.newest(opened.job.path)):
        return opened
    run, checkpoint = found
    if kept := [each for each in run.overrides if each not in opened.overrides]:
        logging.getLogger(__name__).info("Keeping the run's settings: %s", printable(", ".join(kept)))
        opened = open_job(opened.job.path, [*kept, *opened.overrides])
    return replace(opened, checkpoint=checkpoint, run=run)
