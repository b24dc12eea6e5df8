"""Writing a file so that nobody sees half of it, even if the process is killed or the power is cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from netconf.config.errors import RunError
from netconf.config.tree import printable


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Gives the path to write to, which then takes the place of `path`."""
    draft = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
    with suppress(OSError):  # not every file system can
        _flush(path.parent)  # so that a power cut cannot undo this, yet keep the deletion of an older file


@contextmanager
def whole_file(path: Path) -> Iterator[BinaryIO]:
    """The draft, opened. A failure to write it is a `RunError`."""
    try:
        with drafted(path) as draft, draft.open("w+b") as file:
            yield file
    except OSError as error:
        raise RunError(f"cannot write {printable(str(path))}: {error.strerror or error}") from None


def remove_drafts(folder: Path) -> None:
    """Those that a killed process left, safetensors' own included. No other process may be writing there."""
    for draft in (*folder.glob(".*.partial"), *folder.glob(".tmp??????")):
        draft.unlink()


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)
