"""Tells a source's back end from its content."""

from pathlib import Path

from netconf.config.errors import InputError
from netconf.data.idx import DTYPE_BY_MAGIC, GZIP_MAGIC
from netconf.data.kvfile import SHARD_NAME
from netconf.data.leveldb import INDEX_NAME
from netconf.data.lmdb import DATABASE_NAME
from netconf.data.stored import quoted, reading

_BACKEND_BY_MAGIC = {
    **dict.fromkeys([GZIP_MAGIC, *DTYPE_BY_MAGIC], "idx"),
    b"PK\x03\x04": "npz",
    b"PK\x05\x06": "npz",
    b"\x89HDF": "hdf5",
}
_BACKEND_BY_MEMBER = {SHARD_NAME: "kvfile", DATABASE_NAME: "lmdb", INDEX_NAME: "leveldb"}


def detect_backend(path: Path) -> str | None:
    """None if the content is like that of no back end."""
    with reading(quoted(path)):
        if path.is_dir():
            return next((backend for name, backend in _BACKEND_BY_MEMBER.items() if (path / name).exists()), None)
        with path.open("rb") as file:
            start = file.read(512)
    if not start:
        raise InputError(f"{quoted(path)} is empty: expected at least one record")
    if start.startswith(b"\x93NUMPY"):
        raise InputError(f"{quoted(path)} is a lone npy array; save it with numpy.savez(file, data=..., label=...)")
    if start[2:8] == bytes(6):  # the 64-bit length of a short key
        return "kvfile"
    for magic, backend in _BACKEND_BY_MAGIC.items():
        if start.startswith(magic):
            return backend
    return None if b"\0" in start else "textfile"
