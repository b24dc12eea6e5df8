"""Reads idx, the format of MNIST, gzipped or not."""

import gzip
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedIOBase
from pathlib import Path

import numpy as np

from netconf.config.errors import InputError
from netconf.data.rows import array_in_stream
from netconf.data.stored import StoredArray, byte_count, check_size, quoted, reading, size_error

GZIP_MAGIC = b"\x1f\x8b"
DTYPE_BY_MAGIC = {
    b"\0\0\x08": "u1",
    b"\0\0\x09": "i1",
    b"\0\0\x0b": ">i2",
    b"\0\0\x0c": ">i4",
    b"\0\0\x0d": ">f4",
    b"\0\0\x0e": ">f8",
}
_BEST_GZIP_RATIO = 1032


def open_idx(path: Path) -> StoredArray:
    name = quoted(path)
    with reading(name), _open(path) as stream:
        shape, dtype = _read_header(stream, name)
        start, file_size = stream.tell(), path.stat().st_size
        if not (packed := isinstance(stream, gzip.GzipFile)):
            check_size(name, shape, dtype, file_size - start)
        elif byte_count(shape, dtype) > file_size * _BEST_GZIP_RATIO:
            raise size_error(name, shape, dtype, "is cut off", f"only {file_size:,} compressed bytes")

    @contextmanager
    def values() -> Iterator[BufferedIOBase]:
        with reading(name), _open(path) as stream:
            stream.seek(start)
            yield stream

    return array_in_stream(name, shape, dtype, values, None if packed else (path, start))


def _open(path: Path) -> BufferedIOBase:
    with path.open("rb") as file:
        gzipped = file.read(2) == GZIP_MAGIC
    return gzip.open(path) if gzipped else path.open("rb")


def _read_header(stream: BufferedIOBase, name: str) -> tuple[tuple[int, ...], np.dtype]:
    magic = stream.read(4)
    if len(magic) < 4 or magic[:3] not in DTYPE_BY_MAGIC:
        raise InputError(f"{name} is not an idx file: expected two zero bytes, a type and a rank, found {magic!r}")
    rank = magic[3]
    sizes = stream.read(4 * rank)
    if len(sizes) < 4 * rank:
        raise InputError(f"{name} is cut off: expected a header of {4 + 4 * rank} bytes, found {4 + len(sizes)}")
    return struct.unpack(f">{rank}I", sizes), np.dtype(DTYPE_BY_MAGIC[magic[:3]])
