"""Finds the files that a list names."""

from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.paths import exists, suggest_file
from netconf.data.stored import quoted


def find_listed(name: str, listing: Path, line: int) -> Path:
    """In the working directory, or else beside the list."""
    candidates = [Path(name), listing.parent / name]
    if found := next(filter(exists, candidates), None):
        return found
    where = "" if candidates[0].is_absolute() else f" in {quoted(Path.cwd())} or beside the list"
    hint = "" if "\0" in name else suggest_file(candidates)
    raise InputError(f"line {line} of {quoted(listing)}: cannot find {name[:300]!r}{where}{hint}")
