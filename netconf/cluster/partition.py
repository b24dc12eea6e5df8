"""Spreading a net over a team. Each layer computes some samples, or some features, or else all on every worker."""

import copy
import itertools
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import contextmanager

from netconf.cluster.respread import Cut, Join, Respread
from netconf.data.listing import some_of
from netconf.layers.activations import Pointwise
from netconf.layers.affine import Broadcast
from netconf.layers.classification import InfogainLoss
from netconf.layers.dropout import Dropout
from netconf.layers.dummy import Dummy
from netconf.layers.dynamic import DataShaped
from netconf.layers.inputs import Entry, RecordInput
from netconf.layers.layer import Inserted, Layer
from netconf.layers.linear import Linear
from netconf.layers.normalisation import BatchNorm
from netconf.layers.outputs import Output
from netconf.net.graph import Graph
from netconf.net.unrolling import Wiring
from netconf.plan.team import Portion, Team, even_bounds


def asks_for_features(layer: Layer) -> bool:
    written = layer.spec.partition_dim
    return (written if written >= 0 else layer.context.job.neuralnet.partition_dim) == 1


def _batch_of(entry: Entry) -> int:
    return entry.y.shape[0] // entry.output_steps


class Partition:
    """For the shapes that the graph is set up for."""

    def __init__(self, graph: Graph, team: Team) -> None:
        self._graph, self._team = graph, team
        self._unread = set(graph.unread(graph.layers))
        self._users = Counter(param.owner for layer in graph.layers for param in layer.params)
        self.rows = self._rows()
        self.portions: dict[Layer, Portion | None] = {}
        self._of_blobs: dict[str, Portion | None] = {}
        for layer, names in graph.sources.items():
            portion = self.portions[layer] = self._choose(layer, [self._of_blobs[name] for name in names])
            self._of_blobs |= {blob.name: portion for blob in layer.outputs}
        self._shapes = {name: entry.y.shape for name, entry in graph.entries.items()}

    def _rows(self) -> Portion | None:
        workers, entry = self._team.size, next(iter(self._graph.entries.values()), None)
        if workers == 1 or entry is None:
            return None
        if layer := next((each for each in self._graph.layers if isinstance(each, DataShaped)), None):
            raise layer.spec.error(f"{layer.type} cannot be spread over {workers} workers; train with --ranks 1")
        if (batch := _batch_of(entry)) < workers:
            raise entry.spec.error(f"expected a sample for each of {workers} workers, found a batch of {batch}")
        listed = entry.conf.batchsize if isinstance(entry, RecordInput) else None
        if isinstance(listed, list) and len(listed) == workers and sum(listed) == batch:
            return Portion(self._team, 0, tuple(itertools.accumulate(listed, initial=0)))
        return Portion(self._team, 0, even_bounds(batch, workers))

    def _choose(self, layer: Layer, sources: list[Portion | None]) -> Portion | None:
        if self.rows is None or self._is_wanted_whole(layer):
            return None
        if asks_for_features(layer):
            if self._can_split_outputs(layer):
                return Portion(self._team, 1, even_bounds(layer.y.shape[1], self._team.size))
            if isinstance(layer, Pointwise | Dropout) and sources[0] and sources[0].dim == 1:
                return sources[0]
        return self.rows if self._can_split_rows(layer, all(sources), self.rows.total) else None

    def _is_wanted_whole(self, layer: Layer) -> bool:
        """A worker's scalars are means over its samples, which serve only as losses and metrics."""
        scalars = {blob.name for blob in layer.outputs if not blob.shape}
        arrays = {blob.name for blob in layer.outputs if blob.shape}
        passes_on_scalars = bool(scalars - self._unread or (scalars and arrays))
        is_reported = self._graph.job.neuralnet.report_outputs and bool(arrays & self._unread)
        is_summed = any(tensor.rank for tensor, _ in layer.objective) or (isinstance(layer, Dummy) and layer.is_loss)
        return passes_on_scalars or is_reported or is_summed or isinstance(layer, Output)

    def _can_split_outputs(self, layer: Layer) -> bool:
        if not (isinstance(layer, Linear) and layer.can_split_outputs):
            return False
        return layer.y.shape[1] >= self._team.size and all(self._users[each.owner] == 1 for each in layer.params)

    def _can_split_rows(self, layer: Layer, sources_are_split: bool, batch: int) -> bool:
        if isinstance(layer, Entry):
            return _batch_of(layer) == batch
        if not layer.sources or not all(blob.shape for blob in layer.sources):
            return False
        if any(blob.shape[0] % batch for blob in (*layer.sources, *layer.outputs) if blob.shape):
            return False
        if isinstance(layer, Inserted):
            return sources_are_split
        if layer.spec.user_type or (layer.mixes_samples and not isinstance(layer, BatchNorm)):
            return False
        if isinstance(layer, Broadcast | InfogainLoss) and len(layer.sources) == layer.source_count[1]:
            return False  # the last source stands for a weight
        # Axis 0 of a whole blob need not be the batch, so it may not line up with that of another source.
        return sources_are_split or (len(layer.sources) == layer.steps == 1 and layer.x.shape[0] == batch)

    def remarks(self) -> Iterator[str]:
        if self.rows is None:
            return
        kinds: dict[str, list[str]] = defaultdict(list)
        for layer, portion in self.portions.items():
            if portion and portion.dim == 1:
                kinds["Split by features"].append(layer.spec.name)
            elif not (portion or isinstance(layer, Inserted)):
                kinds["Computed whole on every worker"].append(layer.spec.name)
            elif isinstance(layer, Linear) and asks_for_features(layer):
                kinds["Split by samples, as their outputs cannot be"].append(layer.spec.name)
        yield from (f"{kind}: {some_of(list(dict.fromkeys(names)))}." for kind, names in kinds.items())

    def _wiring(self) -> Wiring:
        wiring: Wiring = {}
        inserted: set[str] = set()

        def through(kind: type[Respread], portion: Portion, reader: Layer, source: str) -> str:
            if (name := f"{source}/{kind.__name__.lower()}") not in inserted:
                inserted.add(name)
                wiring[kind(reader, name, portion)] = [source]
            return name

        for layer, names in self._graph.sources.items():
            wanted, sources = self.portions[layer], []
            if wanted and wanted.dim == 1 and isinstance(layer, Linear):
                wanted = None
            for name in names:
                if (found := self._of_blobs[name]) != wanted:
                    name = through(Join, found, layer, name) if found else name
                    name = through(Cut, wanted, layer, name) if wanted else name
                sources.append(name)
            wiring[layer] = sources
        return wiring

    @contextmanager
    def applied(self) -> Iterator[Graph]:
        """This worker's net, set up to record a pass. It borrows the layers of the whole one."""
        own = copy.copy(self._graph)
        own.sources = self._wiring()
        own.layers = list(own.sources)
        shapes = dict(self._shapes)
        for layer, portion in self.portions.items():
            layer.portion = portion
            if portion and layer.name in shapes:
                shapes[layer.name] = portion.part_shape(shapes[layer.name])
        try:
            with own.reshaped(shapes):
                yield own
        finally:
            for layer in self.portions:
                layer.portion = None
