"""Finding out where a loss stopped being finite, by repeating the forward pass with every layer's output kept."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress

import numpy as np

from netconf.config.errors import InputError, RunError
from netconf.config.tree import quote
from netconf.layers.layer import Layer
from netconf.net.graph import Graph
from netconf.net.passes import Pass, input_shapes
from netconf.plan.tensor import Shape
from netconf.train.learner import Learner

_LOWER_THE_RATE = "try a lower learning rate"


class Diverged(RunError):
    def __init__(self, step: int, what: str, explanation: str) -> None:
        super().__init__(step, what, explanation)
        self.step = step

    def __str__(self) -> str:
        step, what, explanation = self.args
        return f"training diverged: {what} at step {step}; {explanation}"


class _Probe(Pass):
    """A forward pass that changes nothing."""

    def __init__(self, graph: Graph, fed: Mapping[str, Shape]) -> None:
        with graph.reshaped(fed):
            super().__init__(graph, graph.layers, fed, updates_state=False)
            self._outputs = {
                layer: [*(blob.tensor for blob in layer.outputs), *(tensor for tensor, _ in layer.objective)]
                for layer in graph.layers
            }
        for tensors in self._outputs.values():
            for tensor in tensors:
                self.plan.keep(tensor)
        self.compile()

    def broken_layers(self) -> list[Layer]:
        """In running order."""
        read = self.program.read
        return [layer for layer, kept in self._outputs.items() if not all(np.isfinite(read(t)).all() for t in kept)]


def _broken_in_each_batch(learner: Learner, step: int, feed: Mapping[str, np.ndarray]) -> Iterator[list[Layer]]:
    """For the batches of `step`, which need not be the learner's next."""
    count = learner.graph.job.updater.accumulate
    with suppress(InputError):  # there may be no memory for a second pass
        probe = _Probe(learner.graph, input_shapes(learner.graph, feed))
        for i in range(1 if feed else count):
            batches = [learner.peek(layer, (step - learner.step) * count + i) for layer in probe.readers]
            probe.run(feed, batches, learner.tick(step, i))
            yield probe.broken_layers()


def next_loss_is_finite(learner: Learner) -> bool:
    return not any(layer.is_loss for broken in _broken_in_each_batch(learner, learner.step, {}) for layer in broken)


def diagnose(learner: Learner, step: int, loss: float, feed: Mapping[str, np.ndarray] | None = None) -> Diverged:
    """The error for the first loss that was not finite. The learner may have run further, without updating."""
    graph = learner.graph

    def look() -> str:
        broken = next(filter(None, _broken_in_each_batch(learner, step, feed or {})), None)
        return _explain(graph, broken[0]) if broken else _LOWER_THE_RATE

    learner.updater.release(graph.backend)
    graph.restart()  # what recurrent layers carry has been spoilt since
    return Diverged(step, f"the loss is {loss}", learner.examine(look))


def _explain(graph: Graph, layer: Layer) -> str:
    start = f"the first layer to go wrong is {_named(layer)}"
    if layer.name in graph.entries:
        return f"{start}, which gives values that are not finite; check the data and how it is normalised"
    spoilt = {p.name for p in graph.params.values() if p.role.learned and not np.isfinite(p.value).all()}
    if own := [param.name for param in layer.params if param.name in spoilt]:
        return f"{start}, whose parameter {quote(own[0])} is not finite{_extent(graph, spoilt)}; {_LOWER_THE_RATE}"
    return f"{start}, whose inputs are finite but whose output is not; {_LOWER_THE_RATE}, or check their range"


def spoilt_state(graph: Graph, step: int, params: Collection[str]) -> Diverged:
    """The error for parameters whose values, or updater's state, are not finite, though every loss has been."""
    first = _layers_with(graph, params)[0]
    explanation = f"the first layer to go wrong is {_named(first)}{_extent(graph, params)}; {_LOWER_THE_RATE}"
    return Diverged(step, "a parameter or its updater's state is not finite", explanation)


def _extent(graph: Graph, params: Collection[str]) -> str:
    """A bad gradient spoils all that lies below its source, so the last spoilt layer is the nearest to that."""
    layers = _layers_with(graph, params)
    return f" (the last such layer is {quote(layers[-1].name)})" if len(layers) > 1 else ""


def _layers_with(graph: Graph, params: Collection[str]) -> list[Layer]:
    return [layer for layer in graph.layers if any(param.owner.name in params for param in layer.params)]


def _named(layer: Layer) -> str:
    return f"{quote(layer.name)} ({layer.spec.origin})"
