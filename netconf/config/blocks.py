"""Expands the layers that have `block` or `repeat`, so that the rest of netconf sees only plain layers.

A use becomes its layers between two disabled ones, which bear the names of its input and of the use itself. Bypassing
those (bypass.py) then wires the block in.
"""

import functools
from typing import Any

from netconf.config.definitions import Arguments, Definition, arguments_in, read_definitions
from netconf.config.errors import InputError, Problems, suggest
from netconf.config.layer_trees import PHASES, changed, entry, is_disabled, name_of, only_in, phases_of
from netconf.config.limits import MAX_BLOCK_NESTING, MAX_EXPANDED_VALUES, MAX_LAYERS, surcharge
from netconf.config.reader import describe_unknown_field, fill_message
from netconf.config.schema import message_class
from netconf.config.tree import Block, Entry, Place, Scalar, quote

_EXPANDING = ("block", "repeat", "args", "first_args")
_FIELDS_OF_A_USE = ("name", "srclayers", *_EXPANDING, "enabled", "frozen", "include", "exclude")


class _TooLarge(Exception):
    """Ends the expansion at once, where other faults are gathered."""


class Expansion:
    """It goes one level at a time, so that `--set` can reach the uses inside a block too."""

    def __init__(self, job: Block) -> None:
        self._job = job
        self._made = {"layers": 0, "values": 0}
        self._depths: dict[int, int] = {}  # how many blocks lie round each layer that the last level made

    @property
    def _net(self) -> Block:
        return next(iter(self._job.blocks("neuralnet")), Block(self._job.origin))

    @functools.cached_property
    def _definitions(self) -> dict[str, Definition]:
        definitions = read_definitions(self._net)
        if definitions:
            self._net.entries = [each for each in self._net.entries if each.name != "block"]
        return definitions

    def expand_one_level(self) -> bool:
        """Returns whether there was anything to expand."""
        definitions, problems = self._definitions, Problems()
        if not any(map(_is_use, self._net.values("layer"))):
            return False
        layers: list[Scalar | Block] = []
        depths: dict[int, int] = {}
        for layer in self._net.values("layer"):
            if not (isinstance(layer, Block) and _is_use(layer)):
                layers.append(layer)
                continue
            try:
                with problems.collect():
                    made = self._expanded(layer, definitions)
                    layers += made
                    depth = self._depths.get(id(layer), 0) + (not layer.values("repeat"))
                    depths |= dict.fromkeys(map(id, made), depth)
            except _TooLarge as limit:
                raise Place(layer).error(layer.origin, str(limit)) from None
        problems.raise_any()
        self._depths = depths
        self._net.replace(Entry(self._net.origin, "layer", layers))
        return True

    def _count(self, what: str, count: int) -> None:
        self._made[what] += count
        if self._made[what] > (limit := MAX_LAYERS if what == "layers" else MAX_EXPANDED_VALUES):
            raise _TooLarge(f"blocks and repeats make more than {limit:,} {what}, the limit for a job")

    def _expanded(self, use: Block, definitions: dict[str, Definition]) -> list[Block]:
        fields = _checked_fields(use)
        if not fields.HasField("block"):
            return self._repeated(use, fields.repeat)
        if not (definition := definitions.get(fields.block)):
            advice = "; define it in neuralnet, as block { name: ... layer { ... } }"
            hint = suggest(fields.block, definitions) or advice
            raise _error(use, "block", f"no block is named {quote(fields.block)}{hint}")
        if self._depths.get(id(use), 0) >= MAX_BLOCK_NESTING:
            raise _TooLarge(f"blocks are nested more than {MAX_BLOCK_NESTING} deep")
        _check_arguments(use, definition)
        return self._repeated(use, fields.repeat) if fields.HasField("repeat") else self._inlined(use, definition)

    def _repeated(self, use: Block, count: int) -> list[Block]:
        """Each copy reads the one before it, in place of the first source."""
        self._count("layers", count)
        self._count("values", count * _size(use))
        name, other_sources = name_of(use), use.values("srclayers")[1:]
        copies = [changed(use, entry(use.origin, "name", f"{name}.{i}"), without=["repeat"]) for i in range(count)]
        for i in range(1, count):
            chained = [Scalar(use.origin, f"{name}.{i - 1}", quoted=None), *other_sources]
            sources = [Entry(use.origin, "srclayers", chained)] if other_sources else []
            copies[i] = changed(copies[i], *sources, without=["srclayers", "first_args"])
        passed_on = None if count else next(iter(use.values("srclayers")), None)
        return [*map(_copied, copies), _junction(use, name, passed_on)]

    def _inlined(self, use: Block, definition: Definition) -> list[Block]:
        self._count("layers", len(definition.layers))
        sources: list[Any] = use.values("srclayers") or [None]
        if len(sources) != len(inputs := definition.inputs):
            expected = f"a source for each input of {quote(definition.name)} ({', '.join(map(quote, inputs))})"
            raise _error(use, "srclayers", f"expected {expected}, found {len(use.values('srclayers'))}")
        arguments = definition.defaults | _arguments(use)
        for name, origin in definition.wanted.items():
            if name not in arguments:
                text = f"block {quote(definition.name)} needs {quote(name)}, which it uses at {origin}; found no value"
                raise _error(use, "args", text)
        layers = definition.copy_layers(use, arguments, functools.partial(self._count, "values"))
        self._count("values", len(inputs) * (1 + surcharge(name_of(use))) + sum(map(surcharge, inputs)))
        entrances = [_junction(use, f"{name_of(use)}.{name}", source) for name, source in zip(inputs, sources)]
        body = [inherited for layer in layers if (inherited := _inheriting(layer, use))]
        entrances.reverse()  # the first input comes last, so that the first layer reads it
        return [*entrances, *body, _junction(use, name_of(use), None)]


