"""What `netconf runs` does."""

import functools
import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from netconf.config.errors import InputError
from netconf.config.job import read_tree
from netconf.config.paths import PathLike, as_path
from netconf.config.tree import Block, printable
from netconf.train.runs import JOB_COPY, Run

_DEEPEST = 3  # the project's folder, then runs/, a workspace and a run
_PHASES = {"kTrain": "train", "kVal": "validation", "kTest": "test"}


def list_runs(folder: PathLike | None = None) -> dict[str, Any]:
    top = as_path(folder or "runs", "the folder of runs")
    if folder and not os.path.isdir(top):  # noqa: PTH112 - Path.is_dir raises for a name that is too long
        raise InputError(f"{printable(str(top))}: expected a folder of runs, found no folder")
    runs = list(_runs_under(top, _DEEPEST))
    entries, settings = [_entry(run) for run in runs], [_settings_of(run) for run in runs]
    groups = [(run.folder.parent, str(entry["job"])) for run, entry in zip(runs, entries)]

    @functools.cache
    def disputed(workspace: Path, job: str) -> list[str]:
        """Among the runs of one workspace or one job file, or among all if there is only one such."""
        peers = [each for each, group in zip(settings, groups) if group[0] == workspace or group[1] == job]
        return _disputed(peers) if len(peers) > 1 else among_all

    among_all = _disputed(settings)
    for entry, own, group in zip(entries, settings, groups):
        entry["differences"] = {path: own.get(path) for path in disputed(*group)} if own else {}
    return {"folder": str(top), "runs": entries}


def _runs_under(folder: Path, depth: int) -> Iterator[Run]:
    if "job" in Run(folder).record():
        yield Run(folder)
    elif depth:
        _, names, _ = next(os.walk(folder), ("", [], []))
        for name in sorted(names, key=lambda name: name.zfill(20) if name.isdecimal() else name):
            yield from _runs_under(folder / name, depth - 1)


def _entry(run: Run) -> dict[str, Any]:
    """Paths are made anew, since the run may have moved."""
    record = run.record()
    status = record["status"] if isinstance(record.get("status"), dict) else {}
    state, steps = status.get("state", "unknown"), run.checkpoint_steps()
    if best := status.get("best"):
        best["checkpoint"] = str(run.checkpoint_path(best["step"])) if best["step"] in steps else None
    return {
        "step": max(steps, default=None),
        **status,
        "run": str(run.folder),
        "job": record["job"],
        "state": "killed" if state == "running" and not run.is_held() else state,
        "checkpoint": str(run.checkpoint_path(steps[-1])) if steps else None,
    }


def _settings_of(run: Run) -> dict[str, str]:
    """By the paths that `--set` takes. The job is not checked, so it needs neither its data nor its own layers."""
    try:
        return dict(_flattened(read_tree(run.folder / JOB_COPY), ""))
    except InputError:
        return {}


def _flattened(block: Block, prefix: str) -> Iterator[tuple[str, str]]:
    for field in sorted(dict.fromkeys(entry.name for entry in block.entries), key="neuralnet".__eq__):  # the net last
        if texts := block.texts(field):
            yield prefix + field, texts[0] if len(texts) == 1 else f"[{', '.join(texts)}]"
        children = block.blocks(field)
        if prefix + field == "neuralnet.layer":
            paths = _layer_paths(children)
        else:
            is_list = len(children) > 1 or field in ("param", "extra_test")
            paths = [prefix + field + f"[{i}]" * is_list for i in range(len(children))]
        for path, child in zip(paths, children):
            yield from (pair for pair in _flattened(child, f"{path}.") if pair != (f"{path}.name", path.split("@")[0]))


def _layer_paths(layers: Sequence[Block]) -> list[str]:
    names = ["".join(layer.texts("name")) for layer in layers]
    uses = Counter(names)
    return [name if uses[name] == 1 else f"{name}@{_phase_of(layer)}" for name, layer in zip(names, layers)]


def _phase_of(layer: Block) -> str:
    phases = layer.texts("include") or [phase for phase in _PHASES if phase not in layer.texts("exclude")]
    return _PHASES.get(phases[0], phases[0]) if phases else "none"


def _disputed(peers: Sequence[dict[str, str]]) -> list[str]:
    """The settings on which the jobs disagree, or which only some write."""
    known = [peer for peer in peers if peer]
    counts = Counter(pair for peer in known for pair in peer.items())
    return list(dict.fromkeys(path for (path, _), count in counts.items() if count < len(known)))
