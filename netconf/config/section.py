"""The view through which the rest of netconf reads a job."""

from __future__ import annotations

import functools
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from google.protobuf.text_format import ParseFloat

from netconf.config.errors import InputError
from netconf.config.free_fields import with_optional_quotes
from netconf.config.paths import bundled_file, exists, expand_home, suggest_file
from netconf.config.reader import fill_message
from netconf.config.schema import message_class
from netconf.config.tree import Block, Entry, Place, quote


@dataclass(frozen=True, eq=False, repr=False)
class Section:
    """One message of a job, read-only, that knows where it was written.

    Its fields are attributes. An enum reads as its name, a repeated field as a list, and a message as a Section, which
    is empty if the job leaves it out.
    """

    message: Any
    _block: Block
    _place: Place
    _job_folder: Path

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or name not in self.message.DESCRIPTOR.fields_by_name:
            raise AttributeError(name)
        value = self._read(self.message.DESCRIPTOR.fields_by_name[name])
        self.__dict__[name] = value  # The next access is a plain look-up.
        return value

    def __repr__(self) -> str:
        return f"<Section {self.message.DESCRIPTOR.name} at {self._block.origin}>"

    @property
    def origin(self) -> str:
        """Where the message starts, such as "model.prototxt:12"."""
        return self._block.origin

    @property
    def translated_from(self) -> Section | None:
        """The part of another framework's file that this message stands for."""
        return self._block.translated_from

    def origin_of(self, field: str, index: int = 0) -> str:
        """Where the field's `index`-th value is written, or else this message."""
        origins = self._origins.get(field, [])
        return origins[index] if index < len(origins) else self.origin

    def has(self, field: str) -> bool:
        """Whether the job writes the field, even if with its default value."""
        if self.message.DESCRIPTOR.fields_by_name[field].is_repeated:
            return len(getattr(self.message, field)) > 0
        return self.message.HasField(field)

    def written(self) -> list[str]:
        return [field.name for field, _ in self.message.ListFields()]

    def empty(self, field: str) -> Section:
        """What an entry of a repeated message field would be if nothing were written in it."""
        kind = message_class(self.message.DESCRIPTOR.fields_by_name[field].message_type.full_name)
        return self._child(field, kind(), Block(self._block.origin))

    def read_as(self, message: Any, defaults: Iterable[Entry]) -> Section:
        """Checks a message of free fields against the schema of `message`, and fills that."""
        written = with_optional_quotes(self._block)
        names = {entry.name for entry in written.entries}
        block = Block(written.origin, [*written.entries, *(entry for entry in defaults if entry.name not in names)])
        fill_message(message, block, self._place)
        return Section(message, block, self._place, self._job_folder)

    def error(self, text: str, field: str | None = None, index: int = 0) -> InputError:
        """An error located at the field's `index`-th value if that is written, and otherwise at this message."""
        return self._place.error(self.origin_of(field, index) if field else self.origin, text, field)

    def find_file(self, field: str, index: int = 0) -> Path:
        """The file or folder that a field names: in the working directory, or else beside the job file."""
        value = getattr(self, field)
        name = value[index] if value and isinstance(value, list) else value
        if not name:
            raise self.error("expected a path, found nothing", field, index)
        path = bundled_file(name) or expand_home(name)
        candidates = [path, self._job_folder / path]
        if found := list(filter(exists, candidates)):
            if not found[0].samefile(found[-1]):
                _note_choice(name, self._job_folder)
            return found[0]
        folders = " or ".join(quote(str(folder)) for folder in dict.fromkeys([Path.cwd(), self._job_folder]))
        where = "" if path.is_absolute() else f" in {folders}"
        raise self.error(f"cannot find {quote(name)}{where}{suggest_file(candidates)}", field, index)

    @functools.cached_property
    def _origins(self) -> dict[str, list[str]]:
        origins: dict[str, list[str]] = {}
        for entry in self._block.entries:
            origins.setdefault(entry.name, []).extend(value.origin for value in entry.values)
        return origins

    def _read(self, field: Any) -> Any:
        value = getattr(self.message, field.name)
        if field.message_type:
            blocks = self._block.blocks(field.name)
            if field.is_repeated:
                return [self._child(field.name, *pair, index) for index, pair in enumerate(zip(value, blocks))]
            return self._child(field.name, value, blocks[0] if blocks else Block(self._block.origin))
        if field.enum_type:
            by_number = field.enum_type.values_by_number
            return [by_number[number].name for number in value] if field.is_repeated else by_number[value].name
        if field.type == field.TYPE_FLOAT and (texts := self._block.texts(field.name)):
            numbers = [ParseFloat(text) for text in texts]  # as written, where the message has rounded them to 32 bits
            return numbers if field.is_repeated else numbers[0]
        if field.type == field.TYPE_FLOAT and not field.is_repeated:
            return float(f"{value:.7g}")
        return list(value) if field.is_repeated else value

    def _child(self, name: str, message: Any, block: Block, index: int | None = None) -> Section:
        folder = (block.translated_from or self)._job_folder  # a solver's net may lie elsewhere
        return Section(message, block, self._place.enter(name, block, index), folder)


@functools.cache  # so that it is said once
def _note_choice(name: str, job_folder: Path) -> None:
    text = "Using the %s of the working directory, not the one beside the job in %s."
    logging.getLogger(__name__).warning(text, quote(name), quote(str(job_folder)))
