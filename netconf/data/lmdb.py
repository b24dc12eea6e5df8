"""Reads Caffe's LMDB databases: a folder whose `data.mdb` holds a Datum for each key."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

from netconf.config.errors import InputError
from netconf.data.messages import Messages
from netconf.data.stored import Contents, quoted, reading
from netconf.locks import Lock

DATABASE_NAME = "data.mdb"

# A process may have a database open only once at a time, so each visit is short and visits take turns.
_RECORDS_IN_A_VISIT = 256
_turn = Lock()


def open_lmdb(folder: Path, has_label: bool) -> Contents:
    if not (folder / DATABASE_NAME).is_file():
        raise InputError(f"{quoted(folder)} is not an LMDB database: expected a folder that holds {DATABASE_NAME}")
    with _visit(folder) as database:
        count = database.stat()["entries"]
    return Messages(quoted(folder), "CaffeDatum", count, partial(_values, folder)).contents(has_label, flat=False)


def _values(folder: Path) -> Iterator[bytes]:
    """In the order of their keys."""
    next_key = b""
    while True:
        with _visit(folder) as database, database.begin() as transaction:
            cursor = transaction.cursor()
            cursor.set_range(next_key)
            entries = list(islice(cursor, _RECORDS_IN_A_VISIT + 1))
        yield from (value for _, value in entries[:_RECORDS_IN_A_VISIT])
        if len(entries) <= _RECORDS_IN_A_VISIT:
            return
        next_key, _ = entries[-1]


@contextmanager
def _visit(folder: Path) -> Iterator[Any]:
    import lmdb  # only jobs that read a database need the library

    name = quoted(folder)
    try:
        with _turn, reading(name), lmdb.open(str(folder), readonly=True, lock=False) as database:
            expected = (database.info()["last_pgno"] + 1) * database.stat()["psize"]
            if (found := (folder / DATABASE_NAME).stat().st_size) < expected:  # reading a missing page would crash
                raise InputError(f"{name} is cut off: expected {expected:,} bytes in {DATABASE_NAME}, found {found:,}")
            yield database
    except lmdb.Error as error:
        raise InputError(f"cannot read {name} as an LMDB database: {error}") from error
