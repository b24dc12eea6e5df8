"""Mutations of protobuf text, which know its tree and its schema, and of tables."""

import copy
import re
from collections.abc import Iterator
from random import Random
from typing import Any

from netconf.config.free_fields import free_text
from netconf.config.schema import message_class
from netconf.config.syntax import parse_text
from netconf.config.tree import Block, Entry, Scalar
from netconf.interop.caffe.recognition import caffe_message_name

INTEGERS = [-(2**31), -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 5, 7, 9, 17, 64, 65_536, 2**31 - 1, 2**32 - 1, 2**63 - 1]
FLOATS = ["0", "-0.0", "1", "-1", "0.5", "1e-45", "1e-30", "3e38", "-3e38", "1e39", "1e308", "nan", "inf"]
NAMES = [
    "",
    " ",
    "\x1b[2J\x07",
    "a\rb\x9b",
    "\u202e",
    "\0",
    "0#data",
    "data[0]",
    "x[99]",
    "$x",
    "%s{0}",
    "é",
    "n" * 300,
]
_TOKENS = [*"{}<>[]:,;\"'\\#\n\r\0\x1b$-.", "\ufeff", "\\xff", "\\777", "\\ud800", "9" * 5000, "a {" * 100, "²"]
_CELLS = [*NAMES, *FLOATS, "NA", '"', '"a\nb"', "1,5", "1.2.3", "12%", "$3", "5 kg", "Total", "9" * 400, "²", "label"]
_NEVER_ADDED = {"dataset", "cluster"}  # they could start a download or other processes


def mutate_job(content: bytes, random: Random) -> bytes:
    if random.random() < 0.1:
        return _splice(content.decode(), random).encode()
    tree = parse_text(content.decode(), "")
    schema = message_class(_schema_name(tree)).DESCRIPTOR
    for _ in range(random.choice([1, 1, 2, 3])):
        _change(random.choice(list(_messages(tree, schema))), tree, schema, random)
    return free_text(tree).encode()


def mutate_sizes(content: bytes, random: Random) -> bytes:
    """Changes the inputs' shapes and the layers' settings, mostly to small values, so that many results still run."""
    tree = parse_text(content.decode(), "")
    schema = message_class("JobProto").DESCRIPTOR
    messages = [each for each in _messages(tree, schema) if each[1] and each[1].name != "JobProto"]
    settings = [each for each in messages if each[1].name not in ("NetProto", "LayerProto")] or messages
    for _ in range(random.choice([1, 1, 2, 3])):
        block, descriptor = random.choice(settings)
        if not block.entries or random.random() < 0.3:
            _add_field(block, descriptor, tree, random)
        elif (values := random.choice(block.entries).values) and random.random() < 0.8:
            values[random.randrange(len(values))] = Scalar("", str(random.choice([*INTEGERS, *range(1, 20)])), False)
        else:
            _resize(values, random)
    return free_text(tree).encode()


def mutate_table(content: bytes, random: Random) -> bytes:
    rows = [line.split(",") for line in content.decode().splitlines()]
    for _ in range(random.choice([1, 1, 2, 4])):
        row, cell = random.choice(rows or [[]]), random.choice(_CELLS)
        column = random.randrange(len(row) + 1)
        match random.randrange(5):
            case 0:
                _resize(rows, random)
            case 1:
                _resize(row, random)
            case 2:
                for each in rows[random.randrange(2) :]:
                    each[column : column + 1] = [cell]
            case _:
                row[column : column + 1] = [cell]
    text = random.choice(["\n", "\r\n", "\r"]).join(map(random.choice(",,,;\t| ").join, rows))
    text = _splice(text, random) if random.random() < 0.2 else text
    return text.encode(random.choice([*["utf-8"] * 12, "utf-8-sig", "utf-16", "latin-1"]), "replace")


def _schema_name(tree: Block) -> str:
    return f"caffe.{name.removeprefix('caffe.')}" if (name := caffe_message_name(tree)) else "JobProto"


def _messages(block: Block, descriptor: Any) -> Iterator[tuple[Block, Any]]:
    """Each message in the tree, with its schema if it has one."""
    yield block, descriptor
    for entry in block.entries:
        field = descriptor and descriptor.fields_by_name.get(entry.name)
        for child in (value for value in entry.values if isinstance(value, Block)):
            yield from _messages(child, field and field.message_type)


def _change(message: tuple[Block, Any], tree: Block, schema: Any, random: Random) -> None:
    block, descriptor = message
    if not block.entries or random.random() < 0.35:
        _add_field(block, descriptor or schema, tree, random)
        return
    entry = random.choice(block.entries)
    field = descriptor and descriptor.fields_by_name.get(entry.name)
    match random.randrange(8):
        case 0 | 1:
            _resize(block.entries, random)
        case 2:
            _resize(entry.values, random)
        case 3:
            donors = [each for other, _ in _messages(tree, schema) for each in other.entries]
            entry.values = copy.deepcopy(random.choice(donors).values)
        case _:
            entry.values[:1] = [_value(field or random.choice(schema.fields), tree, random)]


def _add_field(block: Block, descriptor: Any, tree: Block, random: Random) -> None:
    if fields := [field for field in descriptor.fields if field.name not in _NEVER_ADDED]:
        field = random.choice(fields)
        count = random.choice([1, 1, 2, 3]) if field.is_repeated else 1
        block.replace(Entry("", field.name, [_value(field, tree, random) for _ in range(count)]))


def _value(field: Any, tree: Block, random: Random) -> Scalar | Block:
    """One of the field's type, and likely to lie at an edge."""
    if field.message_type:
        block = Block("")
        while random.random() < 0.5:
            _add_field(block, field.message_type, tree, random)
        return block
    if field.cpp_type == field.CPPTYPE_STRING:
        known = re.findall(r'"([\w.]+)"', free_text(tree))
        return Scalar("", random.choice(random.choice([NAMES, known or NAMES])), True)
    if field.enum_type:
        return Scalar("", random.choice(field.enum_type.values).name, False)
    options: dict[int, list] = {
        field.CPPTYPE_BOOL: ["true", "false"],
        field.CPPTYPE_FLOAT: FLOATS,
        field.CPPTYPE_DOUBLE: FLOATS,
    }
    return Scalar("", str(random.choice(options.get(field.cpp_type, INTEGERS))), False)


def _resize(items: list, random: Random) -> None:
    """Drops, repeats or moves an item, or drops all after it."""
    if items:
        index = random.randrange(len(items))
        match random.randrange(7):
            case 0 | 1 | 2:
                del items[index]
            case 3 | 4:
                items.insert(index, copy.deepcopy(items[index]))
            case 5:
                items.insert(random.randrange(len(items)), items.pop(index))
            case _:
                del items[index:]


def _splice(text: str, random: Random) -> str:
    start = random.randrange(len(text) + 1)
    end = start + random.choice([0, 0, 1, 5, 50, len(text)])
    return text[:start] + random.choice(["", random.choice(_TOKENS)]) + text[end:]
