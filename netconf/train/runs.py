"""The numbered folders of a workspace, one for each run."""

import fcntl
import json
import logging
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from netconf.config.errors import InputError
from netconf.config.job import Job
from netconf.config.paths import expand_home
from netconf.config.tree import printable
from netconf.data.whole_file import drafted
from netconf.train.checkpoint import Checkpoint, DamagedCheckpoint
from netconf.train.progress_layout import check_run_record, check_status

JOB_COPY, _RECORD = "job.prototxt", "run.json"
_JOB_PATHS = "job", "relative_job"
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Run:
    folder: Path

    def record(self) -> dict:
        """What can be made out of it: nothing, or the job's paths, or those and the `status`."""
        record = {}
        with suppress(OSError, ValueError, RecursionError):
            check_run_record(found := json.loads((self.folder / _RECORD).read_bytes()))
            record = {key: found[key] for key in _JOB_PATHS if key in found}
            check_status(status := found.get("status"))
            record["status"] = status
        return record

    def is_of(self, job_path: Path) -> bool:
        """By either path, so that the workspace may move with or without the job file."""
        record = self.record() or self._record_in_checkpoint()
        paths = [os.path.realpath(self.folder / record[key]) for key in _JOB_PATHS if key in record]
        return os.path.realpath(job_path) in paths

    def _record_in_checkpoint(self) -> dict:
        for step in self.checkpoint_steps():
            with suppress(InputError):
                if progress := Checkpoint(self.checkpoint_path(step)).progress:
                    return {"job": progress.job_path}
        return {}

    def describe(self, job: Job) -> None:
        path = job.path.resolve()
        record = {"job": str(path), "relative_job": os.path.relpath(path, self.folder.resolve())}
        self._write(JOB_COPY, job.text)
        self._write(_RECORD, json.dumps(record, indent=2))

    def note_status(self, status: dict) -> None:
        with suppress(OSError):  # on a full disk, the failure worth reporting is the checkpoint's
            self._write(_RECORD, json.dumps(self.record() | {"status": status}, indent=2))

    def _write(self, name: str, text: str) -> None:
        with drafted(self.folder / name) as draft:
            draft.write_text(text, encoding="utf-8")

    def link_best(self, checkpoint: Path | None) -> None:
        with suppress(OSError):  # some file systems have no links
            (link := self.folder / "best.safetensors").unlink(missing_ok=True)
            if checkpoint:
                link.symlink_to(checkpoint.name)

    def checkpoint_path(self, step: int) -> Path:
        return self.folder / f"step-{step}.safetensors"

    def checkpoint_steps(self) -> list[int]:
        matches = (re.fullmatch(r"step-(0|[1-9][0-9]*)\.safetensors", path.name) for path in self.folder.glob("step-*"))
        return sorted(int(match[1]) for match in matches if match)

    def newest_checkpoint(self) -> Checkpoint | None:
        """The newest that opens. If there are some and none does, that is an error."""
        steps = self.checkpoint_steps()
        for step in reversed(steps):
            try:
                return Checkpoint(self.checkpoint_path(step))
            except DamagedCheckpoint as error:
                if step == steps[0]:
                    raise
                _log.info("%s; taking the one before.", error)
        return None

    def is_held(self) -> bool:
        try:
            with self.held(fcntl.LOCK_SH):
                return False
        except InputError:
            return True

    @contextmanager
    def held(self, kind: int = fcntl.LOCK_EX) -> Iterator[None]:
        """Keeps a second process from writing to this run."""
        handle = os.open(self.folder, os.O_RDONLY)
        try:
            try:
                fcntl.flock(handle, kind | fcntl.LOCK_NB)
            except BlockingIOError:
                raise InputError(f"{printable(str(self.folder))}: another process is still training this run") from None
            except OSError:
                pass  # some network file systems have no locks
            yield
        finally:
            os.close(handle)


class Workspace:
    def __init__(self, job: Job, chosen: str | Path | None = None) -> None:
        name = re.sub(r"[^\w.-]+", "_", job.conf.name or job.path.stem).strip(".")[:100] or "job"
        self.folder = expand_home(chosen or job.conf.cluster.workspace or Path("runs", name))

    def runs(self) -> list[Run]:
        """Oldest first."""
        try:
            folders = [path for path in self.folder.iterdir() if path.name.isdecimal() and os.access(path, os.R_OK)]
        except FileNotFoundError:
            return []
        except (OSError, ValueError) as error:
            raise self.unusable(error) from None
        return [Run(folder) for folder in sorted(folders, key=lambda folder: int(folder.name)) if folder.is_dir()]

    def unusable(self, error: Exception) -> InputError:
        reason = getattr(error, "strerror", error)
        return InputError(
            f"cannot use the workspace {printable(str(self.folder))}: {reason}; choose one with --workspace"
        )

    def new_run(self, job: Job) -> Run:
        run = None
        try:
            (run := self._next_run()).describe(job)
        except (OSError, ValueError) as error:
            if run:
                shutil.rmtree(run.folder, ignore_errors=True)
            raise self.unusable(error) from None
        return run

    def _next_run(self) -> Run:
        number = max((int(run.folder.name) for run in self.runs()), default=0)
        self.folder.mkdir(parents=True, exist_ok=True)
        while True:
            number += 1
            with suppress(FileExistsError):  # another process took the number
                (folder := self.folder / f"{number:03d}").mkdir()
                return Run(folder)

    def newest(self, job_path: Path) -> tuple[Run, Checkpoint] | None:
        """The newest run of this job file that has a checkpoint."""
        for run in reversed(self.runs()):
            if run.is_of(job_path) and (checkpoint := run.newest_checkpoint()):
                return run, checkpoint
        return None

    def nothing_found(self, job_path: Path) -> str:
        listing = [
            f"\n  {run.folder.name}: {printable(str(run.record().get('job', 'an unknown job')))}, "
            f"{len(run.checkpoint_steps()) or 'no'} checkpoint(s)"
            for run in self.runs()
        ]
        start = f"no run of {printable(str(job_path))} in {printable(str(self.folder))} has a checkpoint"
        return f"{start}; the runs there are:{''.join(listing)}" if listing else f"{start}; there are no runs there"
