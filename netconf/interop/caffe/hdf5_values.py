"""Reading an array from Caffe's HDF5 files. Unlike a protobuf, one of these can claim any size at no cost."""

from typing import Any

import numpy as np

from netconf.config.tree import quote

_BEST_COMPRESSION = 1032  # gzip's


def stored_values(item: Any, kinds: str = "fiu") -> np.ndarray:
    """A ValueError means that `item` is no array of these kinds of NumPy's, with its values in its own file."""
    import h5py

    name = quote(str(item.name))
    if not isinstance(item, h5py.Dataset) or item.shape is None or item.dtype.kind not in kinds:
        raise ValueError(f"{name} is not an array of the right type")
    if item.external or item.is_virtual:
        raise ValueError(f"{name} keeps its values in another file")
    stored = min(item.id.get_storage_size(), item.file.id.get_filesize())
    if item.nbytes > stored * (_BEST_COMPRESSION if item.compression else 1):
        raise ValueError(f"{name} has shape {item.shape}, but only {stored:,} bytes")
    return np.asarray(item[()])
