"""Caffe's rules for bottoms and tops, which are stricter than the native ones."""

from collections.abc import Iterator, Sequence

from netconf.config.errors import MOST_COMPARISONS, InputError, suggest
from netconf.config.section import Section
from netconf.config.tree import quote

_ALIASING = ("Flatten", "Reshape", "Split")
_NEVER_IN_PLACE = ("AbsVal", *_ALIASING)
_NEED_NO_TOP = ("Silence", "HDF5Output", "Python")


def wiring_faults(layers: Sequence[Section], phase: str | None) -> Iterator[InputError]:
    """The faults among one state's layers. Messages name the `phase`, if it matters."""
    missing: set[str] = set()
    writers: dict[str, Section] = {}
    readers: dict[str, Section] = {}  # the first of each blob's current value
    for position, layer in enumerate(layers):
        for i, name in enumerate(layer.bottom):
            if name not in writers and name not in missing:
                suggests = len(missing) * len(writers) < MOST_COMPARISONS
                yield layer.error(_describe_missing(name, writers, layers[position:], phase, suggests), "bottom", i)
                missing.add(name)
            readers.setdefault(name, layer)
        for i, name in enumerate(layer.top):
            if layer.bottom[i : i + 1] != [name]:
                if name in writers:
                    text = f"layer {quote(writers[name].name)} already writes {quote(name)}; expected a new name"
                    yield layer.error(f"{text}, or that of the bottom in the same position", "top", i)
            elif layer.type in _NEVER_IN_PLACE:
                yield layer.error(f"{layer.type} cannot work in place; expected a new name", "top", i)
            elif readers.get(name, layer) is not layer:
                text = f"cannot change {quote(name)} in place after layer {quote(readers[name].name)} has read it"
                yield layer.error(f"{text}; expected a new name", "top", i)
            writers[name] = layer
            readers.pop(name, None)
    yield from _reads_of_overwritten_aliases(layers)


def _reads_of_overwritten_aliases(layers: Sequence[Section]) -> Iterator[InputError]:
    """In Caffe such a reader sees the changed values, and here it would not. Dropout changes nothing in a test."""
    aliases: dict[str, set[str]] = {}  # for each name, one set of the names that still agree on its memory
    overwriters: dict[str, Section] = {}
    for layer in layers:
        for i, name in enumerate(layer.bottom):
            if culprit := overwriters.pop(name, None):
                text = f"in Caffe, layer {quote(culprit.name)} overwrites {quote(name)} through an alias of it"
                yield layer.error(f"{text}, which is not supported; give that layer a top of its own", "bottom", i)
        if layer.type in _ALIASING and layer.bottom:
            group = aliases.setdefault(layer.bottom[0], {layer.bottom[0]})
            group.update(layer.top)
            aliases |= dict.fromkeys(layer.top, group)
        elif layer.type != "Dropout":
            for name in [top for top, bottom in zip(layer.top, layer.bottom) if top == bottom and top in aliases]:
                overwriters |= dict.fromkeys(aliases[name] - {name}, layer)
                aliases[name].clear()
                aliases[name].add(name)


def check_counts(layer: Section) -> None:
    if not layer.top and not layer.type.endswith("Loss") and layer.type not in _NEED_NO_TOP:
        raise layer.error("expected at least one, found none", "top")
    tops = len(layer.top) or int(layer.type.endswith("Loss"))
    for field, each, count in (("loss_weight", "top", tops), ("propagate_down", "bottom", len(layer.bottom))):
        if (found := len(getattr(layer, field))) not in (0, count):
            raise layer.error(f"expected {count}, one for each {each}, found {found}", field)


def _describe_missing(
    name: str, known: dict[str, Section], later: Sequence[Section], phase: str | None, suggests: bool
) -> str:
    text = f"no earlier layer{f' of the {phase} net' if phase else ''} has the top {quote(name)}"
    if writer := next((layer for layer in later if name in layer.top and name not in layer.bottom), None):
        return f"{text}; layers run in file order, and {quote(writer.name)} comes later"
    if not known:
        return f"{text}; expected a data layer, or an input with its shape"
    return text + suggest(name, known) if suggests else text
