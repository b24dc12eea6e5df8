"""Protobuf text as a person would lay it out: a message takes one line if it fits, and otherwise as few as it can."""

import io
from typing import Any

from google.protobuf import text_format

from netconf.config.free_fields import has_free_fields

_WIDTH, _INDENT = 120, "  "
_FIRST = ("name", "type", "srclayers", "outputs", "include", "exclude")
_LAST = ("param", "neuralnet", "layer")
_SPREAD = ("neuralnet", "layer")  # these never share a line


def compact_text(message: Any) -> str:
    return "".join(f"{line}\n" for entry in _entries(message, "") for line in entry)


def _rank(name: str) -> int:
    return _FIRST.index(name) - len(_FIRST) if name in _FIRST else 1 + _LAST.index(name) if name in _LAST else 0


def _entries(message: Any, indent: str) -> list[list[str]]:
    """The lines of each field's value."""
    if has_free_fields(message.DESCRIPTOR):
        return [[indent + message.text]]
    entries = []
    for field, value in sorted(message.ListFields(), key=lambda pair: _rank(pair[0].name)):
        values = list(value) if field.is_repeated else [value]
        if field.message_type:
            entries += [_block(field.name, each, indent) for each in values]
        else:
            text = ", ".join(_scalar(field, each) for each in values)
            entries.append([f"{indent}{field.name}: {text if len(values) == 1 else f'[{text}]'}"])
    return entries


def _block(name: str, message: Any, indent: str) -> list[str]:
    entries = _entries(message, indent + _INDENT)
    whole = " ".join([indent + name, "{", *(line.strip() for entry in entries for line in entry), "}"])
    if len(whole) <= _WIDTH and name != "neuralnet":
        return [whole]
    lines, is_open = [f"{indent}{name} {{"], False
    for first, *rest in entries:
        can_share = not rest and first.split()[0] not in _SPREAD
        if is_open and can_share and len(joined := f"{lines[-1]} {first.lstrip()}") <= _WIDTH:
            lines[-1] = joined
        else:
            lines += [first, *rest]
        is_open = can_share
    return [*lines, indent + "}"]


def _scalar(field: Any, value: Any) -> str:
    text_format.PrintFieldValue(field, value, text := io.StringIO(), as_utf8=True)
    return text.getvalue().removesuffix(".0")
