"""Testing and validation."""

from collections.abc import Callable, Iterator, Mapping, Sequence

import numpy as np

from netconf.config.section import Section
from netconf.data.batches import Batch, every_record
from netconf.layers.layer import Phase
from netconf.net.graph import Graph
from netconf.net.metrics import Means
from netconf.net.pass_cache import PassCache
from netconf.net.passes import input_shapes
from netconf.net.wiring import has_own_data
from netconf.plan.tensor import Shape
from netconf.train.schedule import Periodic
from netconf.train.watching import EvaluationPass, Watcher


def take_text(graph: Graph) -> str:
    """What the net's output layers have spelt since the last call."""
    return graph.take_text().decode(errors="replace")


def is_evaluated(job: Section, phase: Phase) -> bool:
    return has_own_data(job, phase) or (phase == "test" and job.test_without_own_data)


class Evaluator:
    def __init__(self, graph: Graph, name: str | None = None) -> None:
        job, event = graph.job, "validate" if graph.phase == "validation" else "test"
        self.graph, self.schedule = graph, Periodic.of(job, event)
        self.name = name or graph.phase
        self.first_step: int = job.step  # when its data stood at the first record
        self.count_field = f"{event}_steps"
        self.batch_count: int = getattr(job, self.count_field)  # 0 for every record once
        self.enabled = self.batch_count > 0 or not job.has(self.count_field)
        self._compiled = PassCache(self._compile)

    def _compile(self, shapes: tuple[tuple[str, Shape], ...], fed: tuple[str, ...]) -> EvaluationPass:
        with self.graph.reshaped(dict(shapes)):
            evaluation = EvaluationPass(self.graph, fed)
        evaluation.compile()
        return evaluation

    def prepare(self) -> None:
        """Finds bad data, or a net too large for memory, before training starts."""
        self.graph.load_data()
        layers = self.graph.data_layers
        if not layers and not self.batch_count:
            text = f"expected {self.count_field} above 0: this net reads no records, so nothing else says when to stop"
            raise self.graph.job.error(text + "; or pass -iterations N" * (self.graph.phase == "test"))
        for layer in layers:
            mine, first = ((each.source.count, each.declared_shape[0]) for each in (layer, layers[0]))
            if not self.batch_count and mine != first:
                text = f"expected the record count and batch size {first} of {layers[0].name!r}, found {mine}"
                raise layer.conf.error(f"{text}; or write how many batches to evaluate")
        self._for_full_batches()

    def _for_full_batches(self) -> EvaluationPass:
        return self._compiled(tuple((layer.name, layer.declared_shape) for layer in self.graph.data_layers), ())

    def record_names(self, places: Sequence[int]) -> list[str]:
        """The files or rows of the records at these places in the latest evaluation."""
        layer = self.graph.data_layers[0]
        if self.batch_count:
            count = self.batch_count * layer.declared_shape[0]
            places = layer.order().indices(layer.batches.position - count, count)[list(places)].tolist()
        return [layer.source.record_name(number) for number in places]

    def metric_names(self) -> list[str]:
        return self._for_full_batches().metric_names

    def _batches(self, step: int, turn: int, turns: int) -> Iterator[Sequence[Batch]]:
        layers = self.graph.data_layers
        if not self.batch_count:
            return zip(*(every_record(layer.stream, layer.declared_shape[0], turn, turns) for layer in layers))
        # Each evaluation goes on where the one before ended, so the step alone says where that is.
        earlier = self.schedule.count_before(step) - self.schedule.count_before(self.first_step)
        for layer in layers:
            size = layer.declared_shape[0]
            layer.batches.position = earlier * self.batch_count * size
            layer.batches.divide(turns * size, [(turn * size, size)])
        return ([layer.batches.next() for layer in layers] for _ in range(turn, self.batch_count, turns))

    def evaluate(
        self, step: int, between_batches: Callable[[], None] = lambda: None, watchers: Sequence[Watcher] = ()
    ) -> dict[str, float]:
        return self.measure(step, between_batches, watchers).values()

    def measure(
        self, step: int, between_batches: Callable[[], None], watchers: Sequence[Watcher], turn: int = 0, turns: int = 1
    ) -> Means:
        """Of several processes that take `turns` at the batches, each measures its own."""
        self.prepare()
        if self.graph.phase != "test" or self.graph.job.test_resets_state:
            self.graph.restart()
        layers = self.graph.data_layers
        used: dict[EvaluationPass, None] = {}
        for i, batches in enumerate(self._batches(step, turn, turns)):
            between_batches()
            shapes = [(layer.name, (len(each.data), *layer.declared_shape[1:])) for layer, each in zip(layers, batches)]
            used[evaluation := self._compiled(tuple(shapes), ())] = None
            if i == 0:
                evaluation.take_metrics()  # what an interrupted evaluation left
            evaluation.run({}, batches, i * turns + turn)
            for watch in watchers:
                watch(evaluation)
        return Means.of(each for evaluation in used for each in evaluation.take_metrics())

    def evaluate_feed(self, feed: Mapping[str, np.ndarray]) -> dict[str, float]:
        shapes = input_shapes(self.graph, feed)
        evaluation = self._compiled(tuple(shapes.items()), tuple(self.graph.entries))
        self.graph.restart()
        evaluation.run(feed, [], 0)
        return evaluation.take_metrics()[-1].values()
