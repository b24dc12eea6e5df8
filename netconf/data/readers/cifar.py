"""Reads the binary files of CIFAR-10 and CIFAR-100: each record is one or two labels, then 3 x 32 x 32 bytes."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError
from netconf.data.rows import array_in_stream
from netconf.data.stored import Contents, StoredArray, quoted, read_lines, reading

_SHAPE, _PIXELS = (3, 32, 32), 3072
_CLASS_COUNTS = {1: [10], 2: [20, 100]}  # by the number of labels; CIFAR-100's last is its fine class
_TRAINING_FILES, _TEST_FILES = ("data_batch_*.bin", "train.bin"), ("test_batch.bin", "test.bin")
_NAME_FILES = ("batches.meta.txt", "fine_label_names.txt")
_RECORDS_AT_ONCE = 1024


def is_cifar(path: Path) -> bool:
    files = _matching(path, _TRAINING_FILES + _TEST_FILES) if path.is_dir() else [path]
    return bool(files) and _label_count(files[0]) is not None


def open_cifar(path: Path, training: bool, has_label: bool) -> tuple[Contents, list[str] | None]:
    """One file, or a folder's files for training or for testing; and the class names, if they lie beside them."""
    patterns = _TRAINING_FILES if training else _TEST_FILES
    if not (files := _matching(path, patterns) if path.is_dir() else [path]):
        raise InputError(f"{quoted(path)}: expected {' or '.join(patterns)}, found neither")
    parts = [_open_file(file) for file in files]
    starts = np.cumsum([0, *(part.shape[0] for part in parts)])
    count, byte = int(starts[-1]), np.dtype(np.uint8)

    def take(indices: np.ndarray) -> np.ndarray:
        """Each record's last label, then its pixels."""
        rows, owners = np.empty((len(indices), 1 + _PIXELS), byte), np.searchsorted(starts, indices, "right") - 1
        for owner in np.unique(owners):
            take_rows = parts[owner].take
            assert take_rows
            rows[owners == owner] = take_rows(indices[owners == owner] - starts[owner])[:, -1 - _PIXELS :]
        return rows

    def columns(which: slice) -> np.ndarray:
        values = np.empty((count, len(range(1 + _PIXELS)[which])), byte)
        for start in range(0, count, _RECORDS_AT_ONCE):
            end = min(start + _RECORDS_AT_ONCE, count)
            values[start:end] = take(np.arange(start, end))[:, which]
        return values

    name = quoted(path)
    records = StoredArray(name, (count, *_SHAPE), byte, lambda: columns(slice(1, None)), lambda i: take(i)[:, 1:])
    labels = StoredArray(name, (count,), byte, lambda: columns(slice(1)))
    names = [[line.strip() for line in read_lines(file).values()] for file in _matching(files[0].parent, _NAME_FILES)]
    return Contents(records, labels if has_label else None), names[0] if len(names) == 1 else None


def _matching(folder: Path, patterns: Sequence[str]) -> list[Path]:
    return sorted(file for pattern in patterns for file in folder.glob(pattern))


def _label_count(file: Path) -> int | None:
    """None unless the size and the first labels fit one of the two formats."""
    with reading(quoted(file)), file.open("rb") as stream:
        size, start = file.stat().st_size, np.frombuffer(stream.read(16 * _PIXELS), np.uint8)
    for labels, class_counts in _CLASS_COUNTS.items():
        length = labels + _PIXELS
        if size and not size % length and all(start[i::length].max() < most for i, most in enumerate(class_counts)):
            return labels
    return None


def _open_file(file: Path) -> StoredArray:
    name, size = quoted(file), file.stat().st_size
    if (labels := _label_count(file)) is None:
        expected = "records of 3,073 bytes (3,074 in CIFAR-100) that start with their class"
        raise InputError(
            f"{name} is cut off or is not in CIFAR's binary format: expected {expected}, found {size:,} bytes"
        )
    shape = size // (labels + _PIXELS), labels + _PIXELS
    return array_in_stream(name, shape, np.dtype(np.uint8), lambda: file.open("rb"), (file, 0))
