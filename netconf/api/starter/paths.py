"""How a new job names its files, so that a project can be moved or shared."""

import os
from pathlib import Path

from netconf.api.data.survey import Fields
from netconf.api.weights.hub import is_hub_address
from netconf.config.paths import exists


def portable_store(store: Fields, job: Path) -> Fields:
    if "path" not in store:
        return store
    moved = {"path": portable(store["path"], job)}
    if moved["path"] != store["path"] and (prefix := store.get("path_prefix")):
        moved["path_prefix"] = f"{_way(Path(prefix), Path(store['path']).parent)}/"  # images are sought beside a list
    return store | moved


def portable(path: str, job: Path) -> str:
    """Relative to the job, if the absolute `path` lies below its folder or the one above that."""
    if is_hub_address(path):
        return path
    way = _way(Path(path), job.parent)
    if way.parts.count("..") > 1 or way.name in ("", ".."):  # any working directory has a "." and a ".."
        return path
    # The working directory is searched first, and may have another file of that name.
    is_shadowed = exists(way) and not way.samefile(path)
    return path if is_shadowed or way.parts[0].startswith("~") else str(way)


def _way(target: Path, start: Path) -> Path:
    """A link in the project keeps its name, unless the way through it leads elsewhere."""
    start = start.resolve()
    way = Path(os.path.relpath(target, start))
    return way if (start / way).resolve() == target.resolve() else Path(os.path.relpath(target.resolve(), start))
