"""A pass over a net, from its recording to its runs: what goes in, and how."""

import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from netconf.backends.backend import OutOfMemory, Program
from netconf.config.errors import InputError, suggest
from netconf.data.batches import Batch
from netconf.layers.arrays import as_numbers
from netconf.layers.blob import Blob
from netconf.layers.dynamic import DataShaped, ShapesChanged
from netconf.layers.inputs import RecordInput
from netconf.layers.layer import Layer
from netconf.net.graph import Graph
from netconf.plan.memory import arena_bytes
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.prune import inputs_of, prune
from netconf.plan.tensor import Shape, Tensor


def checked_feed(graph: Graph, feed: Any) -> dict[str, np.ndarray]:
    """A user's inputs as arrays, by the names of their blobs."""
    if not isinstance(feed, Mapping):
        raise InputError(
            f"expected a dict of arrays, with keys from {list(graph.entries)}, found {type(feed).__name__}"
        )
    names = {name: name for name in graph.entries}
    for layer in graph.data_layers:
        names[layer.label_name] = layer.label_name
        names.setdefault("label", layer.label_name)
    arrays = {}
    for key, values in feed.items():
        if key not in names:
            raise InputError(f"the net has no input named {key!r}{suggest(str(key), names)}")
        array = arrays[names[key]] = as_numbers(values, f"input {key!r}")
        if key in graph.entries:
            declared = graph.entries[key].declared_shape
            if not array.size or array.ndim != len(declared):
                raise InputError(f"input {key!r}: expected a shape like {declared}, found {array.shape}")
    return arrays


def input_shapes(graph: Graph, feed: Mapping[str, np.ndarray]) -> dict[str, Shape]:
    return {name: feed[name].shape for name in graph.entries if name in feed}