def _is_use(layer: Scalar | Block) -> bool:
    return isinstance(layer, Block) and any(e.name in _EXPANDING for e in layer.entries) and not is_disabled(layer)


def _error(use: Block, field: str, text: str) -> InputError:
    return Place(use).error((use.values(field) or [use])[0].origin, text, field)


def _checked_fields(use: Block) -> Any:
    fields, names = message_class("LayerProto")(), {each.name for each in use.entries}
    own = [each for each in use.entries if each.name in _FIELDS_OF_A_USE]
    fill_message(fields, Block(use.origin, own), Place(use))
    if fields.HasField("block"):
        for stray in (each for each in use.entries if each.name not in _FIELDS_OF_A_USE):
            if stray.name not in fields.DESCRIPTOR.fields_by_name:
                unknown = describe_unknown_field(stray.name, fields.DESCRIPTOR, fields.DESCRIPTOR)
                raise Place(use).error(stray.origin, f"{unknown} (a block's arguments go in args {{ ... }})")
            text = f"does not apply to the use of a block; expected only {', '.join(_FIELDS_OF_A_USE)}"
            raise Place(use).error(stray.origin, text, stray.name)
    elif not fields.HasField("repeat") or names & {"args", "first_args"}:
        raise _error(use, min(names.intersection(_EXPANDING)), 'expected it beside block: "...", found no block')
    return fields


def _arguments(use: Block) -> Arguments:
    return arguments_in(use, "args") | arguments_in(use, "first_args")


def _check_arguments(use: Block, definition: Definition) -> None:
    for field in ("args", "first_args"):
        for given in (each for message in use.blocks(field) for each in message.entries):
            if given.name not in definition.wanted:
                text = f"block {quote(definition.name)} at {definition.tree.origin} has no argument {quote(given.name)}"
                raise Place(use).error(given.origin, text + suggest(given.name, definition.wanted), field)


def _junction(use: Block, name: str, source: Scalar | Block | None) -> Block:
    """A disabled layer, whose name stands for `source` or else for the layer before it."""
    phases = [each for each in use.entries if each.name in ("include", "exclude")]
    sources = [Entry(use.origin, "srclayers", [source])] if source else []
    disabled = [entry(use.origin, "name", name), entry(use.origin, "enabled", "false")]
    return Block(use.origin, [*disabled, *sources, *phases])


def _inheriting(layer: Block, use: Block) -> Block | None:
    """The layer, frozen if the use is, and only in the use's phases. None if that leaves it no phase."""
    if use.values("frozen") and _checked_fields(use).frozen:
        layer = changed(layer, entry(use.origin, "frozen", "true"))
    if len(allowed := phases_of(use)) == len(PHASES):
        return layer
    phases = [phase for phase in phases_of(layer) if phase in allowed]
    return only_in(layer, phases) if phases else None


def _copied(message: Block) -> Block:
    """A copy that `--set` can change without changing another."""
    entries = [
        Entry(e.origin, e.name, [_copied(v) if isinstance(v, Block) else v for v in e.values]) for e in message.entries
    ]
    return Block(message.origin, entries)


def _size(value: Scalar | Block) -> int:
    if isinstance(value, Scalar):
        return 1 + surcharge(value.text)
    return 1 + sum(1 + sum(map(_size, each.values)) for each in value.entries)
