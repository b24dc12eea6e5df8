"""Tells a source's back end from its content, and checks it against what the job writes."""

import re
from contextlib import suppress
from pathlib import Path

from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.data.fields import BACKENDS, blame
from netconf.data.images.lists import names_an_image
from netconf.data.listing import IMAGE_ENDING
from netconf.data.readers.cifar import is_cifar
from netconf.data.readers.idx import DTYPE_BY_MAGIC, GZIP_MAGIC, open_idx
from netconf.data.readers.kvfile import SHARD_NAME
from netconf.data.readers.leveldb import INDEX_NAME
from netconf.data.readers.lmdb import DATABASE_NAME
from netconf.data.stored import quoted, reading
from netconf.data.tables.source import is_table

_BACKEND_BY_MAGIC = {
    **dict.fromkeys([GZIP_MAGIC, *DTYPE_BY_MAGIC], "idx"),
    b"PK\x03\x04": "npz",
    b"PK\x05\x06": "npz",
    b"\x93NUMPY": "npy",
    b"\x89HDF": "hdf5",
}
_BACKEND_BY_MEMBER = {SHARD_NAME: "kvfile", DATABASE_NAME: "lmdb", INDEX_NAME: "leveldb"}
_LABEL_THEN_IMAGE = re.compile(rf'[^,;\t]*[,;\t][^,;\t]*{IMAGE_ENDING}"?').fullmatch
_NAMES_HDF5 = re.compile(r"(?i)\S+\.(h5|hdf5?)(\s|$)").match
TEXT_BACKENDS = ("images", "hdf5", "csv", "textfile")  # those that read a text file


def locate(store: Section, default_backend: str | None) -> tuple[str, Path]:
    """The back end, written or detected, and the file or folder that it reads."""
    backend = store.backend if store.has("backend") else default_backend
    if backend is not None and backend not in BACKENDS:
        raise store.error(f"unknown backend {backend!r}{suggest(backend, BACKENDS)}", "backend")
    path = store.find_file("path")
    with blame(store, "path"):
        detected = detect_backend(path)
        if detected in TEXT_BACKENDS and path.is_file():  # one kind of text may well look like another
            backend = backend or _implied_by_fields(store)
            if backend in TEXT_BACKENDS:
                return backend, path
        if not (backend := backend or detected):
            raise InputError(f"{quoted(path)} is in no known format: expected one of {', '.join(BACKENDS)}")
        is_guess = detected is None or "cifar" in (detected, backend) or (path.is_dir() and detected == "images")
        if backend != detected and not is_guess:
            raise InputError(f"expected backend {backend!r} in {quoted(path)}, found what looks like {detected!r}")
    return backend, path


def _implied_by_fields(store: Section) -> str | None:
    if store.has("label_column") or store.has("table"):
        return "csv"
    return "images" if store.has("path_prefix") else None


def detect_backend(path: Path) -> str | None:
    """None if the content is like that of no back end."""
    with reading(quoted(path)):
        if path.is_dir():
            known = (backend for name, backend in _BACKEND_BY_MEMBER.items() if (path / name).exists())
            return next(known, None) or ("cifar" if is_cifar(path) else "images")
        with path.open("rb") as file:
            start = file.read(4096)
    if not start:
        raise InputError(f"{quoted(path)} is empty: expected at least one record")
    if is_cifar(path) and not _is_text(start) and not _is_idx(path):  # its first pixels may look like anything
        return "cifar"
    if start[2:8] == bytes(6):  # the 64-bit length of a short key
        return "kvfile"
    for magic, backend in _BACKEND_BY_MAGIC.items():
        if start.startswith(magic):
            return backend
    return _of_text(path, start) if _is_text(start) else None


def _is_text(start: bytes) -> bool:
    """UTF-16 counts, so that its reader can say what is wrong with it."""
    return start.startswith((b"\xff\xfe", b"\xfe\xff")) or not re.search(rb"[\0-\x08]", start)


def _is_idx(path: Path) -> bool:
    with suppress(InputError):
        return bool(open_idx(path))
    return False


def _of_text(path: Path, start: bytes) -> str:
    lines = [line.strip() for line in start.decode("utf-8-sig", "replace").splitlines() if line.strip()][:10]
    if any(map(names_an_image, lines)) or any(map(_LABEL_THEN_IMAGE, lines)):
        return "images"
    if lines and _NAMES_HDF5(lines[0]):
        return "hdf5"
    return "csv" if is_table(path) else "textfile"
