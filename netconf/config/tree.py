"""A job as it was written, before any schema gives it meaning.

Protobuf messages keep no positions, so this tree stays beside the message. An origin is how a message to the user
starts: "model.prototxt:12" or "--set seed=1".
"""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from netconf.config.errors import InputError

_LONGEST_QUOTE = 200


@dataclass(slots=True)
class Scalar:
    origin: str
    text: str
    quoted: bool | None  # None on the command line, where the shell may have taken the quotes.


@dataclass(slots=True)
class Entry:
    """`name: value`, `name { ... }` or `name: [value, ...]`."""

    origin: str
    name: str
    values: list[Scalar | Block]


@dataclass(slots=True)
class Block:
    origin: str
    entries: list[Entry] = field(default_factory=list)
    translated_from: Any = None  # the Section of another framework's file that this stands for

    def values(self, name: str) -> list[Scalar | Block]:
        return [value for entry in self.entries if entry.name == name for value in entry.values]

    def blocks(self, name: str) -> list[Block]:
        return [value for value in self.values(name) if isinstance(value, Block)]

    def texts(self, name: str) -> list[str]:
        return [value.text for value in self.values(name) if isinstance(value, Scalar)]

    def replace(self, entry: Entry) -> None:
        self.entries = [*(other for other in self.entries if other.name != entry.name), entry]


@dataclass(frozen=True, slots=True)
class Place:
    """Which part of a job a message is about: the layer, if any, and the path of fields from there."""

    layer: Block | None = None
    path: str = ""

    def enter(self, name: str, block: Block, index: int | None = None) -> Place:
        if name in ("layer", "layers") and self.layer is None:
            return Place(layer=block)
        return Place(self.layer, self._path_to(name if index is None else f"{name}[{index}]"))

    def error(self, origin: str, text: str, name: str | None = None) -> InputError:
        parts = [origin, self._describe_layer(), self._path_to(name) if name else self.path, text]
        return InputError(": ".join(filter(None, parts)))

    def _path_to(self, name: str) -> str:
        return f"{self.path}.{name}" if self.path else name

    def _describe_layer(self) -> str:
        if self.layer is None:
            return ""
        names = self.layer.texts("name")
        return f"layer {quote(names[0])}" if names else "layer"


def quote(text: str) -> str:
    """A user's text for a message: in quotes, free of control codes, and not too long."""
    return repr(text[:_LONGEST_QUOTE]) + "..." * (len(text) > _LONGEST_QUOTE)


def printable(text: str) -> str:
    """A path or option for the start of a message, quoted only if it could upset a terminal."""
    return text if text.isprintable() else quote(text)
