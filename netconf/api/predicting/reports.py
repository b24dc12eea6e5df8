"""A batch of results in a user's terms: as JSON's objects, and as a table's rows."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from netconf.api.predicting.answers import Meaning, ranked
from netconf.api.predicting.predictor import Predictor
from netconf.config.errors import InputError


class Report:
    """It gives each record's best classes, the classes in each segmented image, or else plain values."""

    def __init__(self, predictor: Predictor, top: int | None) -> None:
        self._answer, self._top, how = predictor.answer, top, predictor.preprocessing
        self._class_names = how.class_names or []
        labels = how.fitted["labels"] if how.fitted and self._answer.meaning is not Meaning.VALUES else []
        self._value_names = [label["name"] for label in labels] if not self._class_names else []

    def is_segmentation(self, values: np.ndarray) -> bool:
        return self._answer.is_of_classes and values.ndim > 2

    def entries(self, names: Sequence[str], values: np.ndarray) -> list[dict[str, Any]]:
        if self.is_segmentation(values):
            return [{"file": name, "classes": self._shares(each)} for name, each in zip(names, ranked(values, 1))]
        if (scores := self._scores(values)) is None:
            return [{"file": name, "values": each} for name, each in zip(names, _listed(values))]
        measure = "probability" if self._answer.is_of_classes or self._answer.meaning is Meaning.LOGITS else "score"
        entries, best = [], ranked(scores, self._top or 1)
        for name, numbers, row in zip(names, best.tolist(), _listed(np.take_along_axis(scores, best, 1))):
            top = [self._named(number) | {measure: score} for number, score in zip(numbers, row)]
            entries.append({"file": name, **top[0], **({"top": top} if self._top else {})})
        return entries

    def _scores(self, values: np.ndarray) -> np.ndarray | None:
        """A row for each record, if its classes are to be ranked."""
        flat = values.reshape(len(values), -1)
        if self._answer.meaning is Meaning.LOGITS and flat.shape[1] == 1 and len(self._class_names) == 2:
            return np.hstack([1 - flat, flat])
        if self._top and sum(size > 1 for size in values.shape[1:]) > 1:
            raise InputError(
                f"--top: expected a row of scores for each record, but {self._answer.blob!r} has {values.shape[1:]}"
            )
        return flat if self._answer.is_of_classes or self._top else None

    def _named(self, number: int) -> dict[str, Any]:
        names = self._class_names or self._value_names
        return {"class": names[number] if number < len(names) else number, "index": number}

    def _shares(self, classes: np.ndarray) -> list[dict[str, Any]]:
        shares = np.bincount(classes.ravel()) / classes.size
        present = [number for number in np.argsort(-shares, kind="stable").tolist() if shares[number]]
        return [self._named(number) | {"share": _listed(shares[number])} for number in present[: self._top]]

    def header(self, entry: dict[str, Any]) -> list[str]:
        if "values" not in entry:
            return ["file", "class", _measure(_classes(entry)[0])]
        count, blob = np.size(entry["values"]), self._answer.blob
        names = self._value_names if len(self._value_names) == count else [f"{blob}_{i}" for i in range(count)]
        return ["file", *(names if count > 1 or self._value_names else [blob])]

    @staticmethod
    def rows(entry: dict[str, Any]) -> Iterator[list]:
        if "values" in entry:
            yield [entry["file"], *np.array(entry["values"], object).ravel()]
        else:
            for each in _classes(entry):
                yield [entry["file"], each["class"], each[_measure(each)]]


def _classes(entry: dict[str, Any]) -> list[dict[str, Any]]:
    return entry.get("classes") or entry.get("top") or [entry]


def _measure(of_class: dict[str, Any]) -> str:
    return next(key for key in ("probability", "score", "share") if key in of_class)


def _listed(values: np.ndarray) -> Any:
    """With no more digits than float32 has, and None for what JSON cannot hold."""
    short = np.asarray(values, np.float32).astype(str).astype(np.float64)
    return np.ma.masked_invalid(short).tolist()
