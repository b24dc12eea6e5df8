"""Finding the packages that a tool needs. It uses only the standard library, since any of them may be missing."""

import importlib.metadata
import os
import re
import shlex
import sys
import tomllib
from pathlib import Path

_ROOT = Path(__file__).resolve().parents[2]
_CARRIED = _ROOT / ".gpu-packages"


def use_carried_packages() -> None:
    """For a machine without a network. They come before the installed ones, here and in each child process."""
    if _CARRIED.is_dir():
        sys.path.insert(0, str(_CARRIED))
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [str(_CARRIED), os.environ.get("PYTHONPATH")]))


def exit_if_any_is_missing(on_gpu: bool) -> None:
    project = tomllib.loads((_ROOT / "pyproject.toml").read_text())["project"]
    needed = project["dependencies"] + ([*project["optional-dependencies"]["gpu"], "torch"] if on_gpu else [])
    everywhere = [each for each in needed if ";" not in each]  # the check can do without the others
    if missing := [each for each in everywhere if not _is_present(each)]:
        print(
            f"error: missing packages: {', '.join(map(_name, missing))}. Run:\n"
            f"  {shlex.join([sys.executable, '-m', 'pip', 'install', *missing])}\n"
            f"Without a network, install them elsewhere with --target {_CARRIED.name} --no-deps, "
            f"and bring that folder to {_ROOT}.",
            file=sys.stderr,
        )
        sys.exit(2)


def _name(requirement: str) -> str:
    return re.split(r"[^\w.-]", requirement)[0]


def _is_present(requirement: str) -> bool:
    return any(importlib.metadata.distributions(name=_name(requirement)))
