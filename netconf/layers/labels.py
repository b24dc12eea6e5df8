"""Where a layer's labels come from, which values they may have, and how a loss averages over them."""

import math

from netconf.config.section import Section
from netconf.layers.blob import Blob, Classifier
from netconf.layers.layer import Layer
from netconf.plan.expr import TRUE, Expr, Kind, Term, cast
from netconf.plan.functions import equal, maximum, where
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


def find_labels(layer: Layer, index: int, count: int, unit: str) -> Blob:
    """The `count` labels in a source. A data layer stands for those that it carries, unless it names its outputs."""
    source = layer.sources[index]
    is_named = source.producer and source.producer.spec.outputs
    candidates = [source, source.labels] if is_named else [source.labels, source]
    for blob in candidates:
        if blob and blob.tensor.size == count:
            layer.label_source = None if blob is source else index
            return blob
    expected = f"{count} labels, one for each {unit}"
    if source.labels:
        text = f"expected {expected}, but those of {source.name!r} have shape {source.labels.shape}"
        raise layer.spec.error(text, "srclayers", index)
    raise layer.source_error(f"a data layer that has labels, or {expected}", index)


def expect_labels(blob: Blob, reader: Layer, count: int) -> None:
    """Has the blob checked against `count` classes, bar any label that the reader ignores."""
    blob.expect_labels(Classifier(reader, count), {reader.conf.ignore_label} if ignores_a_label(reader.conf) else set())


def ignores_a_label(conf: Section) -> bool:
    return "ignore_label" in conf.written()


def weighs_samples_unevenly(conf: Section) -> bool:
    """Whether the result for a batch may be other than the mean of those for its samples."""
    return ignores_a_label(conf) or "averaging" in conf.written()


class Positions:
    """The places that each have a label, less those whose label the settings ignore."""

    def __init__(self, plan: Plan, conf: Section, labels: Tensor, sample_shape: Shape) -> None:
        self._plan, self._labels, self._samples = plan, labels, math.prod(sample_shape)
        self._ignored = equal(cast(labels, Kind.INDEX), conf.ignore_label) if ignores_a_label(conf) else None

    def masked(self, value: Term) -> Expr:
        """`value`, or 0 at an ignored position."""
        return where(TRUE, value, 0.0) if self._ignored is None else where(self._ignored, 0.0, value)

    def total(self, value: Term) -> Expr:
        return self._plan.sum(self.masked(value), self._labels.axes)

    def share(self, averaging: str = "OVER_COUNTED") -> Term:
        """The weight of one position in an average."""
        if averaging == "OVER_COUNTED" and self._ignored is not None:
            return self._plan.store(1 / maximum(self.total(1), 1))
        return 1 / {"OVER_SAMPLES": self._samples, "NO_AVERAGING": 1}.get(averaging, self._labels.size)
