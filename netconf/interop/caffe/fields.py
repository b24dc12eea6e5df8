"""Turns a translator's plain dicts into the tree that a job file would give, so that both are checked alike."""

from typing import Any

from netconf.config.tree import Block, Entry, Scalar
from netconf.interop.caffe.registry import Fields


def to_block(fields: Fields, origin: str) -> Block:
    """Errors will point to `origin`. A value that is a Block or Scalar already keeps its own."""
    lists = {name: value if isinstance(value, list | tuple) else [value] for name, value in fields.items()}
    entries = [Entry(origin, name, [_node(v, origin) for v in each if v is not None]) for name, each in lists.items()]
    return Block(origin, [entry for entry in entries if entry.values])


def _node(value: Any, origin: str) -> Scalar | Block:
    if isinstance(value, Scalar | Block):
        return value
    if isinstance(value, dict):
        return to_block(value, origin)
    return Scalar(origin, str(value), quoted=None)
