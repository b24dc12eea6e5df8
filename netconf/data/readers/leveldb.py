"""Reads Caffe's LevelDB databases, with the optional package plyvel."""

import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from netconf.config.errors import InputError
from netconf.config.extras import import_extra
from netconf.data.readers.database import Database
from netconf.data.stored import quoted
from netconf.locks import Lock

INDEX_NAME = "CURRENT"


class _Handle:
    """An open database and its keys. LevelDB admits one reader, so the sources of one folder share this."""

    def __init__(self, database: Any) -> None:
        self.database = database
        self.keys: list[bytes] = list(database.iterator(include_value=False, fill_cache=False))


_handles: weakref.WeakValueDictionary[Path, _Handle] = weakref.WeakValueDictionary()
_opening = Lock()


class LevelDb(Database):
    backend = "leveldb"

    def __init__(self, folder: Path) -> None:
        self.name, place = quoted(folder), folder.resolve()
        if not (folder / INDEX_NAME).is_file():
            raise InputError(f"{self.name} is not a LevelDB database: expected a folder that holds {INDEX_NAME}")
        with _opening, self._library() as plyvel:
            self._handle = _handles[place] = _handles.get(place) or _Handle(plyvel.DB(str(place)))
        self.count = len(self._handle.keys)

    def values(self) -> Iterator[bytes]:
        with self._library():
            yield from self._handle.database.iterator(include_key=False, fill_cache=False)

    def values_at(self, numbers: Sequence[int]) -> list[bytes]:
        with self._library():
            return [self._handle.database.get(self._handle.keys[number]) for number in numbers]

    @contextmanager
    def _library(self) -> Iterator[Any]:
        plyvel = import_extra("plyvel", "leveldb", f"the LevelDB database {self.name}")
        try:
            yield plyvel
        except plyvel.Error as error:
            reason = error.args[0].decode(errors="replace") if isinstance(error.args[0], bytes) else error
            raise InputError(f"cannot read {self.name} as a LevelDB database: {reason}") from error
