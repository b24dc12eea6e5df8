"""Choosing a phase's layers, finding their sources, and putting them in an order that they can run in."""

import graphlib
import heapq
from typing import NamedTuple

from netconf.config.errors import Problems, suggest
from netconf.config.section import Section
from netconf.layers.inputs import Entry
from netconf.layers.layer import Layer, Phase
from netconf.layers.registry import class_of

PHASES: dict[Phase, str] = {"train": "kTrain", "validation": "kVal", "test": "kTest"}


class Wired(NamedTuple):
    spec: Section
    layer_class: type[Layer]
    sources: list[str]


def layers_in(job: Section, phase: Phase) -> list[Section]:
    name = PHASES[phase]
    return [s for s in job.neuralnet.layer if (name in s.include if s.include else name not in s.exclude)]


def has_own_data(job: Section, phase: Phase) -> bool:
    """Whether a data layer serves this phase and not training. Only then is there something to evaluate."""
    training = set(layers_in(job, "train"))
    own = (spec for spec in layers_in(job, phase) if spec.has("store_conf") and spec not in training)
    # `exclude: kTrain` marks test data; it means validation data too only if the job asks for validation.
    return any(phase == "test" or spec.include or job.validate_steps or job.validate_freq for spec in own)


def wire(job: Section, phase: Phase, problems: Problems) -> list[Wired]:
    """The layers that can be wired, sources first and otherwise in file order. The others' faults go to `problems`."""
    specs = _by_name(job, phase, problems)
    wired: dict[str, Wired] = {}
    previous: str | None = None
    for name, spec in specs.items():
        with problems.collect():
            layer_class = class_of(spec)
            implied = [previous] if previous is not None and not issubclass(layer_class, Entry) else []
            wired[name] = Wired(spec, layer_class, spec.srclayers or implied)
        previous = name
        for i, source in enumerate(spec.srclayers):
            if source not in specs:
                problems.add(spec.error(_missing(job, phase, source, specs.keys() - {name}), "srclayers", i))
    return _sources_first(wired, problems)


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


def _missing(job: Section, phase: Phase, name: str, present: set[str]) -> str:
    if any(spec.name == name for spec in job.neuralnet.layer):
        return f"layer {name!r} is not in the {phase} net; check its include or exclude"
    return f"no layer is named {name!r}{suggest(name, sorted(present))}"


def _sources_first(wired: dict[str, Wired], problems: Problems) -> list[Wired]:
    sorter = graphlib.TopologicalSorter({name: [s for s in each.sources if s in wired] for name, each in wired.items()})
    try:
        sorter.prepare()
    except graphlib.CycleError as error:
        cycle = error.args[1]
        path = " -> ".join(map(repr, cycle))
        problems.add(wired[cycle[0]].spec.error(f"the layers form a cycle: {path}", "srclayers"))
    position = {name: i for i, name in enumerate(wired)}
    ready: list[tuple[int, str]] = []
    ordered = []
    while sorter.is_active():
        for name in sorter.get_ready():
            heapq.heappush(ready, (position[name], name))
        _, name = heapq.heappop(ready)
        ordered.append(wired[name])
        sorter.done(name)
    return ordered
