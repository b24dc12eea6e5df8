"""A SINGA job names another job's checkpoint by where SINGA would have put it. netconf keeps its own in runs."""

import logging
import re
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.job import Job
from netconf.config.paths import expand_home
from netconf.config.tree import printable, quote
from netconf.train.runs import Run, Workspace

_RUNS_SHOWN = _STEPS_SHOWN = 8


def find_checkpoint(job: Job, index: int) -> Path:
    """The file that a `checkpoint_path` names. `<workspace>/checkpoint/step<N>-worker<k>` may stand for a run's."""
    try:
        return job.conf.find_file("checkpoint_path", index)
    except InputError:
        written = job.conf.checkpoint_path[index]
        path = expand_home(written)
        if path.parent.name != "checkpoint" or not (named := re.fullmatch(r"step(\d{1,10})-worker\d+", path.name)):
            raise
    step, workspace = int(named[1]), path.parent.parent
    folders = {folder.resolve(): folder for folder in (workspace, job.path.parent / workspace)}
    runs = [run for folder in folders.values() for run in reversed(Workspace(job, folder).runs())]
    for run in runs:
        if step in run.checkpoint_steps():
            found = run.checkpoint_path(step)
            logging.getLogger(__name__).info("Taking %s for %s", printable(str(found)), printable(written))
            return found
    text = f"cannot find {quote(written)}, nor step {step} in a run in {quote(str(workspace))}; {_listed(runs)}"
    raise job.conf.error(text, "checkpoint_path", index)


def _listed(runs: list[Run]) -> str:
    if not runs:
        return "there are no runs there, so first train the job that has this workspace"
    lines = []
    for run in runs[:_RUNS_SHOWN]:
        steps = run.checkpoint_steps()
        shown = "..., " * (len(steps) > _STEPS_SHOWN) + ", ".join(map(str, steps[-_STEPS_SHOWN:]))
        lines.append(f"\n  {printable(str(run.folder))}: {shown or 'none'}")
    return f"the newest runs there have these steps:{''.join(lines)}"
