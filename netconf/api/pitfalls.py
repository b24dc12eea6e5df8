"""Mistakes with which a job runs well and gives a plausible, wrong result. Each may be meant, so they only warn."""

from collections.abc import Iterator, Sequence
from contextlib import suppress

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.source import Source, shared_file_count
from netconf.layers.inputs import RecordInput
from netconf.layers.normalisation import BatchNorm
from netconf.net.graph import Graph
from netconf.train.evaluator import Evaluator

_SAMPLE = 64  # records that stand for a source
_MOST_SEARCHED_VALUES = 2**26
_LEAST_TELLING_VALUES = 16  # smaller records may well be equal by chance


def pitfalls(training: Graph | None, evaluators: Sequence[Evaluator]) -> list[str]:
    trained_on, found = training.data_layers if training else [], []
    with suppress(InputError):  # bad data is reported by whoever needs it
        for evaluator in (each for each in evaluators if each.enabled):
            found += [*_batch_statistics(evaluator), *_coverage(evaluator), *_overlap(evaluator, trained_on)]
        found += _sorted_labels(trained_on)
    return found


def _warning(section: Section, text: str, field: str | None = None) -> str:
    return f"warning: {section.error(text, field)}"


def _batch_statistics(evaluator: Evaluator) -> Iterator[str]:
    if layers := [each for each in evaluator.graph.layers if isinstance(each, BatchNorm) and each.mixes_samples]:
        others = f" (as do {len(layers) - 1} more layers)" * (len(layers) > 1)
        text = f"the {evaluator.name} net normalises by each batch's own statistics here{others}"
        advice = "leave out use_running_stats (Caffe's use_global_stats)"
        yield _warning(layers[0].spec, f"{text}, so its results depend on the batch's size and order; {advice}")


def _coverage(evaluator: Evaluator) -> Iterator[str]:
    for layer in evaluator.graph.data_layers[:1]:
        size, count = layer.declared_shape[0], layer.source.count
        read = evaluator.batch_count * size
        if read % count:
            effect = "each result is of only a part" if read < count else "some count more often than others"
            text = f"{evaluator.batch_count} batch(es) of {size} are {read:,} records, but {layer.source.name} has"
            exact = f"{count // size} batches" if count % size == 0 else "a batch size that divides it"
            advice = f"{exact} would cover it, as would a netconf job without {evaluator.count_field}"
            yield _warning(evaluator.graph.job, f"{text} {count:,}, so {effect}; {advice}", evaluator.count_field)


def _overlap(evaluator: Evaluator, trained_on: Sequence[RecordInput]) -> Iterator[str]:
    for layer, trained in zip(evaluator.graph.data_layers[:1], trained_on):
        tested, holdouts = layer.source, (layer.spec.store_conf.holdout, trained.spec.store_conf.holdout)
        if holdouts[0] and holdouts[0] == holdouts[1]:
            return
        if (shared := shared_file_count(tested, trained.source)) is None:
            overlaps = _same_origin(tested, trained.source, any(holdouts)) or _mostly_in(tested, trained.source)
            extent = ""
        else:
            overlaps, extent = shared > 0, f" ({shared:,} of its {tested.count:,} images)"
        if overlaps:
            text = f"the {evaluator.name} data {tested.name} overlaps the training data {trained.source.name}{extent}"
            yield _warning(layer.spec, f"{text}, so its results are too good; use other records, or a holdout")


def _same_origin(one: Source, other: Source, divided: bool) -> bool:
    """Whether both read one file, or copies of it. A part's fingerprint ends with that of its whole."""
    if not divided and one.count != other.count:
        return False
    return one.fingerprint.rpartition("-of-")[2] == other.fingerprint.rpartition("-of-")[2]


def _spread_over(source: Source) -> np.ndarray:
    return np.linspace(0, source.count - 1, min(source.count, _SAMPLE)).astype(np.int64)


def _mostly_in(part: Source, whole: Source) -> bool:
    """Whether `whole` has a quarter or more of a sample of `part`. Real data sets have a few duplicates."""
    size = int(np.prod(whole.shape))
    if part.streamed or whole.streamed or (part.shape, part.dtype) != (whole.shape, whole.dtype):
        return False
    if size < _LEAST_TELLING_VALUES or size * whole.count > _MOST_SEARCHED_VALUES:
        return False
    sample = part.read(_spread_over(part)).reshape(-1, size)
    wanted, found = {record.tobytes() for record in sample}, set()
    columns = np.argsort(-sample.std(axis=0))[:8]  # comparing a few values first spares looking at most records
    weights = np.random.default_rng(0).integers(2**31, size=len(columns))

    def keys(records: np.ndarray) -> np.ndarray:
        return records.take(columns, axis=1).astype(np.float32).view(np.int32) @ weights

    for numbers in np.array_split(np.arange(whole.count), 1 + size * whole.count // 2**22):
        records = whole.read(numbers).reshape(-1, size)
        found |= wanted & {record.tobytes() for record in records[np.isin(keys(records), keys(sample))]}
    return 4 * len(found) >= len(sample)


def _sorted_labels(layers: Sequence[RecordInput]) -> Iterator[str]:
    for layer in layers:
        source = layer.source
        if source.label_shape not in ((), (1,)) or source.count <= layer.declared_shape[0] or _shuffles(layer):
            continue
        labels = source.batch(_spread_over(source), 0).labels if source.labels is None else source.labels
        if labels is not None and _are_sorted(labels.ravel()):
            text = f"the labels of {source.name} are sorted and shuffling is off, so each batch has few of them"
            yield _warning(layer.spec, f"{text}; write shuffle: true, or shuffle the file")


def _shuffles(layer: RecordInput) -> bool:
    first = layer.order().indices(0, min(layer.source.count, _SAMPLE))
    return bool((np.diff(first) % layer.source.count != 1).any())


def _are_sorted(labels: np.ndarray) -> bool:
    """Rising, or with each class's records together."""
    steps, kinds = np.diff(labels), len(np.unique(labels))
    are_grouped = np.count_nonzero(steps) == kinds - 1 and len(labels) >= 4 * kinds
    return kinds > 1 and (are_grouped or (len(labels) >= _SAMPLE and bool((steps >= 0).all())))
