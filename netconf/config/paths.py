"""Finds the files that a user names."""

import difflib
import os.path
from collections.abc import Iterable
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import TypeAlias

from netconf.config.errors import MOST_COMPARISONS, InputError
from netconf.config.tree import quote

PathLike: TypeAlias = str | os.PathLike[str]

exists = os.path.exists  # Unlike Path.exists, it does not raise for an overlong name or an unreadable folder.


def bundled_file(name: str) -> Path | None:
    """The file that `netconf://folder/file` names, among those that are installed with netconf."""
    scheme, _, rest = name.partition("://")
    return Path(__file__).parent.parent / "data" / rest if scheme == "netconf" and rest else None


def expand_home(path: str | Path) -> Path:
    try:
        return Path(path).expanduser()
    except (RuntimeError, ValueError):  # There is no such user.
        return Path(path)


def suggest_file(missing: Iterable[Path]) -> str:
    """The end of a message about a file that is in none of these places: the nearest path that exists, if any."""
    for path in missing:
        first_missing = next((part for part in (path, *path.parents) if exists(part.parent)), path)
        with suppress(OSError):
            siblings = islice(first_missing.parent.iterdir(), MOST_COMPARISONS)
            names = [sibling.name for sibling in siblings if sibling != first_missing]
            if nearest := difflib.get_close_matches(first_missing.name, names, n=1):
                found = first_missing.with_name(nearest[0])
                whole = found / path.relative_to(first_missing)
                return f"; did you mean {quote(str(whole if exists(whole) else found))}?"
    return ""


def as_path(path: object, what: str) -> Path:
    if not isinstance(path, str | os.PathLike):
        raise InputError(f"{what}: expected a path, found {type(path).__name__}")
    return expand_home(Path(path))


def first_bytes(path: Path, count: int) -> bytes:
    """What tells a file's format. Empty if it cannot be read."""
    try:
        if not path.is_file():  # a look into a pipe would use up its start
            return b""
        with path.open("rb") as file:
            return file.read(count)
    except (OSError, ValueError):
        return b""
