"""Fills a protobuf message of any schema from a tree, and finds every problem on the way."""

import difflib
from collections import Counter
from collections.abc import Iterator
from functools import cache
from itertools import islice
from typing import Any

from netconf.config.errors import MAX_PROBLEMS, InputError, Problems, suggest
from netconf.config.free_fields import free_text, has_free_fields
from netconf.config.rules import needed_fields, rule_of
from netconf.config.scalars import BadValue, convert, describe_type
from netconf.config.tree import Block, Entry, Place, Scalar, quote


def fill_message(message: Any, tree: Block, place: Place | None = None) -> None:
    """`place` is where `tree` lies, if it is not a whole file."""
    found = Problems()
    for error in islice(_fill(message, tree, place or Place(), message.DESCRIPTOR), MAX_PROBLEMS + 1):
        found.add(error)
    found.raise_any()


def describe_unknown_field(name: str, descriptor: Any, root: Any) -> str:
    """Says where `name` belongs, if the schema has it elsewhere, and otherwise which name is nearest."""
    text = f"unknown field {quote(name)}"
    if name.startswith("["):
        return f"{text}; extension fields are not supported yet"
    names = [field.name for field in sorted(descriptor.fields, key=lambda field: rule_of(field).unbuilt)]
    homes = field_homes(descriptor).get(name) or field_homes(root).get(name)
    if not homes:
        return text + suggest(name, names)
    near_miss = suggest(name, difflib.get_close_matches(name, names, cutoff=0.8))
    return f"{text} here; it belongs in {' or '.join(homes)}{near_miss}"


def _fill(message: Any, block: Block, place: Place, root: Any) -> Iterator[InputError]:
    descriptor = message.DESCRIPTOR
    if has_free_fields(descriptor):  # whoever reads them checks them
        if block.entries:
            message.text = free_text(block)
        return
    counts: Counter[str] = Counter()
    for entry in block.entries:
        field = descriptor.fields_by_name.get(entry.name)
        if field is None:
            yield place.error(entry.origin, describe_unknown_field(entry.name, descriptor, root))
        elif problem := _check_entry(field, entry, block, is_repeat=counts[entry.name] > 0):
            yield place.error(entry.origin, problem, entry.name)
        else:
            for index, value in enumerate(entry.values, counts[entry.name]):
                yield from _store(message, field, index, value, place, root)
        counts[entry.name] += len(entry.values)
    for name in needed_fields(descriptor):
        if not counts[name] and not _has_stand_in(name, block, descriptor):
            expected = describe_type(descriptor.fields_by_name[name])
            yield place.error(block.origin, f"missing; expected {expected}", name)


def _check_entry(field: Any, entry: Entry, block: Block, is_repeat: bool) -> str | None:
    if rule_of(field).unbuilt and (field.is_repeated or field.message_type):
        return "not supported yet"
    if field.is_repeated:
        return None
    if len(entry.values) != 1:
        return f"expected one value, found a list of {len(entry.values)}"
    if is_repeat:
        return f"written twice, but takes one value; the first is at {block.values(entry.name)[0].origin}"
    return None


def _store(
    message: Any, field: Any, index: int, value: Scalar | Block, place: Place, root: Any
) -> Iterator[InputError]:
    name = field.name
    if not field.message_type:
        try:
            converted = convert(field, value)
        except BadValue as problem:
            yield place.error(value.origin, str(problem), name)
        else:
            if field.is_repeated:
                getattr(message, name).append(converted)
            else:
                setattr(message, name, converted)
    elif isinstance(value, Scalar):
        yield place.error(value.origin, f"expected {describe_type(field)}, found {quote(value.text)}", name)
    else:
        child = getattr(message, name).add() if field.is_repeated else getattr(message, name)
        child.SetInParent()  # Empty braces count as written.
        yield from _fill(child, value, place.enter(name, value, index if field.is_repeated else None), root)


def _has_stand_in(name: str, block: Block, descriptor: Any) -> bool:
    """Whether a field that was refused, such as a misspelling, was meant for the one that is missing."""
    built = {field.name for field in descriptor.fields if not rule_of(field).unbuilt}
    return bool(difflib.get_close_matches(name, {entry.name for entry in block.entries} - built))


@cache
def field_homes(top: Any) -> dict[str, list[str]]:
    """For each field's name, the paths of the messages from `top` down that have such a field."""
    homes: dict[str, list[str]] = {}
    queue, seen = [("", top)], {top}
    for path, descriptor in queue:
        for field in () if has_free_fields(descriptor) else descriptor.fields:
            homes.setdefault(field.name, []).append(path or "the top level")
            if field.message_type and field.message_type not in seen and not rule_of(field).unbuilt:
                seen.add(field.message_type)
                queue.append((f"{path}.{field.name}" if path else field.name, field.message_type))
    return homes
