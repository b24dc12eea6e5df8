"""Reads the files that hold a mean or a divisor for each element of a record."""

from pathlib import Path

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.fields import DATABASE_BACKENDS, blame
from netconf.data.memory import MemorySource
from netconf.data.readers.kvfile import open_kvfile
from netconf.data.readers.mean_image import read_mean_image
from netconf.data.readers.npz import is_npy, open_npy
from netconf.data.readers.textfile import open_textfile
from netconf.data.stored import Contents, StoredArray, quoted


def read_statistic(store: Section, field: str, backend: str, shape: tuple[int, ...] = ()) -> np.ndarray:
    """The `mean_file` or `std_file` of a source, as float32. Without `shape`, it has the file's own."""
    path = store.find_file(field)
    with blame(store, field):
        values = read_one_record(path, backend, shape, store.separator)
        if field == "std_file" and not values.all():
            element = np.flatnonzero(values == 0)[0]
            raise InputError(f"{quoted(path)} is a divisor: expected no zeros, found one at element {element}")
    return values


def read_one_record(path: Path, backend: str, shape: tuple[int, ...] = (), separator: str = ",") -> np.ndarray:
    """From an npy file, or from the kind of file that goes with this back end."""
    if path.is_file() and is_npy(path):
        array = open_npy(path)
        contents = Contents(StoredArray(array.name, (1, *array.shape), array.dtype, array.read), None)
    elif backend in (*DATABASE_BACKENDS, "images", "cifar"):
        return read_mean_image(path, shape)
    elif backend == "kvfile":
        contents = open_kvfile(path, has_label=False, flat=True)
    elif backend == "textfile":
        contents = open_textfile(path, separator, has_label=False)
    else:
        raise InputError(f"{quoted(path)} is not in NumPy's npy format; `netconf data mean` writes such a file")
    return MemorySource(backend, contents, shape).read(np.array([0]))[0].astype(np.float32)
