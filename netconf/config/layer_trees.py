"""Reading and writing a job's layers as they stand in its tree, before the schema has checked them."""

from collections.abc import Iterable
from contextlib import suppress

from netconf.config.scalars import BadValue, convert
from netconf.config.schema import message_class
from netconf.config.tree import Block, Entry, Scalar

PHASES = ("kTrain", "kVal", "kTest")
_ENABLED = message_class("LayerProto").DESCRIPTOR.fields_by_name["enabled"]


def name_of(message: Block) -> str:
    return next(iter(message.texts("name")), "")


def phases_of(layer: Block) -> list[str]:
    included, excluded = layer.texts("include"), layer.texts("exclude")
    return [phase for phase in PHASES if (phase in included if included else phase not in excluded)]


def is_disabled(layer: Block) -> bool:
    if len(values := layer.values("enabled")) == 1:
        with suppress(BadValue):  # the reader reports it
            return not convert(_ENABLED, values[0])
    return False


def entry(origin: str, name: str, *texts: str) -> Entry:
    return Entry(origin, name, [Scalar(origin, text, quoted=None) for text in texts])


def changed(message: Block, *entries: Entry, without: Iterable[str] = ()) -> Block:
    """A copy in which `entries` replace those of their names. It shares its other entries with `message`."""
    dropped = {*without, *(each.name for each in entries)}
    return Block(message.origin, [*(each for each in message.entries if each.name not in dropped), *entries])


def only_in(layer: Block, phases: Iterable[str]) -> Block:
    return changed(layer, entry(layer.origin, "include", *phases), without=["exclude"])
