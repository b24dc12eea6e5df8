"""Choosing a phase's layers, finding their sources, and putting them in an order that they can run in."""

import graphlib
import heapq
from collections import Counter

from netconf.config.errors import MOST_COMPARISONS, Problems, suggest
from netconf.config.section import Section
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Context, Layer, Phase
from netconf.layers.registry import class_of, layer_classes
from netconf.layers.text import Feedback, RNNDummy
from netconf.net.naming import part_reused_names, with_detached_sources
from netconf.net.unrolling import Unroller, Wiring, shift_of

PHASES: dict[Phase, str] = {"train": "kTrain", "validation": "kVal", "test": "kTest"}


def layers_in(job: Section, phase: Phase) -> list[Section]:
    name = PHASES[phase]
    return [s for s in job.neuralnet.layer if (name in s.include if s.include else name not in s.exclude)]


def generates(job: Section, phase: Phase) -> bool:
    """Whether this phase's net feeds itself."""
    return any(spec.type == "kRNNDummy" for spec in layers_in(job, phase))


def has_own_data(job: Section, phase: Phase) -> bool:
    """Whether there is something to evaluate: a data layer serves this phase and not training, or nothing trains."""
    training = set(layers_in(job, "train"))
    classes = {spec: layer_classes().get(spec.type, Layer) for spec in job.neuralnet.layer}
    data = [spec for spec in layers_in(job, phase) if issubclass(classes[spec], RecordInput | RNNDummy)]
    if phase == "test" and not (job.has("train_steps") or job.has("epochs")) and job.test_steps:
        return bool(data)
    # `exclude: kTrain` marks test data; it means validation data too only if the job asks for validation.
    asked = phase == "test" or job.validate_steps or job.validate_freq
    feeds_itself = phase == "test" and generates(job, phase)
    own = [spec for spec in data if spec not in training or spec.store_conf.holdout or feeds_itself]
    return any(asked or spec.include for spec in own)


def wire(context: Context, problems: Problems) -> Wiring:
    """The layers that can be wired, sources first and otherwise in file order. The others' faults go to `problems`."""
    specs = _by_name(context.job, context.phase, problems)
    wiring: Wiring = {}
    previous: list[str] = []
    for name, spec in specs.items():
        with problems.collect():
            layer = class_of(spec)(spec, context)
            wiring[layer] = list(layer.forward_sources(spec.srclayers or (previous if layer.source_count[1] else [])))
        previous = spec.outputs[:1] or [name]
    known = {name for spec in specs.values() for name in spec.outputs or [spec.name]}
    known |= {name for layer in wiring for name in layer.output_names}
    unknown = [(spec, i) for spec in specs.values() for i, source in enumerate(spec.srclayers) if source not in known]
    for count, (spec, i) in enumerate(unknown):
        choices = known - {spec.name} if count * len(known) < MOST_COMPARISONS else set()
        problems.add(spec.error(_missing(context, spec.srclayers[i], choices), "srclayers", i))
    for dummy in [layer for layer in wiring if isinstance(layer, RNNDummy) and layer.conf.dynamic_srclayer]:
        if dummy.conf.dynamic_srclayer not in known:
            problems.add(dummy.conf.error(_missing(context, dummy.conf.dynamic_srclayer, known), "dynamic_srclayer"))
        wiring[Feedback(dummy)] = [dummy.conf.dynamic_srclayer]
    part_reused_names(wiring)
    _deal_out_parts(wiring, problems)
    return with_detached_sources(_sources_first(Unroller(wiring, problems).wiring, problems))


def _by_name(job: Section, phase: Phase, problems: Problems) -> dict[str, Section]:
    specs: dict[str, Section] = {}
    for spec in layers_in(job, phase):
        if spec.include and spec.exclude:
            problems.add(spec.error("expected include or exclude, found both", "exclude"))
        if specs.setdefault(spec.name, spec) is not spec:
            hint = "rename it, or give each its phase with include"
            problems.add(spec.error(f"an earlier layer of the {phase} net has this name; {hint}", "name"))
    if not specs:
        problems.add(job.neuralnet.error(f"expected at least one layer in the {phase} net, found none"))
    return specs


def _missing(context: Context, name: str, present: set[str]) -> str:
    for spec in layers_in(context.job, context.phase):
        if spec.name == name:
            return f"expected an output, found the name of a layer whose outputs are {spec.outputs}"
    if any(spec.name == name for spec in context.job.neuralnet.layer):
        return f"layer {name!r} is not in the {context.phase} net; check its include or exclude"
    return f"no layer is named {name!r}{suggest(name, sorted(present))}"


def _deal_out_parts(wiring: Wiring, problems: Problems) -> None:
    """Readers that name a layer with several outputs get one each, in the order in which they run."""
    parts = {
        layer.name: layer.output_names
        for layer in wiring
        if not layer.spec.outputs and layer.default_output_names() not in ([], [layer.name])
    }
    if not parts:
        return
    present = {
        layer: [name for i, name in enumerate(names) if not shift_of(layer, i)] for layer, names in wiring.items()
    }
    dealt: Counter[str] = Counter()
    for layer in _sources_first(present, Problems()):
        for i, name in enumerate(wiring[layer]):
            if name in parts and dealt[name] < len(parts[name]):
                wiring[layer][i] = parts[name][dealt[name]]
                dealt[name] += 1
            elif name in parts:
                text = f"all {dealt[name]} parts of {name!r} have a reader; name one, such as {parts[name][0]!r}"
                problems.add(layer.spec.error(text, "srclayers", i))


def _sources_first(wiring: Wiring, problems: Problems) -> Wiring:
    layers = list(wiring)
    position = {layer.name: i for i, layer in enumerate(layers)}  # as a whole, before its parts are dealt out
    position |= {name: i for i, layer in enumerate(layers) for name in layer.output_names}
    sorter = graphlib.TopologicalSorter(
        {i: [position[s] for s in wiring[each] if s in position] for i, each in enumerate(layers)}
    )
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = [layers[i] for i in error.args[1]]
        path = " -> ".join(repr(layer.name) for layer in cycle)
        problems.add(cycle[0].spec.error(f"the layers form a cycle: {path}", "srclayers"))
    ready: list[int] = []
    ordered: Wiring = {}
    while sorter.is_active():
        for i in sorter.get_ready():
            heapq.heappush(ready, i)
        sorter.done(first := heapq.heappop(ready))
        ordered[layers[first]] = wiring[layers[first]]
    return ordered
