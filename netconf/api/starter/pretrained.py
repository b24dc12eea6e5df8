"""A trained net, taken apart for fine-tuning: its input, its body and its head."""

import copy
import re
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from netconf.api.models import bundled_models, model_path
from netconf.api.weights.hub import is_hub_address
from netconf.api.weights.trained import TrainedJob
from netconf.config.errors import InputError, suggest
from netconf.config.job import Job
from netconf.config.paths import exists, expand_home, suggest_file
from netconf.config.section import Section
from netconf.config.tree import printable
from netconf.interop.caffe.tidying import tidy
from netconf.layers.inputs import Entry
from netconf.layers.layer import Layer, Phase
from netconf.layers.registry import layer_classes
from netconf.net.wiring import layers_in
from netconf.train.checkpoint import Weights

_HEADS = ("kInnerProduct", "kConvolution")


@dataclass
class Pretrained:
    job: Job
    weights: list[Weights]
    entry: Section  # the input in testing
    body: list[Section]  # of all phases: what lies between the input and the head
    head: Section  # the last layer with weights

    @property
    def addresses(self) -> list[str]:
        """Of the weights, for `checkpoint_path`."""
        return [file.name if is_hub_address(file.name) else str(file.path.resolve()) for file in self.weights]

    @property
    def input_name(self) -> str:
        return _outputs(self.entry)[0]

    @property
    def saved_names(self) -> set[str]:
        """A new layer with one of these would be given saved weights."""
        saved = {re.split(r"[/.](?=[^/.]*$)", name)[0] for file in self.weights for name in file.names}
        return saved | {spec.name for spec in self.job.conf.neuralnet.layer}

    def body_and_head(self) -> tuple[list[Any], Any]:
        """As messages, without what goes without saying."""
        message, specs = copy.deepcopy(self.job.conf.message), self.job.conf.neuralnet.layer
        if self.job.foreign:
            tidy(self.job.conf, message)
        layers = dict(zip(specs, message.neuralnet.layer))
        sources = _sources(self.job.conf, "train") | _sources(self.job.conf, "test")
        kept = [*self.body, self.head]
        for before, spec in zip([None, *kept], kept):
            if before is None or specs[specs.index(spec) - 1] is not before or before.include or before.exclude:
                layers[spec].srclayers[:] = sources[spec]
            layers[spec].ClearField("loss_weight")
            if "kTest" in spec.include and "kVal" not in spec.include:
                layers[spec].include.append("kVal")
        return [layers[spec] for spec in self.body], layers[self.head]


def open_pretrained(name: str, weights: Sequence[str]) -> Pretrained:
    trained = TrainedJob(_path_of(name), weights)
    if not trained.files:
        raise InputError(f"--from: {printable(name)} has no trained weights; pass them with --weights")
    conf = trained.conf
    head = _head(conf, name)
    needed = _leading_to(head, _sources(conf, "test"))
    entries = [spec for spec in needed if issubclass(_class(spec), Entry)] or _training_entries(conf, head)
    if len(entries) != 1:
        raise InputError(f"--from: expected a net with one input, found {len(entries)} in {printable(name)}")
    training = _sources(conf, "train")
    needed += _leading_to(next((spec for spec in training if spec.name == head.name), head), training)
    body = [spec for spec in conf.neuralnet.layer if spec in needed and not issubclass(_class(spec), Entry)]
    return Pretrained(trained.opened.job, trained.files, entries[0], body, head)


def _path_of(name: str) -> Path:
    if exists(path := expand_home(name)):
        return path
    if name not in (models := bundled_models()):
        advice = suggest_file([path]) or suggest(name, [each for each in models if _is_pretrained(each)])
        raise InputError(f"--from: {printable(name)} is neither a file nor a bundled model{advice}")
    return model_path(name)


def _is_pretrained(model: str) -> bool:
    return "\ncheckpoint_path:" in model_path(model).read_text(encoding="utf-8")


def _class(spec: Section) -> type[Layer]:
    return layer_classes().get(spec.type, Layer)


def _outputs(spec: Section) -> list[str]:
    return spec.outputs or [spec.name]


def _sources(conf: Section, phase: Phase) -> dict[Section, list[str]]:
    """What each layer reads. A graph would know, but cannot be built where the net's own data is missing."""
    specs = layers_in(conf, phase)
    previous = [[], *(_outputs(spec)[:1] for spec in specs)]
    return {spec: spec.srclayers or names * bool(_class(spec).source_count[1]) for spec, names in zip(specs, previous)}


def _leading_to(last: Section, sources: dict[Section, list[str]], first_only: bool = False) -> list[Section]:
    """The layers that `last` depends on, the nearest first."""
    specs, found = list(sources), []
    wanted = set(sources.get(last, [])[: 1 if first_only else None])
    for spec in reversed(specs[: specs.index(last)] if last in sources else []):
        if wanted & {*_outputs(spec)} or any(name.startswith(f"{spec.name}[") for name in wanted):
            wanted = wanted.difference(_outputs(spec)).union(sources[spec])
            found.append(spec)
    return found


def _training_entries(conf: Section, head: Section) -> list[Section]:
    return [spec for spec in _leading_to(head, _sources(conf, "train")) if issubclass(_class(spec), Entry)]


def _head(conf: Section, name: str) -> Section:
    """The last layer with weights before the main loss, or else before the last softmax, or else before the end."""
    sources = _sources(conf, "test")

    def rank(spec: Section) -> tuple[float, bool]:
        return max(spec.loss_weight or [1]) * _class(spec).is_loss, "Softmax" in spec.type

    for last in sorted(sources, key=rank)[::-1]:
        if heads := [spec for spec in (last, *_leading_to(last, sources, first_only=True)) if spec.type in _HEADS]:
            return heads[0]
    raise InputError(f"--from: expected an inner product or a convolution to replace, found none in {printable(name)}")
