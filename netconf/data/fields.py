"""Which fields of a `store_conf` go with which format, and which of them is to blame for a fault."""

from collections.abc import Iterator
from contextlib import contextmanager

from netconf.config.errors import InputError, Problems
from netconf.config.section import Section

DATABASE_BACKENDS = ("lmdb", "leveldb")
BACKENDS = ("images", "csv", "npz", "npy", "hdf5", "idx", "cifar", *DATABASE_BACKENDS, "kvfile", "textfile")
_BACKENDS_OF_FIELD = {
    "label_path": ["idx", "npy", "images"],
    "separator": ["textfile", "csv"],
    "parallel_array": ["hdf5"],
    "channel_order": ["images", *DATABASE_BACKENDS],
    **{field: ["images"] for field in ("path_prefix", "skip_unreadable")},
    **{field: ["hdf5", "npz"] for field in ("array", "label_array")},
    **{field: ["csv"] for field in ("label_column", "table")},
}


def unused_fields(backend: str | None) -> list[str]:
    return [field for field, users in _BACKENDS_OF_FIELD.items() if backend not in users]


def refuse(store: Section, fields: list[str], reason: str) -> None:
    problems = Problems()
    for field in filter(store.has, fields):
        problems.add(store.error(f"{field} has no effect together with {reason}; remove one of them", field))
    problems.raise_any()


@contextmanager
def blame(store: Section, field: str) -> Iterator[None]:
    """Gives a reader's error the place of the field that led to it."""
    try:
        yield
    except InputError as error:
        raise InputError(*(str(store.error(problem, field)) for problem in error.problems)) from error
