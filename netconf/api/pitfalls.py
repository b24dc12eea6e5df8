"""Mistakes with which a job runs well and gives a plausible, wrong result. Each may be meant, so they only warn."""

import math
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
_LEAST_TELLING_VALUES = 16  # smaller records, and a table's, may well be equal by chance


def pitfalls(training: Graph | None, evaluators: Sequence[Evaluator]) -> list[str]:
    trained_on, found = training.data_layers if training else [], []
    with suppress(InputError):  # bad data is reported by whoever needs it
        for evaluator in (each for each in evaluators if each.enabled):
            found += [*_batch_statistics(evaluator), *_coverage(evaluator), *_overlap(evaluator, trained_on)]
        found += _sorted_labels(training) if training else ()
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
            advice += " (Caffe's test_iter)" * (evaluator.graph.phase == "test")
            yield _warning(evaluator.graph.job, f"{text} {count:,}, so {effect}; {advice}", evaluator.count_field)


def _overlap(evaluator: Evaluator, trained_on: Sequence[RecordInput]) -> Iterator[str]:
    if not (trained_on and evaluator.graph.data_layers):
        return
    layer, trained = (max(each, key=_record_size) for each in (evaluator.graph.data_layers, trained_on))
    tested, holdouts = layer.source, (layer.spec.store_conf.holdout, trained.spec.store_conf.holdout)
    is_divided, extent = holdouts[0] == holdouts[1] > 0, ""
    if (shared := shared_file_count(tested, trained.source)) is not None:
        overlaps, extent = shared > 0, f" ({shared:,} of its {tested.count:,} images)"
    elif _same_origin(tested, trained.source, any(holdouts)):
        overlaps = not is_divided
    else:
        overlaps = _mostly_in(tested, trained.source)
    if overlaps:
        text = f"the {evaluator.name} data {tested.name} overlaps the training data {trained.source.name}{extent}"
        advice = "remove the copies" if is_divided else "use other records, or a holdout"
        yield _warning(layer.spec, f"{text}, so its results are too good; {advice}")


def _record_size(layer: RecordInput) -> int:
    return math.prod(layer.source.shape)


def _same_origin(one: Source, other: Source, divided: bool) -> bool:
    """Whether both read one file, or copies of it. A part's fingerprint ends with that of its whole."""
    if not divided and one.count != other.count:
        return False
    return one.fingerprint.rpartition("-of-")[2] == other.fingerprint.rpartition("-of-")[2]


def _spread_over(source: Source) -> np.ndarray:
    return np.linspace(0, source.count - 1, min(source.count, _SAMPLE)).astype(np.int64)


def _mostly_in(part: Source, whole: Source) -> bool:
    """Whether `whole` has a quarter more of a sample of `part` than chance explains. Real data has a few duplicates."""
    size = math.prod(whole.shape)
    if part.streamed or whole.streamed or (math.prod(part.shape), part.dtype) != (size, whole.dtype):
        return False
    if size * whole.count > _MOST_SEARCHED_VALUES:
        return False
    found = np.mean(_occurrences(part, whole) > 0)
    if found >= 0.25 and (size < _LEAST_TELLING_VALUES or whole.fitted):
        found -= 2 * np.mean(_occurrences(whole, whole) > 1)  # how often its own records recur
    return bool(found >= 0.25)


def _occurrences(part: Source, whole: Source) -> np.ndarray:
    """How often `whole` has each record of a sample of `part`."""
    size = math.prod(whole.shape)
    sample = part.read(_spread_over(part)).reshape(-1, size)
    columns = np.argsort(-sample.std(axis=0))[:8]  # comparing a few values first spares looking at most records
    weights = np.random.default_rng(0).integers(2**31, size=len(columns))

    def keys(records: np.ndarray) -> np.ndarray:
        return records.take(columns, axis=1).astype(np.float32).view(np.int32) @ weights

    def as_wholes(records: np.ndarray) -> np.ndarray:
        return np.ascontiguousarray(records).view(f"V{size * records.itemsize}").ravel()

    counts, wanted = np.zeros(len(sample), np.int64), as_wholes(sample)
    for numbers in np.array_split(np.arange(whole.count), 1 + size * whole.count // 2**22):
        records = whole.read(numbers).reshape(-1, size)
        alike = np.sort(as_wholes(records[np.isin(keys(records), keys(sample))]))
        counts += np.searchsorted(alike, wanted, "right") - np.searchsorted(alike, wanted)
    return counts


def _sorted_labels(graph: Graph) -> Iterator[str]:
    targets = {blob for layer in graph.layers if layer.is_loss for blob in layer.sources[1:]}
    for layer in graph.data_layers:
        source = layer.source
        if source.count <= layer.declared_shape[0] or _shuffles(layer):
            continue
        labels = _labels_in(source, is_target=layer.outputs[0] in targets)
        if labels is not None and _are_sorted(labels):
            text = f"the labels of {source.name} are sorted and shuffling is off, so each batch has few of them"
            yield _warning(layer.spec, f"{text}; write shuffle: true, or shuffle the file")


def _labels_in(source: Source, is_target: bool) -> np.ndarray | None:
    """One number for each record, or for a sample. Caffe's HDF5Data has them as the records of another layer."""
    shape = source.shape if is_target and source.label_shape is None else source.label_shape
    if shape is None or math.prod(shape) > max(shape, default=1):
        return None
    if (labels := source.labels) is None:
        sample = source.batch(_spread_over(source), 0)
        labels = sample.data if sample.labels is None else sample.labels
    rows = labels.reshape(len(labels), -1)
    if rows.shape[1] == 1:
        return rows.ravel()
    is_one_hot = (np.count_nonzero(rows, axis=1) == 1).all()
    return rows.argmax(axis=1) if is_one_hot else None


def _shuffles(layer: RecordInput) -> bool:
    first = layer.order().indices(0, min(layer.source.count, _SAMPLE))
    return bool((np.diff(first) % layer.source.count != 1).any())


def _are_sorted(labels: np.ndarray) -> bool:
    """Rising or falling, or with each class's records together or in a few long stretches."""
    steps, shares = np.diff(labels), np.unique(labels, return_counts=True)[1] / len(labels)
    changes, kinds = np.count_nonzero(steps), len(shares)
    are_grouped = changes == kinds - 1 and len(labels) >= 4 * kinds
    are_monotonic = len(labels) >= _SAMPLE and ((steps >= 0).all() or (steps <= 0).all())
    changes_if_shuffled = len(steps) * (1 - shares @ shares)
    return kinds > 1 and bool(are_grouped or are_monotonic or 8 * changes < changes_if_shuffled)
