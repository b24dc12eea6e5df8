"""Checkpoints: safetensors files with the parameters by name, and all else that an exact resumption needs."""

import dataclasses
import json
import os
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from netconf.config.errors import InputError, RunError
from netconf.config.tree import printable
from netconf.train.progress_layout import check_progress

FORMAT_VERSION = 1
# How the names of arrays start, unless they are parameters.
OTHER_ARRAYS = UPDATER, CARRIED, STATISTICS = "updater/", "carried/", "data/"
_KEY = "netconf"
_SIGNS_OF_DAMAGE = safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError


@dataclass(frozen=True)
class Progress:
    """All of a checkpoint apart from its arrays. Random state is the job's seed and `step`."""

    step: int
    job: str  # as run, with the shape of each data layer's records written out
    job_path: str
    overrides: list[str]  # what makes `job` from the file at `job_path`
    data: dict[str, dict]  # for each data layer: position, fingerprint, class names and any vocabulary
    unreported: dict[str, list]  # the training metrics since the last report, as (total, samples)
    reported: dict[str, float]
    epoch_steps: int = 0  # if the job counts epochs
    best: dict | None = None  # the best evaluation so far


class DamagedCheckpoint(InputError):
    pass


def first_bytes(path: Path, count: int) -> bytes:
    """What tells a file's format. Empty if it cannot be read."""
    try:
        if not path.is_file():  # a look into a pipe would use up its start
            return b""
        with path.open("rb") as file:
            return file.read(count)
    except (OSError, ValueError):
        return b""


def is_safetensors(path: Path) -> bool:
    return first_bytes(path, 9)[5:] == b"\0\0\0{"  # the high bytes of the header's length, then its JSON


class Weights(ABC):
    """An open file of arrays by name. Only netconf's own checkpoints have `progress`."""

    names: set[str]
    progress: Progress | None = None

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, printable(str(path))

    @abstractmethod
    def array(self, name: str) -> np.ndarray: ...

    def damaged(self, reason: object) -> DamagedCheckpoint:
        return DamagedCheckpoint(f"{self.name}: expected a whole checkpoint, found a damaged or cut-off one ({reason})")


class Checkpoint(Weights):
    """A checkpoint, or any other safetensors file."""

    def __init__(self, path: Path) -> None:
        super().__init__(path)
        with self._reading():
            self._file = safetensors.safe_open(path, "np")
            fields = json.loads((self._file.metadata() or {}).get(_KEY, "null"))
            if fields and (version := fields.pop("version")) > FORMAT_VERSION:
                raise InputError(
                    f"{self.name}: a newer netconf wrote it: expected format {FORMAT_VERSION}, found {version}"
                )
            self.progress = Progress(**fields) if fields else None
            if self.progress:
                check_progress(vars(self.progress))
        self.names = set(self._file.keys())

    def array(self, name: str) -> np.ndarray:
        with self._reading():
            array = self._file.get_tensor(name)
        if self.progress and array.dtype.kind != "f":
            raise self.damaged(f"{name!r} holds {array.dtype}")
        return array

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _SIGNS_OF_DAMAGE as error:
            raise self.damaged(error) from None


def _flush(path: Path) -> None:
    handle = os.open(path, os.O_RDONLY)
    try:
        os.fsync(handle)
    finally:
        os.close(handle)


def write_checkpoint(path: Path, arrays: Mapping[str, np.ndarray], progress: Progress) -> None:
    """The file appears whole or not at all."""
    draft = path.with_name(f".{path.name}.partial")
    metadata = {_KEY: json.dumps({"version": FORMAT_VERSION, **dataclasses.asdict(progress)})}
    try:
        draft.touch()
        mode = draft.stat().st_mode  # safetensors would make the file private
        safetensors.numpy.save_file({name: np.ascontiguousarray(a) for name, a in arrays.items()}, draft, metadata)
        draft.chmod(mode)
        _flush(draft)
        draft.replace(path)
        with suppress(OSError):  # not every file system can
            _flush(path.parent)  # so that a power cut cannot undo this, yet keep the deletion of an older one
    except (OSError, safetensors.SafetensorError) as error:
        with suppress(OSError):
            draft.unlink()
        raise RunError(f"cannot write the checkpoint {printable(str(path))}: {error}") from None
