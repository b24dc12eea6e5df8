"""Reads NumPy's npz and npy files. Nothing is ever unpickled."""

import tokenize
import zipfile
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib import format as npy

from netconf.config.errors import InputError
from netconf.data.stored import Contents, StoredArray, check_size, quoted, read_values, reading


def open_npz(path: Path, has_label: bool) -> Contents:
    with _archive(path) as archive:
        members = {member.filename.removesuffix(".npy"): member for member in archive.infolist()}
    # Another array beside `data` may be the labels under a wrong name.
    wanted = ["data", "label"] if has_label and len(members) > 1 else ["data"]
    if missing := [key for key in wanted if key not in members]:
        found = ", ".join(map(repr, members)) or "none"
        advice = "; write has_label: false if there are no labels" if missing == ["label"] else ""
        raise InputError(
            f"{quoted(path)} has no array {missing[0]!r}: expected 'data' and 'label', found {found}{advice}"
        )
    labels = _open_member(path, members["label"]) if "label" in wanted else None
    return Contents(_open_member(path, members["data"]), labels)


def is_npy(path: Path) -> bool:
    with reading(quoted(path)), path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def open_npy(path: Path) -> StoredArray:
    with reading(quoted(path)):
        return _open_array(quoted(path), lambda: path.open("rb"), path.stat().st_size)


@contextmanager
def _archive(path: Path) -> Iterator[zipfile.ZipFile]:
    try:
        with reading(quoted(path)), zipfile.ZipFile(path) as archive:
            yield archive
    except (RuntimeError, ValueError) as error:  # encrypted, compressed in an unknown way, or with garbled names
        raise InputError(f"cannot read {quoted(path)} as an npz file: {error}") from error


def _open_member(path: Path, member: zipfile.ZipInfo) -> StoredArray:
    @contextmanager
    def open_stream() -> Iterator[Any]:
        with _archive(path) as archive, archive.open(member.filename) as stream:
            yield stream

    name = f"array {member.filename.removesuffix('.npy')!r} of {quoted(path)}"
    return _open_array(name, open_stream, member.file_size)


def _open_array(name: str, open_stream: Callable[[], AbstractContextManager[Any]], size: int) -> StoredArray:
    with open_stream() as stream:
        try:
            read_header = npy.read_array_header_1_0 if npy.read_magic(stream) == (1, 0) else npy.read_array_header_2_0
            shape, fortran_order, dtype = read_header(stream)
        except (ValueError, TypeError, SyntaxError, tokenize.TokenError) as error:
            raise InputError(f"{name} is not in NumPy's npy format: {error}") from error
        start = stream.tell()
    if dtype.kind not in "buif":
        found = "Python objects, which are never unpickled" if dtype.hasobject else f"values of type {str(dtype)!r}"
        raise InputError(f"{name} is not numeric: expected integers or floats, found {found}")
    check_size(name, shape, dtype, size - start)

    def read() -> np.ndarray:
        with reading(name), open_stream() as stream:
            stream.read(start)  # seeking would turn zip's checksum off
            if fortran_order:
                return read_values(stream, name, shape[::-1], dtype).T
            return read_values(stream, name, shape, dtype)

    return StoredArray(name, shape, dtype, read)
