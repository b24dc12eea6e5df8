"""How a run's files appear: whole or not at all, even if the process is killed or the power is cut."""

import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path


@contextmanager
def drafted(path: Path) -> Iterator[Path]:
    """Gives the path to write to, which then takes the place of `path`."""
    draft = path.with_name(f".{path.name}.partial")
    try:
        yield draft
        _flush(draft)
        draft.replace(path)
    finally:
        with suppress(OSError):
            draft.unlink()
    with suppress(OSError):  # not every file system can
        _flush(path.parent)  # so that a power cut cannot undo this, yet keep the deletion of an older file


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
