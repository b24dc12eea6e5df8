"""Reads Caffe's HDF5 snapshots. Unlike a protobuf, such a file can claim any size and point into other files."""

import math
import zlib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from netconf.config.extras import import_extra
from netconf.config.paths import first_bytes
from netconf.config.tree import quote

_SIGNATURE = b"\x89HDF\r\n\x1a\n"

# The arrays of one file may take this much memory: a fixed amount, and a multiple of the file's size.
_FREE_BYTES, _MOST_GROWTH = 32 * 2**20, 20
_BYTES_PER_CHUNK = 4096  # the library's own bookkeeping
_LONGEST_NAME = 1000
_FILTERS = (2, 1, 3)  # shuffle, gzip and checksum, in their order; for others the library would search for plug-ins


def is_hdf5(path: Path) -> bool:
    return first_bytes(path, len(_SIGNATURE)) == _SIGNATURE


def import_h5py() -> Any:
    return import_extra("h5py", "hdf5", "a snapshot in HDF5")


def hdf5_kind(path: Path) -> str:
    """One of weights, state, other and damaged."""
    h5py = import_h5py()
    try:
        with h5py.File(path, "r") as file:
            if "data" in file and isinstance(_member(file, "data"), h5py.Group):
                return "weights"
            return "state" if "history" in file else "other"
    except (OSError, ValueError, RuntimeError, KeyError):
        return "damaged"


def read_arrays(path: Path, group: str | None = None) -> dict[str, np.ndarray]:
    """All of the file or of one group, by their paths in that. A ValueError says why one cannot be trusted."""
    arrays, room = {}, _FREE_BYTES + _MOST_GROWTH * path.stat().st_size
    with import_h5py().File(path, "r") as file:
        for name, dataset in _datasets(_member(file, group) if group else file):
            _check_storage(dataset, quote(name))
            if (room := room - _memory_needed(dataset)) < 0:
                text = f"its arrays take over {_MOST_GROWTH} times its size"
                raise ValueError(f"{text}; if it is compressed, unpack it with `h5repack -l CONTI -f NONE`")
            if dataset.compression:
                _check_chunks(dataset, quote(name))
            arrays[name] = np.asarray(dataset[()])
    return arrays


def _member(group: Any, name: str) -> Any:
    if not isinstance(group.get(name, getlink=True), import_h5py().HardLink):
        raise ValueError(f"{quote(name)} is missing, or a link to another place or another file")
    return group[name]


def _datasets(root: Any) -> Iterator[tuple[str, Any]]:
    h5py, groups, seen = import_h5py(), [("", root)], set()
    for prefix, group in groups:  # which grows
        if group in seen or len(prefix) > _LONGEST_NAME:
            raise ValueError(f"the group {quote(prefix)} occurs twice, or its name is too long")
        seen.add(group)
        for key in group:
            if isinstance(item := _member(group, key), h5py.Group):
                groups.append((f"{prefix}{key}/", item))
            elif isinstance(item, h5py.Dataset):
                yield f"{prefix}{key}", item


def _check_storage(dataset: Any, name: str) -> None:
    if dataset.external or dataset.is_virtual:  # first, since even asking for its shape may open that file
        raise ValueError(f"{name} keeps its values in another file")
    if dataset.shape is None or dataset.dtype.kind not in "fiuS":
        raise ValueError(f"{name} holds neither numbers nor text of a fixed length")
    if dataset.size and dataset.id.get_space_status() != import_h5py().h5d.SPACE_STATUS_ALLOCATED:
        raise ValueError(f"{name} has shape {dataset.shape}, but only {dataset.id.get_storage_size():,} bytes")
    settings = dataset.id.get_create_plist()
    filters = [settings.get_filter(i)[0] for i in range(settings.get_nfilters())]
    if filters != [each for each in _FILTERS if each in filters]:
        raise ValueError(f"{name} is compressed, but not with plain gzip")


def _memory_needed(dataset: Any) -> int:
    """Once it is float32. Chunks are unpacked whole, even where they reach past the array's end."""
    value_bytes = max(dataset.dtype.itemsize, 4)
    if not dataset.chunks:
        return dataset.size * value_bytes
    count = math.prod(-(-size // chunk) for size, chunk in zip(dataset.shape, dataset.chunks))
    return count * (math.prod(dataset.chunks) * value_bytes + _BYTES_PER_CHUNK)


def _check_chunks(dataset: Any, name: str) -> None:
    """The library would unpack a chunk to any length."""
    length = math.prod(dataset.chunks) * dataset.dtype.itemsize

    def check(chunk: Any) -> None:
        if chunk.size > dataset.file.id.get_filesize():
            raise ValueError(f"a chunk of {name} is longer than the file")
        _, packed = dataset.id.read_direct_chunk(chunk.chunk_offset)
        try:
            if len(zlib.decompressobj().decompress(packed, length + 1)) != length:
                raise ValueError(f"a chunk of {name} does not unpack to its {length:,} bytes")
        except zlib.error:
            raise ValueError(f"a chunk of {name} does not unpack") from None

    dataset.id.chunk_iter(check)
