"""The files that commands write. None replaces another unasked, and none an input that the command line names."""

import os
from collections.abc import Iterable
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.paths import PathLike, as_path, exists, first_bytes
from netconf.config.tree import printable, quote
from netconf.data.whole_file import whole_file


def output_path(name: PathLike, *endings: str) -> Path:
    path = as_path(name, "the output")
    if endings and path.suffix.lower() not in endings:
        raise InputError(f"{printable(str(path))}: expected a name that ends in {' or '.join(endings)}")
    return path


def check_free(target: Path, force: bool, inputs: Iterable[PathLike]) -> None:
    """Raises before the work what would otherwise stop the writing after it."""
    name = printable(str(target))
    if exists(target):
        if not target.is_file():
            found = "a folder" if target.is_dir() else "a device"
            raise InputError(f"{name}: expected a name for a file, found {found}")
        present = (path for each in inputs if exists(path := as_path(each, "an input")))
        if any(map(target.samefile, present)):
            raise InputError(f"{name} is the job itself, or another input; choose another name with -o")
    if os.path.lexists(target) and not force:
        raise InputError(f"{name} already exists; choose another name with -o, or replace it with --force")
    check_writable(target, target.parent)


def check_writable(target: Path, folder: Path) -> None:
    start = f"cannot write {printable(str(target))}"
    if not (exists(folder) and folder.is_dir()):
        raise InputError(f"{start}: there is no folder {quote(str(folder))}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise InputError(f"{start}: the folder {quote(str(folder))} is read-only")


def write_whole(target: Path, content: bytes) -> None:
    with whole_file(target) as file:
        file.write(content)


def write_job(target: Path, content: bytes, force: bool, inputs: Iterable[PathLike] = ()) -> None:
    """A file that already holds the same is no obstacle, so that `netconf init` may be repeated."""
    if first_bytes(target, len(content) + 1) != content:
        check_free(target, force, inputs)
        write_whole(target, content)
