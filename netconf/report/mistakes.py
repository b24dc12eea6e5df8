"""The confusion matrix, the table of classes and the worst mistakes of a test or validation."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from netconf.report import pictures, summaries
from netconf.report.budget import Budget
from netconf.report.classes import CLASS_HEADER, class_rows
from netconf.report.events import EventFile
from netconf.train.confusion import Confusion
from netconf.train.evaluator import Evaluator
from netconf.train.loop import Listener
from netconf.train.watching import EvaluationPass, Watcher, main_scorers

_SHARE_OF_TIME, _MISTAKES_LISTED, _MISTAKES_SHOWN, _TILE = 0.003, 20, 8, 80


class MistakeReporter(Listener):
    """For the last evaluation of each phase, and for as many before it as the budget grants."""

    def __init__(self, events: Mapping[str, EventFile]) -> None:
        self._events, self._budget = events, Budget(_SHARE_OF_TIME)
        self._watched: dict[str, tuple[Evaluator, Confusion]] = {}
        self._steps: dict[str, int] = {}
        self._shows_at_once = False

    def on_evaluating(self, evaluator: Evaluator, may_be_last: bool) -> Watcher | None:
        self._watched.pop(evaluator.name, None)
        if not main_scorers(evaluator.graph):
            return None
        self._shows_at_once = self._budget.grants()
        if not (self._shows_at_once or may_be_last):
            return None
        confusion = Confusion(evaluator.graph, _MISTAKES_LISTED)
        self._watched[evaluator.name] = evaluator, confusion

        def watch(batch: EvaluationPass) -> None:
            batch.program.wait()  # the evaluation's own time is not ours
            with self._budget.spending():
                confusion(batch)

        return watch

    def on_report(self, phase: str, step: int, metrics: Mapping[str, float]) -> None:
        self._steps[phase] = step
        if phase in self._watched and self._shows_at_once:
            self._show(phase)

    def on_finish(self) -> None:
        for phase in list(self._watched):
            self._show(phase)

    def _show(self, phase: str) -> None:
        with self._budget.spending():
            self._events[phase].add(self._steps[phase], _summaries(*self._watched.pop(phase)))


def _summaries(evaluator: Evaluator, confusion: Confusion) -> Iterator[Any]:
    names, worst = confusion.names, confusion.worst
    yield summaries.text_table("classes", CLASS_HEADER, *class_rows(confusion.classes()))
    if confusion.matrix is not None:
        yield summaries.image("confusion_matrix", pictures.confusion_picture(confusion.matrix, names))
    if worst:
        records = evaluator.record_names([m.record for m in worst])
        rows = [(record, names[m.label], names[m.choice], f"{m.probability:.3f}") for record, m in zip(records, worst)]
        yield summaries.text_table("worst_mistakes/records", ("record", "true class", "predicted", "probability"), rows)
    if images := [mistake.image for mistake in worst[:_MISTAKES_SHOWN] if mistake.image is not None]:
        captions = [(names[m.label], f"as {names[m.choice]}") for m in worst]
        tiles = pictures.to_bytes(np.stack(images), pictures.is_bgr(evaluator.graph))
        yield summaries.image("worst_mistakes/images", pictures.sheet(tiles, _TILE, captions))
