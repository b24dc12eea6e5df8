"""Messages whose fields the user invents, such as a block's arguments. Protobuf holds each as the text inside it."""

import re
from dataclasses import replace
from typing import Any

from google.protobuf import text_encoding

from netconf.config.tree import Block, Scalar

_WORD = re.compile(r"[\w.+-]+", re.ASCII)


def has_free_fields(descriptor: Any) -> bool:
    return descriptor.full_name == "netconf.FieldsProto"


def free_text(message: Block) -> str:
    """What stands between the braces, on one line."""
    entries = [(entry.name, ", ".join(map(_value_text, entry.values)), len(entry.values)) for entry in message.entries]
    return " ".join(f"{name}: {text if count == 1 else f'[{text}]'}" for name, text, count in entries)


def with_optional_quotes(message: Block) -> Block:
    """`--set` takes a string without quotes, and the job is saved before any schema says that it was one."""

    def unquoted(value: Scalar | Block) -> Scalar | Block:
        return replace(value, quoted=None) if isinstance(value, Scalar) else value

    return Block(message.origin, [replace(each, values=list(map(unquoted, each.values))) for each in message.entries])


def _value_text(value: Scalar | Block) -> str:
    if isinstance(value, Block):
        return f"{{ {free_text(value)} }}"
    if not value.quoted and _WORD.fullmatch(value.text):
        return value.text
    return f'"{text_encoding.CEscape(value.text.encode(errors="replace"), as_utf8=True)}"'
