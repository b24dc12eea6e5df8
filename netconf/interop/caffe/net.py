"""Translates a Caffe net into a native one. What is particular to a layer type is in layers/."""

import itertools
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

from netconf.config.errors import MAX_PROBLEMS, Problems
from netconf.config.section import Section
from netconf.config.tree import Block, Scalar
from netconf.interop.caffe.fields import to_block
from netconf.interop.caffe.reading import describe_unknown_type
from netconf.interop.caffe.registry import Fields, translators
from netconf.interop.caffe.sharing import Use, describe_params
from netconf.interop.caffe.states import State, is_present
from netconf.interop.caffe.wiring import check_counts, wiring_faults
from netconf.layers.inputs import Entry
from netconf.layers.layer import Layer, Phase
from netconf.layers.registry import layer_classes
from netconf.net.wiring import PHASES

_BEHAVIOURS = {"TRAIN": "kTrain", "TEST": "kTest"}


@dataclass
class _Translated:
    """A Caffe layer, and the native layers that stand for it in some phases."""

    layer: Section
    phases: list[Phase]
    parts: list[Fields]


def translate_net(net: Section, states: Mapping[Phase, State], uses_all: bool = True) -> Block:
    """A NetProto with each phase's layers. Unless the job `uses_all` phases, one sound phase is enough."""
    problems, translated = Problems(), []
    present: dict[Phase, list[Section]] = {phase: [] for phase in states}
    for layer in net.layer:
        with problems.collect():
            phases = [phase for phase, state in states.items() if is_present(layer, state)]
            for phase in phases:
                present[phase].append(layer)
            for behaviour, alike in _by_behaviour(layer, phases, states).items():
                parts = [part | {"behave_as": behaviour} for part in _native_layers(layer, net.force_backward)]
                translated.append(_Translated(layer, alike, parts))
    has_rules = any(layer.include or layer.exclude for layer in net.layer)
    searches = (wiring_faults(present[phase], states[phase].phase if has_rules else None) for phase in states)
    faults = [list(itertools.islice(search, MAX_PROBLEMS + 1)) for search in searches]
    if uses_all or all(faults):
        for fault in next(filter(None, faults), []):  # the other phases would repeat most of them
            problems.add(fault)
    problems.raise_any()
    _name_layers(translated)
    training_first = sorted(translated, key=lambda each: "train" not in each.phases)
    describe_params([use for each in training_first for use in _param_uses(each)])
    layers = [block for each in translated for block in _blocks(each, states)]
    return to_block({"layer": layers, "report_outputs": True}, net.origin)


def _by_behaviour(layer: Section, phases: list[Phase], states: Mapping[Phase, State]) -> dict[str | None, list[Phase]]:
    """The phases, by the `behave_as` that the layer needs in them."""
    groups = defaultdict(list)
    for phase in phases:
        wanted = layer.phase if layer.has("phase") else states[phase].phase
        is_usual = not layer.has("phase") and (wanted == "TRAIN") == (phase == "train")
        groups[None if is_usual else _BEHAVIOURS[wanted]].append(phase)
    return groups


def _native_layers(layer: Section, force_backward: bool) -> list[Fields]:
    if not layer.has("type"):
        raise layer.error('missing; expected a string such as "Convolution"', "type")
    if layer.type not in translators():
        raise layer.error(describe_unknown_type(layer.type), "type")
    if layer.blobs:
        raise layer.error("weights written in a net's text are not supported; expected them in a caffemodel", "blobs")
    check_counts(layer)
    result = translators()[layer.type](layer)
    parts = [  # copies, since a translator may give the same dict twice
        part | {"param": [dict(param) for param in part.get("param") or ()]}
        for part in (result if isinstance(result, list) else [result])
    ]
    weights = dict(zip(layer.top, layer.loss_weight))
    stops_gradients = not force_backward and not all(layer.propagate_down)
    for part in parts:
        sources, outputs = part.setdefault("srclayers", layer.bottom), part.setdefault("outputs", layer.top)
        if not sources and _class_of(part).source_count[0]:
            raise layer.error("expected at least one, found none", "bottom")
        if layer.loss_weight:
            part["loss_weight"] = [weights.get(name, 0) for name in outputs] if layer.top else layer.loss_weight
        if stops_gradients:
            passes = dict(zip(layer.bottom, layer.propagate_down))
            by_name = [passes.get(name, True) for name in sources]
            part["propagate_down"] = layer.propagate_down if sources == layer.bottom else by_name
    if len(layer.param) > (count := len(_own_params(parts))):
        raise layer.error(f"expected at most {count}, one for each blob, found {len(layer.param)}", "param", count)
    return parts


def _class_of(part: Fields) -> type[Layer]:
    return layer_classes().get(part["type"], Layer)


def _own_params(parts: list[Fields]) -> list[tuple[Fields, int]]:
    """Where each of the Caffe layer's blobs is: the native layer, and the position in it."""
    return [(part, i) for part in parts for i, param in enumerate(part["param"]) if "share_from" not in param]


def _param_uses(each: _Translated) -> Iterator[Use]:
    for written, (part, i) in zip(each.layer.param, _own_params(each.parts)):
        yield Use((part["name"], i), written, part["param"][i])


def _name_layers(translated: list[_Translated]) -> None:
    """Names are unique within a phase. An input is named after its blob, and a repeated name becomes `name#2`."""
    taken: set[tuple[str, Phase]] = set()
    numbers: dict[tuple, Iterator[int]] = defaultdict(lambda: itertools.count(1))  # no name is tried twice
    blobs = {name for each in translated for name in each.layer.top}
    parts = [(each, part) for each in translated for part in each.parts]
    inputs = [(each, part) for each, part in parts if issubclass(_class_of(part), Entry) and part["outputs"]]
    others = [(each, part) for each, part in parts if not issubclass(_class_of(part), Entry) or not part["outputs"]]
    for each, part in inputs:
        part["name"] = part["outputs"][0]
        taken.update((part["name"], phase) for phase in each.phases)
    for each, part in sorted(others, key=lambda pair: pair[1] is not pair[0].parts[0]):
        wish = part.get("name") or each.layer.name or each.layer.type
        for n in numbers[wish, tuple(each.phases), bool(part["outputs"])]:
            name = f"{wish}#{n}" if n > 1 else wish
            hides_a_blob = not part["outputs"] and name in blobs  # its output would take the layer's name
            if not hides_a_blob and taken.isdisjoint((name, phase) for phase in each.phases):
                break
        part["name"] = name
        taken.update((name, phase) for phase in each.phases)


def _blocks(each: _Translated, phases: Collection[Phase]) -> Iterator[Block]:
    layer = each.layer
    is_everywhere = len(each.phases) == len(phases) and {"train", "test"} <= set(phases)
    include = [] if is_everywhere else [PHASES[phase] for phase in each.phases]
    lines = {name: layer.origin_of("bottom", i) for i, name in enumerate(layer.bottom)}
    for part in each.parts:
        sources = [Scalar(lines.get(name, layer.origin), name, quoted=True) for name in part["srclayers"]]
        block = to_block(part | {"srclayers": sources, "include": include}, layer.origin)
        block.translated_from = layer
        yield block
