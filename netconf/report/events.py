"""Writes TensorBoard's event files."""

import struct
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

import google_crc32c
from tensorboard.compat.proto import event_pb2, summary_pb2

from netconf.config.errors import RunError
from netconf.report.notes import format_text

_PREFIX = "events.out.tfevents."


class EventFile:
    """A new event file in `folder`. It supersedes what earlier files there hold for `first_step` and later."""

    def __init__(self, folder: Path, first_step: int) -> None:
        self._folder = folder
        with self._writing():
            folder.mkdir(parents=True, exist_ok=True)
            self._file = _create_next_file(folder)
        self._write(file_version="brain.Event:2")
        # A fresh run needs this too: one of TensorBoard's loaders ignores the first start that it sees.
        self._write(step=first_step, session_log=event_pb2.SessionLog(status=event_pb2.SessionLog.START))

    def add_scalars(self, step: int, values: Mapping[str, float]) -> None:
        self.add(step, (summary_pb2.Summary.Value(tag=tag, simple_value=float(each)) for tag, each in values.items()))

    def add(self, step: int, summaries: Iterable[object]) -> None:
        summary = summary_pb2.Summary(value=summaries)
        for value in summary.value:
            value.tag = format_text(value.tag)  # `tensorboard --inspect` prints it
        self._write(step=step, summary=summary)

    def add_graph(self, step: int, graph_def: bytes) -> None:
        self._write(step=step, graph_def=graph_def)

    def close(self) -> None:
        with self._writing():
            self._file.close()

    def _write(self, **fields: object) -> None:
        event = event_pb2.Event(wall_time=time.time(), **fields).SerializeToString()
        with self._writing():
            self._file.write(_with_checksum(struct.pack("<Q", len(event))) + _with_checksum(event))
            self._file.flush()

    @contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise RunError(f"cannot write TensorBoard events in {str(self._folder)!r}: {error.strerror}") from error


def _create_next_file(folder: Path) -> BinaryIO:
    """TensorBoard reads files in the order of their names. Numbers keep that order even if the clock is set back."""
    suffixes = (path.name.removeprefix(_PREFIX) for path in folder.glob(f"{_PREFIX}*"))
    number = max((int(suffix) for suffix in suffixes if suffix.isdecimal()), default=0)
    while True:
        number += 1
        with suppress(FileExistsError):
            return (folder / f"{_PREFIX}{number:06d}").open("xb")


def _with_checksum(data: bytes) -> bytes:
    crc = google_crc32c.value(data)
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)
