"""An array that is still in its file, and what the file readers have in common."""

import math
import zipfile
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path
from typing import NamedTuple

import numpy as np

from netconf.config.errors import InputError

_PIECE_BYTES = 1 << 20
_SMALL_BYTES = 1 << 28


class StoredArray(NamedTuple):
    """What a header says of an array, and the function that reads its values."""

    name: str
    shape: tuple[int, ...]
    dtype: np.dtype
    read: Callable[[], np.ndarray]
    take: Callable[[np.ndarray], np.ndarray] | None = None  # reads only the rows with these numbers

    @property
    def is_streamed(self) -> bool:
        return self.take is not None and not is_small(byte_count(self.shape, self.dtype))

    def rows(self) -> Callable[[np.ndarray], np.ndarray]:
        """What gives the rows with some numbers: from the file if the array is large, and otherwise from memory."""
        return self.take if self.take and self.is_streamed else self.read().reshape(self.shape).__getitem__


class Contents(NamedTuple):
    """The arrays of a source. The first axis of each counts the records."""

    records: StoredArray
    labels: StoredArray | None


def quoted(path: Path) -> str:
    return repr(str(path))


def shape_text(shape: Sequence[int]) -> str:
    return " x ".join(map(str, shape)) or "1"


@contextmanager
def reading(name: str) -> Iterator[None]:
    """Words the failures of the file system and the decompressors."""
    try:
        yield
    except EOFError as error:
        raise InputError(f"{name} is cut off: expected more compressed data, found the end of the file") from error
    except (OSError, zlib.error, zipfile.BadZipFile) as error:
        if reason := getattr(error, "strerror", None):
            raise InputError(f"cannot read {name}: {reason}") from error
        raise InputError(f"{name} is damaged or cut off: {error}") from error


def read_lines(path: Path) -> dict[int, str]:
    """The lines of a text that are not blank, by number."""
    try:
        with reading(quoted(path)):
            text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        found = error.object[error.start : error.end]
        raise InputError(f"{quoted(path)} is not UTF-8 text: found {found!r} at byte {error.start}") from error
    return {number: line for number, line in enumerate(text.split("\n"), start=1) if line.strip()}


def is_small(size: int) -> bool:
    """Whether a source of so many bytes is better loaded whole than read for each batch."""
    return size <= _SMALL_BYTES


def byte_count(shape: Sequence[int], dtype: np.dtype) -> int:
    return math.prod(shape) * dtype.itemsize


def size_error(name: str, shape: Sequence[int], dtype: np.dtype, fault: str, found: str) -> InputError:
    return InputError(
        f"{name} {fault}: expected {byte_count(shape, dtype):,} bytes after its header "
        f"({shape_text(shape)} values of {dtype.name}), found {found}"
    )


def check_size(name: str, shape: Sequence[int], dtype: np.dtype, found: int) -> None:
    expected = byte_count(shape, dtype)
    if found != expected:
        raise size_error(name, shape, dtype, "is cut off" if found < expected else "has trailing bytes", f"{found:,}")


def pieces(stream: BufferedIOBase) -> Iterator[bytes]:
    return iter(lambda: stream.read(_PIECE_BYTES), b"")


def read_values(stream: BufferedIOBase, name: str, shape: Sequence[int], dtype: np.dtype) -> np.ndarray:
    """The rest of a stream, which must hold exactly this array."""
    buffer = np.empty(byte_count(shape, dtype), np.uint8)
    filled = 0
    # In pieces, because a decompressor makes a copy of all that it is asked for.
    while length := stream.readinto(buffer[filled : filled + _PIECE_BYTES].data):
        filled += length
    check_size(name, shape, dtype, filled)
    if stream.read(1):  # reaching the end also makes gzip and zip verify their checksums
        raise size_error(name, shape, dtype, "has trailing bytes", "more")
    return buffer.view(dtype).reshape(shape)
