"""Applies `--set PATH=VALUE` to a job's tree, so that the result is checked exactly as a file is."""

import re
from contextlib import suppress
from typing import Any

from netconf.config.errors import InputError, suggest
from netconf.config.free_fields import has_free_fields
from netconf.config.layer_trees import phases_of
from netconf.config.reader import describe_unknown_field, field_homes
from netconf.config.rules import needed_fields
from netconf.config.schema import message_class
from netconf.config.syntax import parse_values
from netconf.config.tree import Block, Entry, Place, Scalar, printable, quote

_JOB = message_class("JobProto").DESCRIPTOR
_LAYER = message_class("LayerProto").DESCRIPTOR
_PHASES = {"train": "kTrain", "validation": "kVal", "val": "kVal", "test": "kTest"}
_STEP = re.compile(r"(\w+)(?:\[([0-9]{1,9})\])?")
_MAX_SKIPPED_ENTRIES = 16


def apply_override(job: Block, override: str) -> None:
    origin = f"--set {printable(override)}"
    path, equals, text = (part.strip() for part in override.partition("="))
    if not path or not equals:
        raise InputError(f"{origin}: expected PATH=VALUE, such as train_steps=100")
    if found := _find_layer(job, path, origin):
        layer, path = found
        _assign(layer, _LAYER, Place(layer), path, text, origin)
    else:
        _assign(job, _JOB, Place(), path, text, origin)
        if path == "epochs":
            job.entries = [entry for entry in job.entries if entry.name != "train_steps"]  # which would win


def can_apply(job: Block, override: str) -> bool:
    """Whether the path is a field of the job, or of a layer that is there now. Expanding a block adds layers."""
    path, layers = override_path(override), _layers_by_name(job)
    return _is_path(path, _JOB) or any(_names(head, layers) and _is_path(rest, _LAYER) for head, rest in _splits(path))


def override_path(override: str) -> str:
    return override.partition("=")[0].strip()


def _layers_by_name(job: Block) -> dict[str, list[Block]]:
    layers: dict[str, list[Block]] = {}
    for net in job.blocks("neuralnet"):
        for layer in net.blocks("layer"):
            for name in layer.texts("name"):
                layers.setdefault(name, []).append(layer)
    return layers


def _splits(path: str) -> list[tuple[str, str]]:
    """A layer's name may hold dots, so any dot may be the one that ends it."""
    splits = [(path[: dot.start()], path[dot.end() :]) for dot in re.finditer(r"\.", path)]
    return [(head, rest) for head, rest in splits if _STEP.fullmatch(rest.partition(".")[0])] or splits


def _names(selector: str, layers: dict[str, list[Block]]) -> bool:
    return selector in layers or selector.rpartition("@")[0] in layers


def _is_use(name: str, layers: dict[str, list[Block]]) -> bool:
    """Whether a block or a repeat of this name has been expanded into some of the layers."""
    return any(each.startswith(f"{name}.") for each in layers)


def _find_layer(job: Block, path: str, origin: str) -> tuple[Block, str] | None:
    """The layer that the path starts with and the rest of the path, or None if it starts with a field of the job."""
    layers, splits = _layers_by_name(job), _splits(path)
    matches = [(head, rest) for head, rest in splits if _names(head, layers)]
    if any(_is_path(rest, _LAYER) for _, rest in splits):  # then a misspelt layer of a block is not the use's field
        matches = [(head, rest) for head, rest in matches if _is_path(rest, _LAYER) or not _is_use(head, layers)]
    readings = [(head, rest) for head, rest in matches if _is_path(rest, _LAYER)]
    if len(readings) + _is_path(path, _JOB) > 1:
        raise InputError(f"{origin}: the path is ambiguous; name the layer by its position, as in neuralnet.layer[0]")
    if readings or (matches and not _is_path(path, _JOB)):
        head, rest = (readings or matches)[-1]
        return _pick_layer(layers, head, origin), rest
    if path in layers and path not in _JOB.fields_by_name:
        raise InputError(f"{origin}: {quote(path)} is a layer; expected one of its fields after a dot")
    if splits and re.split(r"[.\[]", path)[0] not in field_homes(_JOB):
        head = next((head for head, rest in splits if _is_path(rest, _LAYER)), splits[0][0])
        choices = [*layers, *(field.name for field in _JOB.fields if field.message_type)]
        raise InputError(f"{origin}: no layer or field is called {quote(head)}{suggest(head, choices)}")
    return None


