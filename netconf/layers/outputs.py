"""Layers that write their source out. They do so only when the net runs on its own data, not on arrays from Python."""

import contextlib
import dataclasses
import functools
import io
import itertools
import math
import re
import stat
import struct
import weakref
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import BinaryIO

import numpy as np

from netconf.config.errors import InputError, RunError
from netconf.config.paths import expand_home
from netconf.config.schema import message_class
from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.data.readers.hdf5 import append_rows, holds_only, keep_rows
from netconf.data.text import read_vocabulary
from netconf.layers.layer import Context, Layer
from netconf.layers.registry import serves

_START_BYTES = 64


@dataclasses.dataclass
class _Written:
    """What all of a job's nets have put in one file."""

    rows: int = 0
    is_cut_back: bool = False  # whether the file is known to end after them


_files: weakref.WeakKeyDictionary[Section, dict[str, _Written]] = weakref.WeakKeyDictionary()


class Output(Layer):
    def setup(self) -> None:
        self.expect_rank(1, math.inf, "(N, ...)")
        self.add_output(self.x)

    def consume(self, rows: np.ndarray, labels: np.ndarray | None) -> None:
        """Takes one batch: a row of values for each sample, and of labels if the source carries any."""
        raise NotImplementedError


@serves("kCharRNNOutput")
class TextOutput(Output):
    conf_field = "char_rnn_conf"

    def __init__(self, spec: Section, context: Context) -> None:
        super().__init__(spec, context)
        self.batches: list[bytes] = []  # a character for each sample

    @functools.cached_property
    def _vocabulary(self) -> bytes:
        return read_vocabulary(self.conf)

    def consume(self, rows: np.ndarray, labels: np.ndarray | None) -> None:
        ids = rows[:, 0]
        if not (valid := (ids >= 0) & (ids < len(self._vocabulary))).all():
            raise self.conf.error(
                f"expected ids below the vocabulary's {len(self._vocabulary)}, found {ids[~valid][0]:g}"
            )
        self.batches.append(bytes(self._vocabulary[int(i)] for i in ids))

    def take_text(self) -> bytes:
        """What each row of the batch has spelt since the last call, a blank line between two."""
        batches, self.batches = self.batches, []
        return b"\n\n".join(map(bytes, zip(*batches)))


class FileOutput(Output):
    """A job's first batch replaces an earlier output, and later ones are added."""

    conf_field = "store_conf"
    backends: tuple[str, ...]
    _first_bytes: bytes  # a pattern for the start of such a file

    @property
    def _written(self) -> _Written:
        return _files.setdefault(self.context.job, {}).setdefault(str(Path(self.conf.path)), _Written())

    def row_ends(self, file: BinaryIO) -> Iterator[int]:
        """The offset after each whole row."""
        raise NotImplementedError

    def cut_back(self, count: int) -> int:
        """Leaves at most `count` rows in the file, and returns how many."""
        kept = end = 0
        with self._path.open("r+b") as file:
            for offset in itertools.islice(self.row_ends(file), count):
                kept, end = kept + 1, offset
            file.truncate(end)
        return kept

    def encode(self, rows: np.ndarray, labels: np.ndarray | None) -> bytes:
        raise NotImplementedError

    def write(self, rows: np.ndarray, labels: np.ndarray | None) -> None:
        with self._path.open("ab") as file:
            file.write(self.encode(rows, labels))

    def setup(self) -> None:
        super().setup()
        self.required("path")
        self._path = expand_home(self.conf.path)
        if self.conf.has("backend") and self.conf.backend not in self.backends:
            raise self.conf.error(f"expected {self.backends[0]!r}, found {self.conf.backend!r}", "backend")
        for field in self.conf.written():
            if field not in ("path", "backend"):
                raise self.conf.error(f"does not apply to {self.type}", field)
        self._check_replaceable()

    def _check_replaceable(self) -> None:
        try:
            if not stat.S_ISREG(self._path.stat().st_mode):  # reading a pipe or a terminal would wait for ever
                raise self.conf.error(f"cannot write {quote(self.conf.path)}: it is not a plain file", "path")
            with self._path.open("rb") as file:
                start = file.read(_START_BYTES)
        except FileNotFoundError:
            return
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", error)
            raise self.conf.error(f"cannot write {quote(self.conf.path)}: {reason}", "path") from None
        if any(self._path.samefile(path) for path in _files_read(self.context.job)):
            raise self.conf.error(f"expected a file to write, found {self.conf.path!r}, which the job reads", "path")
        if start and not re.match(self._first_bytes, start):
            raise self.conf.error(
                f"expected a new file or an earlier output, found other content in {self.conf.path!r}", "path"
            )

    def consume(self, rows: np.ndarray, labels: np.ndarray | None) -> None:
        written = self._written
        try:
            self._path.parent.mkdir(parents=True, exist_ok=True)
            if not written.is_cut_back:
                written.rows, written.is_cut_back = self.cut_back(written.rows) if self._path.exists() else 0, True
            self.write(rows, labels)
        except OSError as error:
            raise RunError(f"layer {self.name!r} cannot write {self.conf.path!r}: {error.strerror or error}") from None
        written.rows += len(rows)


