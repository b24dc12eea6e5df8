"""Checkpoints: safetensors files with the parameters by name, and all else that an exact resumption needs."""

import json
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, fields, replace
from pathlib import Path

import numpy as np
import safetensors
import safetensors.numpy

from netconf.config.errors import InputError, RunError
from netconf.config.paths import first_bytes
from netconf.config.tree import printable, quote
from netconf.data.whole_file import drafted
from netconf.train.progress_layout import check_progress

FORMAT_VERSION = 1
# How the names of arrays start, unless they are parameters.
OTHER_ARRAYS = UPDATER, CARRIED, STATISTICS = "updater/", "carried/", "data/"
_KEY = "netconf"
_Sums = dict[str, tuple[float, int]]  # for each metric, its total and the number of samples
_SIGNS_OF_DAMAGE = safetensors.SafetensorError, OSError, ValueError, TypeError, KeyError, AttributeError, RecursionError


@dataclass(frozen=True)
class Progress:
    """All of a checkpoint apart from its arrays. Random state is the job's seed and `step`.

    The names are those in the file, so they cannot change. A reader skips those it does not know.
    """

    step: int
    job: str  # as run, with the shape of each data layer's records written out
    job_path: str
    overrides: list[str]  # what makes `job` from the file at `job_path`
    data: dict[str, dict]  # for each data layer: position, fingerprint, class names and any vocabulary
    unreported: _Sums  # the training metrics since the last report
    reported: dict[str, float]
    window: list[_Sums] = field(default_factory=list)  # those of each of the last `disp_window` steps
    epoch_steps: int = 0  # if the job counts epochs
    best: dict | None = None  # the best evaluation so far
    outputs: dict[str, int] = field(default_factory=dict)  # the rows in each output layer's file
    checksums: dict[str, int] = field(default_factory=dict)  # each array's CRC-32, added as the file is written


class DamagedCheckpoint(InputError):
    pass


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
            if record := json.loads((self._file.metadata() or {}).get(_KEY, "null")):
                self.progress = self._progress_in(record)
        self.names = set(self._file.keys())
        self._verify()

    def _progress_in(self, record: dict) -> Progress:
        if (version := record["version"]) > FORMAT_VERSION:
            found = f"expected format {FORMAT_VERSION}, found {version}"
            raise InputError(f"{self.name}: a newer netconf wrote it: {found}; upgrade netconf")
        progress = Progress(**{each.name: record[each.name] for each in fields(Progress) if each.name in record})
        check_progress(vars(progress))
        return progress

    def array(self, name: str) -> np.ndarray:
        with self._reading():
            array = self._file.get_tensor(name)
        if self.progress and array.dtype.kind != "f":
            raise self.damaged(f"{name!r} holds {array.dtype}")
        return array

    def _verify(self) -> None:
        """Finds what an interrupted copy or a bad disk leaves: a file of the right length, with other values."""
        for name, checksum in (self.progress.checksums if self.progress else {}).items():
            if zlib.crc32(self.array(name).data) != checksum:
                raise self.damaged(f"the values of {quote(name)} are not those that were written")

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except _SIGNS_OF_DAMAGE as error:
            raise self.damaged(error) from None


def write_checkpoint(path: Path, arrays: Mapping[str, np.ndarray], progress: Progress) -> None:
    arrays = {name: np.asarray(array, order="C") for name, array in arrays.items()}
    progress = replace(progress, checksums={name: zlib.crc32(array.data) for name, array in arrays.items()})
    metadata = {_KEY: json.dumps({"version": FORMAT_VERSION, **vars(progress)})}
    try:
        with drafted(path) as draft:
            draft.touch()
            mode = draft.stat().st_mode  # safetensors would make the file private
            safetensors.numpy.save_file(arrays, draft, metadata)
            draft.chmod(mode)
    except (OSError, safetensors.SafetensorError) as error:
        raise RunError(f"cannot write the checkpoint {printable(str(path))}: {error}") from None