class Pass:
    """Records the forward pass of `layers`. Record the rest in `plan`, then `compile`, then `run` as often as needed.

    The blobs named in `fed` come from the caller. Other data layers get raw records.
    """

    answers_caller = False  # whether outputs that no layer reads go straight to the caller
    _plan_again: Callable[[], "Pass"]

    def __new__(cls, *arguments: Any, **options: Any) -> Self:
        self = super().__new__(cls)
        self._plan_again = functools.partial(cls, *arguments, **options)
        return self

    def __init__(self, graph: Graph, layers: list[Layer], fed: Collection[str], *, updates_state: bool = True) -> None:
        self.graph, self.layers, self.plan = graph, layers, Plan(updates_state=updates_state)
        self.readers = [layer for layer in layers if isinstance(layer, RecordInput) and layer.name not in fed]
        self._inlets: dict[str, tuple[Tensor, Blob]] = {}
        self._written: dict[Tensor, Any] = {}
        for layer in layers:
            for output in layer.outputs:
                layer.check_size("the output", output.shape)
            if layer.name in graph.entries:
                self._add_inlets(layer)
        self.data_shaped = [layer for layer in layers if isinstance(layer, DataShaped)]
        for_caller = set(graph.unread(layers)) if self.answers_caller else None
        for each in self.data_shaped:
            each.is_read = for_caller is None or not for_caller.issuperset(each.output_names)
        computed = (layer for layer in layers if layer.name not in graph.entries or layer in self.readers)
        graph.record_forward(self.plan, computed)
        self._raw = [layer.raw for layer in self.readers]
        self._first_entry = layers[0]
        self._batch = next((blob.shape[0] for blob in layers[0].outputs if blob.shape), 1)

    def _add_inlets(self, entry: Layer) -> None:
        """For what comes as an array. A layer that reads records computes its output, and a text's labels too."""
        self.plan.origin = Origin(entry.name)
        output, reads_records = entry.outputs[0], entry in self.readers
        if not reads_records:
            self._inlets[entry.name] = self.inlet(output.tensor), output
        if (labels := output.labels) and not (reads_records and entry.feeds_each_step):
            self._inlets[labels.name] = self.inlet(labels.tensor), labels

    def inlet(self, tensor: Tensor) -> Tensor:
        """Where to write an array for `tensor`. Kernels change its order much faster than NumPy would."""
        if tensor.is_stored(range(tensor.rank)):
            return tensor
        self.plan.assign(tensor, staged := Tensor.row_major(tensor.shape))
        return staged

    def outlet(self, tensor: Tensor) -> Tensor:
        """Where to read `tensor` after a run."""
        return self.plan.keep(self.plan.stored(tensor, range(tensor.rank)))

    def compile(self) -> None:
        try:
            self.program: Program = self.graph.backend.compile(self.plan)
        except OutOfMemory as error:
            raise self._first_entry.spec.error(error.advice(self._batch)) from None
        except MemoryError:  # a limit that the back end cannot see, such as `ulimit -v`
            raise self._first_entry.spec.error(f"the net does not fit in memory at batch size {self._batch}") from None

    @functools.cached_property
    def nbytes(self) -> int:
        """About how much memory it holds between runs, apart from what it shares with other passes."""
        ops = prune(self.plan.ops, self.plan.results)
        return arena_bytes(ops, inputs_of(ops, self.plan.results), self.plan.results)

    def write(self, tensor: Tensor, values: Any) -> None:
        """Sets an input, unless it has been pruned."""
        if tensor.buffer in self.program.inputs:
            if self.data_shaped:
                self._written[tensor] = values
            with np.errstate(over="ignore"):  # a double beyond float32's range becomes infinite, silently
                self.program.write(tensor, values)

    def holds(self, name: str) -> bool:
        """Whether the array that was fed under this name stays in the program until it runs again."""
        return name in self._inlets and self._inlets[name][0].buffer in self.program.inputs

    def read_input(self, name: str) -> np.ndarray:
        return self.program.read(self._inlets[name][0])

    def run(self, feed: Mapping[str, np.ndarray], batches: Sequence[Batch], tick: int) -> None:
        """`batches` has one batch for each of `readers`; `tick` numbers the pass, for its random draws."""
        if not self.data_shaped:
            self._attempt(feed, batches, tick)
            return
        backend, written = self.graph.backend, self._written
        state = {tensor: backend.read(tensor) for tensor in self.graph.state_tensors()}
        try:
            while changed := self._changed_layer(feed, batches, tick):
                settled = self.data_shaped[: self.data_shaped.index(changed) + 1]
                self._replan({layer: [array.shape for array in layer.latest] for layer in settled if layer.latest})
                for layer in settled:
                    layer.reuses_latest = True
                for tensor, values in written.items():
                    self.write(tensor, values)
                for tensor, values in state.items():
                    backend.write(tensor, values)
        finally:
            for layer in self.data_shaped:
                layer.reuses_latest = False

    def _changed_layer(self, feed: Mapping[str, np.ndarray], batches: Sequence[Batch], tick: int) -> DataShaped | None:
        try:
            self._attempt(feed, batches, tick)
        except ShapesChanged as change:
            return change.layer
        return None

    def _replan(self, found: Mapping[DataShaped, list[Shape]]) -> None:
        """Becomes the same pass for other shapes."""
        with self.graph.having_found(found):
            other = self._plan_again()
        if not hasattr(other, "program"):
            other.compile()
        vars(self).update(vars(other))

    def _attempt(self, feed: Mapping[str, np.ndarray], batches: Sequence[Batch], tick: int) -> None:
        carried = {layer.label_name: batch.labels for layer, batch in zip(self.readers, batches)}
        for name, (tensor, blob) in self._inlets.items():
            if name in feed:
                self.write(tensor, _checked(blob, feed[name]))
            elif name in carried:
                self.write(tensor, carried[name])
            elif tensor.buffer in self.program.inputs:
                raise InputError(f"expected an array for input {name!r} of shape {blob.shape}, found only {list(feed)}")
        for tensor, batch in zip(self._raw, batches):
            self.write(tensor, batch.data)
        self.write(self.graph.clock, (self.graph.job.seed, tick % 2**32))
        self.program.run()


def _checked(blob: Blob, array: np.ndarray) -> np.ndarray:
    if array.shape != blob.shape:
        raise InputError(f"input {blob.name!r}: expected shape {blob.shape}, found {array.shape}")
    blob.check_labels(array, f"input {blob.name!r}")
    return array
