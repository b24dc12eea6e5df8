"""Reads NumPy's npz and npy files. Nothing is ever unpickled."""

import tokenize
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from numpy.lib import format as npy

from netconf.config.errors import InputError
from netconf.data.rows import Location, OpenStream, array_in_stream
from netconf.data.stored import Contents, StoredArray, check_size, quoted, reading

_MEMBER_HEADER_BYTES = 30


def open_npz(path: Path, has_label: bool, array: str = "data", label_array: str = "label") -> Contents:
    members = _members(path)
    # Another array beside the records may be the labels under a wrong name.
    wanted = [array, label_array] if has_label and len(members) > 1 else [array]
    if missing := [key for key in wanted if key not in members]:
        found = ", ".join(map(repr, members)) or "none"
        advice = "label_array, or write has_label: false if there are none" if array in members else "array"
        raise InputError(
            f"{quoted(path)} has no array {missing[0]!r}: expected {array!r} and {label_array!r}, found {found}; "
            f"name the right one with {advice}"
        )
    labels = _open_member(path, members[label_array]) if wanted[1:] else None
    return Contents(_open_member(path, members[array]), labels)


def array_names(path: Path) -> list[str]:
    return list(_members(path))


def _members(path: Path) -> dict[str, zipfile.ZipInfo]:
    with _archive(path) as archive:
        members, names = archive.infolist(), archive.namelist()
    if names and not any(name.endswith(".npy") for name in names):
        is_sheet = "mimetype" in names or any(name.startswith("xl/") for name in names)
        found = "a spreadsheet; save the sheet as CSV" if is_sheet else "a zip archive of other files; unpack it"
        raise InputError(f"{quoted(path)}: expected NumPy's arrays, found {found}")
    return {member.filename.removesuffix(".npy"): member for member in members}


def is_npy(path: Path) -> bool:
    with reading(quoted(path)), path.open("rb") as file:
        return file.read(len(npy.MAGIC_PREFIX)) == npy.MAGIC_PREFIX


def open_npy(path: Path) -> StoredArray:
    with reading(quoted(path)):
        return _open_array(quoted(path), lambda: path.open("rb"), path.stat().st_size, (path, 0))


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
    return _open_array(name, open_stream, member.file_size, _location_of(path, member))


def _location_of(path: Path, member: zipfile.ZipInfo) -> Location | None:
    """Where a member that is not compressed starts: after a header that ends with the lengths of two more fields."""
    if member.compress_type != zipfile.ZIP_STORED or member.header_offset < 0:
        return None
    with reading(quoted(path)), path.open("rb") as file:
        file.seek(member.header_offset)
        header = file.read(_MEMBER_HEADER_BYTES)
    lengths = int.from_bytes(header[-4:-2], "little") + int.from_bytes(header[-2:], "little")
    return path, member.header_offset + len(header) + lengths


def _open_array(name: str, open_stream: OpenStream, size: int, location: Location | None) -> StoredArray:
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

    @contextmanager
    def values() -> Iterator[Any]:
        with reading(name), open_stream() as stream:
            stream.read(start)  # seeking would turn zip's checksum off
            yield stream

    if fortran_order:
        transposed = array_in_stream(name, shape[::-1], dtype, values, None)
        return StoredArray(name, shape, dtype, lambda: transposed.read().T)
    return array_in_stream(name, shape, dtype, values, location and (location[0], location[1] + start))