def _is_path(path: str, descriptor: Any) -> bool:
    for step in path.split("."):
        if descriptor and has_free_fields(descriptor):
            return True
        field = descriptor and descriptor.fields_by_name.get(step.partition("[")[0])
        if not field:
            return False
        descriptor = field.message_type
    return True


def _pick_layer(layers: dict[str, list[Block]], selector: str, origin: str) -> Block:
    """The one layer that `name` or `name@phase` stands for."""
    if selector in layers:
        name, candidates = selector, layers[selector]
    else:
        name, _, phase = selector.rpartition("@")
        if phase not in _PHASES:
            raise InputError(f"{origin}: unknown phase {quote(phase)}{suggest(phase, _PHASES)}")
        candidates = [layer for layer in layers[name] if _is_in_phase(layer, phase)]
        if not candidates:
            raise InputError(f"{origin}: no layer {quote(name)} is in the {phase} phase")
    if len(candidates) > 1:
        choices = [
            quote(f"{name}@{phase}")
            for phase in ("train", "validation", "test")
            if sum(_is_in_phase(layer, phase) for layer in candidates) == 1
        ]
        advice = " or ".join(choices) or "its position, as in neuralnet.layer[0]"
        raise InputError(f"{origin}: {quote(selector)} is ambiguous: {len(candidates)} layers have it; write {advice}")
    return candidates[0]


def _is_in_phase(layer: Block, phase: str) -> bool:
    return _PHASES[phase] in phases_of(layer)


def _assign(block: Block, descriptor: Any, place: Place, path: str, text: str, origin: str) -> None:
    if has_free_fields(descriptor):
        if not path.isidentifier():
            raise place.error(origin, f"expected a field's name, found {quote(path)}")
        block.replace(Entry(origin, path, _read_free_values(text, origin)))
        return
    step, dot, rest = path.partition(".")
    field, index = _read_step(step, descriptor, place, origin)
    values = block.values(field.name)
    if index is not None:
        values = _grow(values, field, index, place, origin)
    if dot:
        if not field.message_type:
            raise place.error(origin, f"is a value, so it has no field {quote(rest)}", field.name)
        if field.is_repeated and index is None:
            raise place.error(origin, f"is a list; say which entry, as in {field.name}[0]", field.name)
        values = values or [Block(origin)]
        if isinstance(child := values[index or 0], Block):  # Anything else is the file's error, reported later.
            _assign(child, field.message_type, place.enter(field.name, child, index), rest, text, origin)
    elif index is None:
        values = _read_values(text, field, origin)
    else:
        values[index : index + 1] = _read_values(text, field, origin)
    block.replace(Entry(origin, field.name, values))


def _read_step(step: str, descriptor: Any, place: Place, origin: str) -> tuple[Any, int | None]:
    """The field and index in `name` or `name[index]`."""
    if not (match := _STEP.fullmatch(step)):
        raise place.error(origin, f"expected a field's name, perhaps with an index as in param[0], found {quote(step)}")
    name, index = match.groups()
    if not (field := descriptor.fields_by_name.get(name)):
        raise place.error(origin, describe_unknown_field(name, descriptor, _JOB))
    if index and not field.is_repeated:
        raise place.error(origin, "is not a list, so it takes no index", name)
    return field, int(index) if index else None


def _grow(values: list[Scalar | Block], field: Any, index: int, place: Place, origin: str) -> list[Scalar | Block]:
    """Makes room for `index`. Messages that may be empty can be skipped, so that param[1] needs no param[0]."""
    may_skip = field.message_type and not needed_fields(field.message_type)
    if index > len(values) + (_MAX_SKIPPED_ENTRIES if may_skip else 0):
        raise place.error(origin, f"index {index} is past the end of a list of {len(values)}", field.name)
    return values + [Block(origin) for _ in range(len(values), index + 1)]


def _read_free_values(text: str, origin: str) -> list[Scalar | Block]:
    """The field's type is not known yet, so what is no value in a job's syntax is a string, such as a path."""
    if "#" not in text or text.startswith(("[", "{", '"', "'")):
        with suppress(InputError):
            return parse_values(text, origin)
    return [Scalar(origin, text, quoted=None)]


def _read_values(text: str, field: Any, origin: str) -> list[Scalar | Block]:
    if field.cpp_type != field.CPPTYPE_STRING or text.removeprefix("[").lstrip().startswith(('"', "'")):
        return parse_values(text, origin)
    # An unquoted string is taken as it stands: a path may hold colons, spaces and backslashes.
    if field.is_repeated and text.startswith("[") and text.endswith("]"):
        return [Scalar(origin, item.strip(), quoted=None) for item in text[1:-1].split(",") if item.strip()]
    return [Scalar(origin, text, quoted=None)]
