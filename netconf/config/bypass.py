"""Takes the layers with `enabled: false` out of a net, and gives their readers what they would have read."""

from dataclasses import replace

from netconf.config.layer_trees import PHASES, changed, is_disabled, name_of, only_in, phases_of
from netconf.config.tree import Block, Entry, Place, Scalar

_Sources = tuple[str | None, ...]  # None where nothing is there to be read


def bypass_disabled_layers(net: Block) -> None:
    disabled = {id(layer) for layer in net.blocks("layer") if is_disabled(layer)}
    if not disabled:
        return
    phases = {phase: _Phase(net, phase, disabled) for phase in PHASES}
    layers: list[Scalar | Block] = []
    for layer in net.values("layer"):
        if isinstance(layer, Scalar):  # the reader reports it
            layers.append(layer)
        elif id(layer) not in disabled:
            layers += _rewired(layer, {phase: phases[phase].sources_of(layer) for phase in phases_of(layer)})
    net.replace(Entry(net.origin, "layer", layers))


class _Phase:
    """What each name stands for in one phase's net."""

    def __init__(self, net: Block, phase: str, disabled: set[int]) -> None:
        self._stands_for: dict[str, str | None] = {}
        self._before: dict[int, tuple[str | None, str | None]] = {}  # the previous output, and the previous real one
        named: dict[str, Block] = {}
        previous = real = None
        for layer in (each for each in net.blocks("layer") if phase in phases_of(each)):
            twin = named.setdefault(name_of(layer), layer)
            if twin is not layer and disabled & {id(twin), id(layer)}:
                text = "an earlier layer has this name; rename it, or give each its phase with include"
                raise Place(layer).error(layer.origin, text, "name")
            output = [*layer.texts("outputs"), name_of(layer)][0]
            if id(layer) in disabled:
                self._stands_for[output] = [*layer.texts("srclayers"), previous][0]
            else:
                self._before[id(layer)], real = (previous, real), output
            previous = output

    def sources_of(self, layer: Block) -> _Sources:
        """Empty if the layer can go on reading the one before it."""
        if any(entry.name == "srclayers" for entry in layer.entries):
            return tuple(map(self._resolved, layer.texts("srclayers")))
        previous, real = self._before[id(layer)]
        source = self._resolved(previous) if previous else None
        return () if source == real else (source,)

    def _resolved(self, source: str) -> str | None:
        name, bracket, part = (source, "", "") if source in self._stands_for else source.partition("[")
        passed: set[str] = set()
        found: str | None = name
        while found in self._stands_for and found not in passed:
            passed.add(found)
            found = self._stands_for[found]
        self._stands_for |= dict.fromkeys(passed, found)  # so that a long chain is walked once
        return found and found + bracket + part


def _rewired(layer: Block, by_phase: dict[str, _Sources]) -> list[Block]:
    """The layer with these sources: one for each group of phases in which they are the same."""
    groups: dict[_Sources, list[str]] = {}
    for phase, sources in by_phase.items():
        if None not in sources:  # such a phase has no data, so its net is never built
            groups.setdefault(sources, []).append(phase)
    if by_phase and not groups:
        text = "it reads a block's input or a disabled layer, but no layer comes before that; give that one srclayers"
        raise Place(layer).error(layer.origin, text, "srclayers")
    if len(groups) <= 1:
        return [_reading(layer, next(iter(groups), ()))]
    return [only_in(_reading(layer, sources), phases) for sources, phases in groups.items()]


def _reading(layer: Block, sources: _Sources) -> Block:
    written = layer.values("srclayers") or [Scalar(layer.origin, "", quoted=None)]
    scalars = [each for each in written if isinstance(each, Scalar)]
    if not sources or len(scalars) < len(written):
        return layer
    values: list[Scalar | Block] = [replace(each, text=str(source)) for each, source in zip(scalars, sources)]
    return changed(layer, Entry(scalars[0].origin, "srclayers", values))
