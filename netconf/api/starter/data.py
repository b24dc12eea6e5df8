"""What `netconf init --data` finds at a path: which data serves which phase, and what is to be learnt."""

import logging
from dataclasses import dataclass

import numpy as np

from netconf.api.data.splits import TWO_PHASES, Split, find_splits
from netconf.api.data.survey import Fields, Look, all_labels, look_of
from netconf.config.errors import InputError
from netconf.config.paths import expand_home
from netconf.data.source import Source
from netconf.data.tables.fitting import look_like_classes
from netconf.layers.layer import Phase

CLASSES, VALUES, FLAGS = "classes", "values", "flags"
_MOST_CLASSES, _MOST_HELD_OUT = 100_000, 10_000
_log = logging.getLogger(__name__)


@dataclass
class Task:
    kind: str  # CLASSES, VALUES or FLAGS
    outputs: int
    mean: float = 0  # of the labels, as the net gets them
    std: float = 1


@dataclass
class Data:
    name: str
    stores: dict[Phase, Fields]  # for each phase, where its records are
    source: Source  # that of training, before any holdout
    task: Task
    look: Look | None

    @property
    def training_count(self) -> int:
        return max(round(self.source.count * (1 - self.stores["train"].get("holdout", 0))), 1)


def find_data(name: str, label_columns: list[str], table: Fields, task: str | None) -> Data:
    """`task` is CLASSES or VALUES, if the user has said which."""
    splits = find_splits(name, label_columns, table | ({"labels": task.upper()} if task else {}))
    splits = {phase: each for phase, each in splits.items() if phase == "train" or _has_labels(each)}
    stores, source = {phase: each.store for phase, each in splits.items()}, splits["train"].source
    found = _task(source, task)
    if source.backend == "csv":
        for each in stores.values():
            each["table"] = table | {"labels": "CLASSES" if found.kind == CLASSES else "VALUES"}
    if len(stores) == 1:
        if source.count < 5:
            raise InputError(f"{source.name}: expected at least 5 records, to hold some out, found {source.count}")
        share = max(round(min(0.2, _MOST_HELD_OUT / source.count), 2), 0.01)
        stores = {phase: stores["train"] | {"holdout": share} for phase in TWO_PHASES}
    title = stores["train"].get("dataset") or expand_home(name).resolve().stem
    return Data(title, stores, source, found, look_of(splits["train"].store, source))


def _has_labels(split: Split) -> bool:
    """Competitions give a test set without them."""
    if split.source.label_shape is None:
        _log.info("%s has no labels, so it is for predicting and not for testing.", split.source.name)
    return split.source.label_shape is not None


def _task(source: Source, wanted: str | None) -> Task:
    if source.label_shape is None:
        raise InputError(f"{source.name}: expected labels to learn, such as a folder for each class, found none")
    if source.backend == "images" and (len(source.label_shape) > 1 or _are_images_and_masks(source.class_names or [])):
        raise InputError(
            f"{source.name}: expected a class or some numbers for each image, found label images; "
            "a job for segmentation is written by hand, as docs/data.md describes"
        )
    if len(source.label_shape) > 1:
        found = f"labels of shape {list(source.label_shape)}"
        raise InputError(f"{source.name}: expected a class or some numbers for each record, found {found}")
    if source.class_names:
        if wanted == VALUES:
            raise InputError(f"{source.name}: expected numbers as labels for regression, found names of classes")
        return _classification(source, len(source.class_names))
    labels = np.asarray(all_labels(source))
    values = np.unique(labels)
    are_numbers = not source.label_shape and (values % 1 == 0).all() and 0 <= values[0] <= values[-1] < _MOST_CLASSES
    if wanted == CLASSES and not are_numbers:
        found = f"values from {values[0]:g} to {values[-1]:g}"
        raise InputError(f"{source.name}: expected one whole number from 0 up as each class, found {found}")
    is_open = not wanted and source.backend != "csv"
    if wanted == CLASSES or (is_open and are_numbers and look_like_classes(values, source.count)):
        return _classification(source, int(values[-1]) + 1)
    outputs = labels[0].size
    if outputs > 1 and {*values} <= {0, 1}:
        return Task(FLAGS, outputs)
    if source.backend == "csv":  # which standardises its labels itself
        return Task(VALUES, outputs)
    return Task(VALUES, outputs, float(labels.mean()), float(labels.std()) or 1)


def _are_images_and_masks(folders: list[str]) -> bool:
    names = {name.lower().removesuffix("s") for name in folders}
    return len(names) == 2 and bool(names & {"image", "img"} and names & {"mask", "label", "annotation"})


def _classification(source: Source, count: int) -> Task:
    if count < 2:
        raise InputError(f"{source.name}: expected at least two classes, found only one")
    return Task(CLASSES, count)
