"""Opening whatever a user names as the job: its content says what it is."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.job import Job, build_job, parse_job, read_tree
from netconf.config.overrides import override_path
from netconf.config.paths import PathLike, as_path
from netconf.config.tree import printable
from netconf.interop.caffe.recognition import caffe_message_name
from netconf.interop.singa.checkpoint import is_singa_checkpoint
from netconf.train.checkpoint import Checkpoint, Weights, is_safetensors
from netconf.train.runs import Run, Workspace


@dataclass(frozen=True)
class Opened:
    job: Job
    checkpoint: Weights | None = None  # if that is what was named, or what the job is to go on from
    run: Run | None = None  # if the checkpoint is the job's newest
    level: int = 0  # with `stages`, chooses among the layers of a Caffe net
    stages: tuple[str, ...] = ()


def as_list(value: object) -> list:
    """For arguments that take none, one or several."""
    return [] if value is None else list(value) if isinstance(value, list | tuple) else [value]


def open_job(
    path: PathLike, overrides: Sequence[str] | str | None = (), level: int | None = None, stages: Sequence[str] = ()
) -> Opened:
    file, changes = as_path(path, "the job"), [str(each) for each in as_list(overrides)]
    level, stages = level or 0, tuple(as_list(stages))
    if is_safetensors(file):
        if level or stages:
            text = "a level or stage needs a Caffe net or solver, found a checkpoint, whose layers are already chosen"
            raise InputError(f"{printable(str(file))}: {text}")
        return _open_checkpoint(Checkpoint(file), changes)
    if is_singa_checkpoint(file):
        raise _only_weights(file, "a SINGA checkpoint", "the job")
    return Opened(_read_job(file, changes, level, stages), level=level, stages=stages)


def _open_checkpoint(checkpoint: Checkpoint, overrides: Sequence[str]) -> Opened:
    if (progress := checkpoint.progress) is None:
        raise InputError(f"{checkpoint.name}: expected a job or a netconf checkpoint, found weights without a job")
    job = parse_job(progress.job, Path(progress.job_path), overrides, label=checkpoint.name)
    return Opened(replace(job, overrides=(*_still_holding(progress.overrides, overrides), *overrides)), checkpoint)


def _read_job(path: Path, overrides: Sequence[str], level: int, stages: Sequence[str]) -> Job:
    try:
        tree = read_tree(path)
    except InputError:
        _refuse_caffemodel(path)
        raise
    if caffe_message_name(tree):
        from netconf.interop.caffe.job import caffe_job  # native jobs need not load the translators

        return caffe_job(tree, path, overrides, level, stages)
    if level or stages:
        raise InputError(f"{tree.origin}: a level or stage needs a Caffe net or solver, found a netconf job")
    return build_job(tree, path, overrides)


def _refuse_caffemodel(path: Path) -> None:
    from netconf.interop.caffe.weights import Caffemodel, is_caffemodel

    try:
        has_weights = is_caffemodel(path) and Caffemodel(path).names
    except InputError:  # it only starts like one
        return
    if has_weights:
        raise _only_weights(path, "a caffemodel", "its net") from None


def _only_weights(path: Path, found: str, wanted: str) -> InputError:
    text = f"expected a job, found {found}, which has only weights; name {wanted}, and pass this as weights"
    return InputError(f"{printable(str(path))}: {text}")


def open_workspace(job: Job, folder: PathLike | None) -> Workspace:
    return Workspace(job, None if folder is None else as_path(folder, "workspace"))


def with_newest_run(opened: Opened, workspace: Workspace) -> Opened:
    """Adds the job's newest checkpoint, if there is one. Like any input, it may also lie beside the job file."""
    job = opened.job
    beside = Workspace(job, job.path.parent / workspace.folder)
    if opened.checkpoint or not (found := workspace.newest(job.path) or beside.newest(job.path)):
        return opened
    run, checkpoint = found
    return replace(with_checkpoint(opened, checkpoint), run=run)


def with_checkpoint(opened: Opened, checkpoint: Weights) -> Opened:
    """The overrides that the checkpoint was trained with still hold, unless they are given anew."""
    job = opened.job
    if (progress := checkpoint.progress) and not opened.checkpoint:
        # Once a run has reached the end that `--steps` gave it, going on means going to the job's own end.
        end = f"train_steps={progress.step}"
        goes_on = job.conf.train_steps > progress.step if job.conf.has("train_steps") else job.conf.has("epochs")
        spent = [end] if end in progress.overrides and goes_on else []
        if kept := _still_holding(progress.overrides, [*spent, *job.overrides]):
            logging.getLogger(__name__).info("Keeping the run's settings: %s", printable(", ".join(kept)))
            job = _read_job(job.path, [*kept, *job.overrides], opened.level, opened.stages)
    return replace(opened, job=job, checkpoint=checkpoint, run=None)


def _still_holding(earlier: Sequence[str], later: Sequence[str]) -> list[str]:
    replaced = set(map(override_path, later))
    return [each for each in earlier if override_path(each) not in replaced]
