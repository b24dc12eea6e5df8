"""Histograms of the weights and their gradients, and a picture of the first layer's filters."""

from collections.abc import Iterator
from typing import Any

from netconf.report import pictures, summaries
from netconf.report.budget import Budget
from netconf.report.events import EventFile
from netconf.train.learner import Learner
from netconf.train.loop import Listener
from netconf.train.watching import is_image

_SHARE_OF_TIME, _MOST_IN_RUN = 0.006, 50
_FILTERS_SHOWN, _TILE = 64, 38


class ParameterReporter(Listener):
    """At the first step, at the last, and between them as often as the budget grants."""

    def __init__(self, events: EventFile, learner: Learner) -> None:
        self._events, self._learner, self._graph = events, learner, learner.graph
        self._params = [param for param in self._graph.owners if param.role.learned]
        self._first_step, self._last_step = learner.step, self._graph.job.train_steps - 1
        self._gap = max(self._graph.job.train_steps // _MOST_IN_RUN, 1)
        self._budget = Budget(_SHARE_OF_TIME)
        self._shown_step: int | None = None
        self._show_weights()

    def wants_gradients(self, step: int) -> bool:
        return step in (self._first_step, self._last_step) or (step % self._gap == 0 and self._budget.grants())

    def on_gradients(self, step: int) -> None:
        with self._budget.spending():
            trained = self._learner.updater.state
            self._events.add(step, [summaries.histogram(f"gradients/{each.name}", each.gradient) for each in trained])
        if step != self._first_step:
            self._show_weights()

    def on_finish(self) -> None:
        self._show_weights()

    def _show_weights(self) -> None:
        if self._shown_step != self._learner.step:
            self._shown_step = self._learner.step
            with self._budget.spending():
                histograms = (summaries.histogram(f"weights/{param.name}", param.value) for param in self._params)
                self._events.add(self._shown_step, [*histograms, *self._filters()])

    def _filters(self) -> Iterator[Any]:
        """A convolution's, or the rows of an inner product that reads images."""
        layer = next(
            (layer for layer in self._graph.layers if layer.params and layer.params[0].role.name == "weight"), None
        )
        if layer and layer.sources and is_image(layer.x.shape) and is_image((weight := layer.params[0]).layout):
            filters = weight.value.reshape(weight.layout)[:_FILTERS_SHOWN]
            tiles = pictures.to_bytes(filters, pictures.is_bgr(self._graph), each_alone=True)
            yield summaries.image(f"filters/{layer.name}", pictures.sheet(tiles, _TILE))
