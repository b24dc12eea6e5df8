"""`netconf.Net`: forward and backward passes on NumPy arrays."""

import functools
import itertools
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple, NoReturn, Self

import numpy as np

from netconf.api.devices import open_backend
from netconf.api.opening import as_list, open_job
from netconf.api.predicting.graph import blob_name, with_test_inputs
from netconf.api.weights.choosing import chosen_weights, given_weights, learnt_with
from netconf.api.weights.loading import load_weights
from netconf.backends.backend import Backend
from netconf.config.errors import InputError, suggest
from netconf.config.paths import PathLike
from netconf.data.batches import Batch
from netconf.layers.arrays import as_numbers
from netconf.layers.layer import Layer, Phase
from netconf.layers.param import Param
from netconf.layers.python import allowing_python
from netconf.net.graph import Graph, lone_graph
from netconf.net.pass_cache import PassCache
from netconf.net.passes import checked_feed, input_shapes
from netconf.net.requests import BackwardPass, ForwardPass, Request
from netconf.net.wiring import PHASES
from netconf.plan.tensor import Shape

if TYPE_CHECKING:
    from netconf.api.predicting.predictor import Predictor


class UnknownName(InputError, KeyError):
    pass


class _ByName(dict):
    def __missing__(self, name: object) -> NoReturn:
        raise UnknownName(f"the net has no {name!r}{suggest(str(name), self)}")


class _Forwarded(NamedTuple):
    """What `backward` needs to repeat the last forward pass."""

    request: Request
    done: ForwardPass
    unheld: dict[str, np.ndarray]  # copies of the inputs that `done` has no use for
    batches: dict[Layer, Batch]
    tick: int


class Net:
    """One phase of a job. Arrays go in and come out in the job's axis order, (N, C, ...), and belong to the caller."""

    def __init__(self, graph: Graph) -> None:
        self._graph, self._lock = graph, graph.store.lock
        self.layers: dict[str, Layer] = _ByName({layer.name: layer for layer in graph.layers})
        self.params: dict[str, Param] = _ByName(graph.params)
        self._shapes = {name: blob.shape for name, blob in graph.blobs.items()}
        self._forward_pass = PassCache(functools.partial(ForwardPass, graph))
        self._backward_pass = PassCache(functools.partial(BackwardPass, graph))
        self._last: _Forwarded | None = None
        self._ticks = itertools.count()
        self._predictors: dict[str | None, Predictor] = {}

    @classmethod
    def from_file(
        cls,
        path: PathLike,
        phase: Phase = "test",
        weights: PathLike | Sequence[PathLike] | None = None,
        device: str | Backend = "auto",
        threads: int | None = None,
        overrides: Sequence[str] = (),
        allow_python: bool = False,
        level: int | None = None,
        stages: Sequence[str] = (),
    ) -> Self:
        """Opens a job or a checkpoint. Without `weights` it loads the checkpoint's, or the job's `checkpoint_path`.

        `level` and `stages` choose among a Caffe net's layers.
        """
        if phase not in list(PHASES):
            raise InputError(f"unknown phase {phase!r}{suggest(str(phase), PHASES)}")
        opened, given = open_job(path, overrides, level, stages), given_weights(weights)
        job = with_test_inputs(opened.job.conf) if phase == "test" else opened.job.conf
        with allowing_python(allow_python):
            graph = lone_graph(job, phase, open_backend(device, job, threads), learnt_with(opened, given))
        load_weights(graph, chosen_weights(opened, given))
        return cls(graph)

    @property
    def shapes(self) -> dict[str, Shape]:
        """Each blob's shape, for the inputs of the last `forward` or else those of the job."""
        return dict(self._last.done.shapes if self._last else self._shapes)

    def forward(
        self, inputs: Mapping[str, Any] | None = None, outputs: Sequence[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Computes the blobs named in `outputs`, or else the last ones that the inputs given allow.

        A data layer that is not fed reads its next batch. Its labels are fed as "label".
        """
        with self._lock:
            feed = checked_feed(self._graph, {} if inputs is None else inputs)
            wanted = None if outputs is None else tuple(blob_name(self._graph, name) for name in as_list(outputs))
            if wanted == ():
                raise InputError("outputs: expected the name of at least one blob, found none")
            request = Request(tuple(input_shapes(self._graph, feed).items()), frozenset(feed), wanted)
            forward = self._forward_pass(request)
            batches = [layer.batches.next() for layer in forward.readers]
            self._last, tick = None, next(self._ticks)  # a run that fails has overwritten the last one's inputs
            forward.run(feed, batches, tick)
            kept = {name: array.copy() for name, array in feed.items() if not forward.holds(name)}
            self._last = _Forwarded(request, forward, kept, dict(zip(forward.readers, batches)), tick)
            return forward.results()

    def backward(self, gradients: Mapping[str, Any] | None = None) -> dict[str, np.ndarray]:
        """The inputs' gradients for the last `forward`, given those of any blobs. Losses add their own.

        Each parameter's `gradient` is set too. The forward pass is repeated, with the same inputs and random draws,
        so that `forward` alone keeps nothing for it.
        """
        if not isinstance(gradients, Mapping | None):
            raise InputError(f"expected a dict of gradients by blob name, found {type(gradients).__name__}")
        with self._lock:
            if (last := self._last) is None:
                raise InputError("backward needs a forward pass first")
            seeds = {
                blob_name(self._graph, name): as_numbers(array, f"the gradient of {name!r}")
                for name, array in (gradients or {}).items()
            }
            found = tuple((each, tuple(array.shape for array in each.latest)) for each in last.done.data_shaped)
            backward = self._backward_pass(last.request, tuple(seeds), found)
            backward.seed(seeds)
            batches = [last.batches.get(layer) or layer.batches.next() for layer in backward.readers]
            held = {name: last.done.read_input(name) for name in last.request.fed.difference(last.unheld)}
            backward.run(held | last.unheld, batches, last.tick)
            self._graph.store.last_gradients = backward.program, backward.gradients
            return backward.results()

    def predict(self, inputs: Any, blob: str | None = None) -> np.ndarray:
        """A row for each record of some files, folders, tables or raw arrays, which are preprocessed as in testing.

        A classifier gives probabilities, and a regression its targets. `blob` names values to give as they are.
        """
        return self._predictor(blob if blob is None else blob_name(self._graph, blob)).predict(inputs)

    @property
    def class_names(self) -> list[str] | None:
        """Those of the columns that `predict` gives, if the data or the job names them."""
        return next(filter(None, (layer.class_names for layer in self._graph.data_layers)), None)

    def _predictor(self, blob: str | None) -> "Predictor":
        from netconf.api.predicting.predictor import Predictor  # it brings every reader of files

        with self._lock:
            if blob not in self._predictors:
                self._predictors[blob] = Predictor(self._test_graph, blob)
            return self._predictors[blob]

    @functools.cached_property
    def _test_graph(self) -> Graph:
        """A training net predicts as its test net would, on the same parameters."""
        graph = self._graph
        if graph.phase == "test":
            return graph
        return Graph(with_test_inputs(graph.job), "test", graph.store, graph.data)
