"""A block as it is defined: its layers, inputs and arguments, and the copy of them that one use makes."""

import functools
import graphlib
import re
from collections.abc import Callable, Iterator
from itertools import islice

from netconf.config.errors import InputError, Problems, suggest, within_block
from netconf.config.layer_trees import changed, name_of
from netconf.config.limits import MAX_BLOCK_NESTING, surcharge
from netconf.config.reader import fill_message
from netconf.config.schema import message_class
from netconf.config.tree import Block, Entry, Place, Scalar, quote

Arguments = dict[str, list[Scalar | Block]]
_MOST_DOTS = 100  # in the name of a block's layer
_ARGUMENT = re.compile(r"\$(\w+)")


class Definition:
    def __init__(self, tree: Block) -> None:
        self.tree, self.name = tree, name_of(tree)
        self.place = Place(path=f"block {quote(self.name)}" if self.name else "block")
        self.layers = tree.blocks("layer")
        # The layers are checked where they are used, once the arguments have values.
        are_messages = len(self.layers) == len(tree.values("layer"))
        header = changed(tree, without=["layer"]) if are_messages else tree
        fill_message(message := message_class("BlockProto")(), header, self.place)
        if not self.layers:
            raise self.place.error(tree.origin, "expected at least one layer, found none")
        self.inputs: list[str] = list(message.input) or ["input"]
        self.defaults = arguments_in(tree, "defaults")
        self.wanted: dict[str, str] = {}  # for each argument, where it is first used
        for value in _scalars(tree, "layer"):
            if argument := _argument_named(value):
                self.wanted.setdefault(argument, value.origin)
        self._layer_names = {name for each in self.layers for name in [*each.texts("name"), *each.texts("outputs")]}
        self._param_names = {name_of(param) for each in self.layers for param in each.blocks("param")}
        for name in self._layer_names.intersection(self.inputs):
            raise self.place.error(tree.origin, f"{quote(name)} is the name of both an input and a layer; rename one")
        for name, values in self.defaults.items():
            if name not in self.wanted:
                text = f"no layer of the block has {quote('$' + name)}{suggest(name, self.wanted)}"
                raise self.place.error((values or [tree])[0].origin, text, "defaults")

    def copy_layers(self, use: Block, arguments: Arguments, count: Callable[[int], None]) -> list[Block]:
        """The layers with the use's name before theirs, and values for the arguments. `count` is told how many."""

        @functools.cache
        def placed(origin: str) -> str:
            count(surcharge(origin := within_block(origin, quote(self.name), use.origin)))
            return origin

        def copied(values: list[Scalar | Block], site: str | None = None) -> Iterator[Scalar | Block]:
            """`site` is where the values stand in for an argument."""
            count(len(values) + 1)
            for value in values:
                origin = site or placed(value.origin)
                if isinstance(value, Block):
                    yield Block(origin, [copied_entry(each, site) for each in value.entries])
                elif not site and (name := _argument_named(value)):
                    yield from copied(arguments[name], origin)
                else:
                    count(surcharge(value.text))
                    yield Scalar(origin, value.text, value.quoted)

        def copied_entry(entry: Entry, site: str | None) -> Entry:
            return Entry(site or placed(entry.origin), entry.name, list(copied(entry.values, site)))

        layers = [each for each in copied(list(self.layers)) if isinstance(each, Block)]
        for layer in layers:
            self._qualify_names(layer, f"{name_of(use)}.", count)
        return layers

    def _qualify_names(self, layer: Block, prefix: str, count: Callable[[int], None]) -> None:
        params = layer.blocks("param")
        names = [*layer.values("name"), *layer.values("outputs"), *(n for each in params for n in each.values("name"))]
        references = [*layer.values("srclayers"), *(name for each in params for name in each.values("share_from"))]
        for name in [*names, *(each for each in references if isinstance(each, Scalar) and self._has(each.text))]:
            if isinstance(name, Scalar):
                count(surcharge(prefix))
                name.text = prefix + name.text

    def _has(self, name: str) -> bool:
        """Whether it is one of the block's own names, or starts with one, as `conv.weight` and `slice[0]` do."""
        starts = [name, *(name[: end.start()] for end in islice(re.finditer(r"[.\[]", name), _MOST_DOTS))]
        return name in self.inputs or name in self._param_names or not self._layer_names.isdisjoint(starts)


def read_definitions(net: Block) -> dict[str, Definition]:
    definitions: dict[str, Definition] = {}
    problems = Problems()
    for tree in net.blocks("block"):
        with problems.collect():
            new = Definition(tree)
            if (first := definitions.setdefault(new.name, new)) is not new:
                raise new.place.error(tree.origin, f"defined twice; the first is at {first.tree.origin}")
    problems.raise_any()
    _refuse_recursion(definitions)
    return definitions


def arguments_in(message: Block, field: str) -> Arguments:
    arguments: Arguments = {}
    for entry in (entry for each in message.blocks(field) for entry in each.entries):
        arguments.setdefault(entry.name, []).extend(entry.values)
    return arguments


def _refuse_recursion(definitions: dict[str, Definition]) -> None:
    used = {
        name: [inner for layer in each.layers for inner in layer.texts("block") if inner in definitions]
        for name, each in definitions.items()
    }
    try:
        graphlib.TopologicalSorter(used).prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1][::-1]
        path = " -> ".join(map(quote, cycle[:MAX_BLOCK_NESTING])) + " -> ..." * (len(cycle) > MAX_BLOCK_NESTING)
        raise InputError(f"{definitions[cycle[0]].tree.origin}: a block may not use itself: {path}") from None


def _argument_named(value: Scalar) -> str | None:
    return match[1] if (match := _ARGUMENT.fullmatch(value.text)) else None


def _scalars(message: Block, field: str | None = None) -> Iterator[Scalar]:
    """All the values in a field or a whole message, at any depth."""
    for entry in message.entries:
        for value in entry.values if field in (None, entry.name) else ():
            yield from _scalars(value) if isinstance(value, Block) else [value]