def rows_written(job: Section) -> dict[str, int]:
    """For each file that the job's output layers have begun."""
    return {path: written.rows for path, written in _files.get(job, {}).items()}


def continue_outputs(job: Section, rows: Mapping[str, int]) -> None:
    """A resumed run goes on after the `rows_written` up to its checkpoint."""
    _files[job] = {path: _Written(count) for path, count in rows.items()}


def _files_read(job: Section) -> Iterator[Path]:
    readers = [spec for spec in job.neuralnet.layer if "Output" not in spec.type]
    confs = [getattr(spec, name) for spec in readers for name in spec.written() if name.endswith("_conf")]
    places = [(conf, field, 0) for conf in confs for field in conf.written() if field.endswith(("path", "file"))]
    places += [(job, "checkpoint_path", i) for i in range(len(job.checkpoint_path))]
    for conf, field, i in places:
        with contextlib.suppress(InputError):
            yield conf.find_file(field, i)


@serves("kCSVOutput")
class CSVOutput(FileOutput):
    backends, _first_bytes = ("textfile", "csv"), rb"[-+\d.,einfa]+(\n|$)"

    def encode(self, rows: np.ndarray, labels: np.ndarray | None) -> bytes:
        table = rows if labels is None else np.hstack([labels, rows])
        formats = ["%.9g"] * (table.shape[1] - rows.shape[1]) + ["%.6f"] * rows.shape[1]
        np.savetxt(text := io.BytesIO(), table, formats, ",")
        return text.getvalue()

    def row_ends(self, file: BinaryIO) -> Iterator[int]:
        return itertools.accumulate(len(line) for line in file if line.endswith(b"\n"))


@serves("kRecordOutput")
class RecordOutput(FileOutput):
    backends, _first_bytes = ("kvfile",), b"\x01\x00{7}0"

    def encode(self, rows: np.ndarray, labels: np.ndarray | None) -> bytes:
        if labels is not None and (labels.shape[1] > 1 or (labels % 1).any()):
            raise self.spec.error("a record holds one whole label, and those of the source are not; use kCSVOutput")
        parts = []
        for i, row in enumerate(rows):
            record = message_class("RecordProto")(
                data=row.tolist(), label=None if labels is None else int(labels[i, 0])
            )
            parts += [str(self._written.rows + i).encode(), record.SerializeToString()]
        return b"".join(struct.pack("<Q", len(part)) + part for part in parts)

    def row_ends(self, file: BinaryIO) -> Iterator[int]:
        size, end = self._path.stat().st_size, 0
        while True:
            for _ in ("key", "value"):
                file.seek(min(end, size))
                end += 8 + int.from_bytes(file.read(8), "little")
            if end > size:
                return
            yield end


@serves("kHDF5Output")
class HDF5Output(FileOutput):
    """Writes its first source to the array "data" of `store_conf.path`, and its second or any labels to "label"."""

    backends, _first_bytes = ("hdf5",), b"\x89HDF"
    source_count = (1, 2)

    def default_output_names(self) -> list[str]:
        return []

    def setup(self) -> None:
        data, *others = self.sources
        if others and others[0].shape[:1] != data.shape[:1]:
            raise self.source_error(f"as many samples as {data.name!r} has", 1)
        self.sources[0] = dataclasses.replace(data, labels=others[0] if others else data.labels)
        super().setup()
        self.outputs.clear()

    def cut_back(self, count: int) -> int:
        if not holds_only(self._path, ["data", "label"]):
            raise self.conf.error(f"{self.conf.path!r} exists, and is no earlier output; remove it first", "path")
        return keep_rows(self._path, count)

    def write(self, rows: np.ndarray, labels: np.ndarray | None) -> None:
        data = self.sources[0]
        arrays = {"data": rows.reshape(-1, *data.shape[1:])}
        if data.labels and labels is not None:
            arrays["label"] = labels.reshape(-1, *data.labels.shape[1:])
        append_rows(self._path, arrays)
