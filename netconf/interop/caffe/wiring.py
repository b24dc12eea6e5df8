"""Caffe's rules for bottoms and tops, which are stricter than the native ones."""

from collections.abc import Iterator, Sequence

from netconf.config.errors import InputError, suggest
from netconf.config.section import Section
from netconf.config.tree import quote

_NEVER_IN_PLACE = ("AbsVal", "Flatten", "Reshape", "Split")
_NEED_NO_TOP = ("Silence", "HDF5Output", "Python")


def wiring_faults(layers: Sequence[Section], phase: str) -> Iterator[InputError]:
    """The faults among one state's layers."""
    writers: dict[str, Section] = {}
    readers: dict[str, Section] = {}  # the first of each blob's current value
    for position, layer in enumerate(layers):
        for i, name in enumerate(layer.bottom):
            if name not in writers:
                yield layer.error(_describe_missing(name, writers, layers[position:], phase), "bottom", i)
                writers[name] = layer  # once is enough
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


def check_counts(layer: Section) -> None:
    if not layer.top and not layer.type.endswith("Loss") and layer.type not in _NEED_NO_TOP:
        raise layer.error("expected at least one, found none", "top")
    tops = len(layer.top) or int(layer.type.endswith("Loss"))
    for field, each, count in (("loss_weight", "top", tops), ("propagate_down", "bottom", len(layer.bottom))):
        if (found := len(getattr(layer, field))) not in (0, count):
            raise layer.error(f"expected {count}, one for each {each}, found {found}", field)


def _describe_missing(name: str, known: dict[str, Section], later: Sequence[Section], phase: str) -> str:
    text = f"no earlier layer of the {phase} net has the top {quote(name)}"
    if writer := next((layer for layer in later if name in layer.top and name not in layer.bottom), None):
        return f"{text}; layers run in file order, and {quote(writer.name)} comes later"
    if not known:
        return f"{text}; expected a data layer, or an input with its shape"
    return text + suggest(name, known)
