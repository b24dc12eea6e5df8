"""Reads Caffe's LMDB databases: a folder whose `data.mdb` holds a Datum for each key."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import Any

from netconf.config.errors import InputError
from netconf.data.readers.database import Database
from netconf.data.stored import quoted, reading
from netconf.locks import Lock

DATABASE_NAME = "data.mdb"

# A process may have a database open only once at a time, so each visit is short and visits take turns.
_RECORDS_IN_A_VISIT = 256
_turn = Lock()


class Lmdb(Database):
    backend = "lmdb"

    def __init__(self, folder: Path) -> None:
        if not (folder / DATABASE_NAME).is_file():
            raise InputError(f"{quoted(folder)} is not an LMDB database: expected a folder that holds {DATABASE_NAME}")
        self.name, self._folder = quoted(folder), folder
        with _visit(folder) as database:
            self.count = database.stat()["entries"]
        self._keys: list[bytes] = []  # as far as they have been needed: finding all would read much of the file

    def values(self) -> Iterator[bytes]:
        next_key = b""
        while True:
            with self._cursor_at(next_key) as cursor:
                entries = list(islice(cursor, _RECORDS_IN_A_VISIT + 1))
            yield from (value for _, value in entries[:_RECORDS_IN_A_VISIT])
            if len(entries) <= _RECORDS_IN_A_VISIT:
                return
            next_key, _ = entries[-1]

    def values_at(self, numbers: Sequence[int]) -> list[bytes]:
        with _turn, self._cursor_at(self._keys[-1] if self._keys else b"") as cursor:
            known, unknown = min(len(self._keys), 1), max(max(numbers) + 1 - len(self._keys), 0)
            self._keys += islice(cursor.iternext(values=False), known, known + unknown)
            values: list[Any] = [cursor.get(self._keys[n]) if n < len(self._keys) else None for n in numbers]
        if None in values:
            raise InputError(f"{self.name} has shrunk: expected {self.count:,} records, found fewer")
        return values

    @contextmanager
    def _cursor_at(self, key: bytes) -> Iterator[Any]:
        with _visit(self._folder) as database, database.begin() as transaction:
            cursor = transaction.cursor()
            cursor.set_range(key)
            yield cursor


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
