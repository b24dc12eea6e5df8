"""Reads a list of images: on each line a path, a space and a whole label."""

import re
import zlib
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError
from netconf.data.images import Decoding
from netconf.data.listing import find_listed
from netconf.data.stored import quoted, read_lines, reading
from netconf.data.streamed import Crop, Record, StreamedSource, on_threads

_LABELLED = re.compile(r"(.*\S)[ \t]+([-+]?[0-9]{1,10})(?:\.0*)?")


class ImageList(StreamedSource):
    backend = "images"

    def __init__(self, path: Path, prefix: str, has_label: bool, decoding: Decoding, crop: Crop | None) -> None:
        self.name, self._path, self._prefix, self._decoding = quoted(path), path, prefix, decoding
        lines = read_lines(path)
        if not lines:
            raise InputError(f"{self.name} is empty: expected at least one image")
        self.count, self._line_numbers = len(lines), list(lines)
        self._files, labels = zip(*(self._split(number, line.strip(), has_label) for number, line in lines.items()))
        self._labels = np.array(labels, np.float32)
        super().__init__(has_label, crop)

    def _split(self, number: int, line: str, has_label: bool) -> tuple[str, int]:
        if match := _LABELLED.fullmatch(line):
            return match[1], int(match[2])
        if has_label:
            expected = "a path, a space and a whole label"
            raise InputError(f"line {number} of {self.name}: expected {expected}, found {line[:200]!r}")
        return line, 0

    def describe(self, number: int) -> str:
        return f"{self._prefix + self._files[number]!r} (line {self._line_numbers[number]} of {self.name})"

    def records(self, numbers: Sequence[int]) -> list[Record]:
        return on_threads(self._record, numbers)

    def _record(self, number: int) -> Record:
        path = find_listed(self._prefix + self._files[number], self._path, self._line_numbers[number])
        with reading(name := self.describe(number)):
            content = path.read_bytes()
        return Record(self._decoding.pixels(content, name), self._labels[number])

    @property
    def labels(self) -> np.ndarray | None:
        return None if self.label_shape is None else self._labels

    @cached_property
    def fingerprint(self) -> str:
        return f"{self.count}-{zlib.crc32(' '.join(self._files).encode()):08x}-{zlib.crc32(self._labels.data):08x}"
