"""The files that a list names or a folder holds."""

import io
import re
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from netconf.config.errors import InputError
from netconf.config.paths import exists, suggest_file
from netconf.data.stored import quoted, reading

# Some cannot be decoded. They count all the same, so that they are reported and not passed over.
IMAGE_ENDING = r"\.(?i:jpe?g|jpe|jfif|png|bmp|gif|tiff?|webp|p[bgpn]m|jp2|hei[cf]|avif)"
has_image_ending = re.compile(rf"{IMAGE_ENDING}\Z").search
_NAMES_SHOWN = 5


class Listing(NamedTuple):
    """Image files, and what is said of each."""

    path: Path  # of the list or the folder
    files: Sequence[str]
    labels: Sequence[str] | None = None  # as written: a class's name, or numbers apart by spaces
    label_files: Sequence[str] | None = None
    lines: Sequence[int] | None = None  # of a list
    notes: Sequence[str] = ()  # on what was passed over

    def describe(self, name: str, number: int) -> str:
        return repr(name) + (f" (line {self.lines[number]} of {quoted(self.path)})" if self.lines else "")

    def content(self, name: str, number: int, suggests: bool = True) -> tuple[bytes, str]:
        """The bytes of a file that this entry names, and its description."""
        path = find_listed(name, self.path, self.lines[number], suggests) if self.lines else name
        with reading(described := self.describe(name, number)), io.FileIO(path) as file:
            return file.readall(), described


def find_listed(name: str, listing: Path, line: int, suggests: bool = True) -> Path:
    """In the working directory, or else beside the list. Suggesting another file costs a search of its folder."""
    spellings = dict.fromkeys([name, name.replace("\\", "/")])  # a list from Windows may have backslashes
    candidates = [folder / each for each in spellings for folder in (Path(), listing.parent)]
    if found := next(filter(exists, candidates), None):
        return found
    where = "" if candidates[0].is_absolute() else f" in {quoted(Path.cwd())} or beside the list"
    hint = suggest_file(candidates) if suggests and "\0" not in name else ""
    raise InputError(f"line {line} of {quoted(listing)}: cannot find {name[:300]!r}{where}{hint}")


def some_of(names: Sequence[str]) -> str:
    more = f" and {len(names) - _NAMES_SHOWN:,} more" if len(names) > _NAMES_SHOWN else ""
    return ", ".join(repr(name[:200]) for name in names[:_NAMES_SHOWN]) + more
