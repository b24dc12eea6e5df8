"""One phase's net: its layers in running order, set up for some input shapes."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress

import numpy as np

from netconf.backends.backend import Backend
from netconf.config.errors import InputError, Problems
from netconf.config.section import Section
from netconf.data.job_data import JobData, Learnt
from netconf.layers.blob import Blob
from netconf.layers.dynamic import DataShaped
from netconf.layers.inputs import Entry, ReadsFiles, RecordInput
from netconf.layers.layer import Context, Layer, Phase
from netconf.layers.outputs import TextOutput
from netconf.layers.param import Param, ParamStore, check_sharing
from netconf.layers.rbm import RBMLayer
from netconf.net.loss_checks import check_algorithm, check_targets
from netconf.net.wiring import generates, layers_in, wire
from netconf.plan.ops import Origin
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor


def new_store(job: Section, backend: Backend) -> ParamStore:
    return ParamStore(backend, job.seed, {spec.name: spec for spec in layers_in(job, "train")})


class Graph:
    """Building one infers every shape and finds every fault, and allocates nothing."""

    def __init__(self, job: Section, phase: Phase, store: ParamStore, data: JobData | None = None) -> None:
        """Nets that are given the same `data` read a file that they share only once."""
        self.job, self.phase, self.store, self.backend = job, phase, store, store.backend
        self.clock = Tensor.new((2,), "uint32")
        self.generates, problems = generates(job, phase), Problems()
        self._context = Context(job, phase, store, self.clock, self.generates)
        self.sources = wire(self._context, problems)
        self.layers: list[Layer] = list(self.sources)
        self.entries = {layer.name: layer for layer in self.layers if isinstance(layer, Entry)}
        self.data = data or JobData(job)
        for reader in self.file_readers:
            reader.job_data = self.data
        self.blobs: dict[str, Blob] = {}
        self._set_up(self.layers, problems)
        problems.raise_any()
        for param in self.params.values():
            with problems.collect():
                check_sharing(param)
        problems.raise_any()
        if phase == "train":
            check_algorithm(job, self.layers)

    @property
    def params(self) -> dict[str, Param]:
        return {param.name: param for layer in self.layers for param in layer.params}

    @property
    def trained_params(self) -> list[Param]:
        """Those that the algorithm updates, aliases included. Contrastive divergence leaves all but the RBM alone."""
        rbms = [layer for layer in self.layers if isinstance(layer, RBMLayer) and self.job.train_one_batch.alg == "kCD"]
        return list({param.name: param for layer in rbms or self.layers for param in layer.params}.values())

    @property
    def owners(self) -> list[Param]:
        """The parameters that hold values, each once."""
        return list(dict.fromkeys(param.owner for param in self.params.values()))

    @property
    def data_layers(self) -> list[RecordInput]:
        return [layer for layer in self.entries.values() if isinstance(layer, RecordInput)]

    @property
    def file_readers(self) -> list[ReadsFiles]:
        return [layer for layer in self.layers if isinstance(layer, ReadsFiles)]

    def load_data(self) -> None:
        """Reads and checks all that the net needs to run without being fed."""
        problems = Problems()
        for entry in self.entries.values():
            with problems.collect():
                if not isinstance(entry, RecordInput):
                    raise entry.spec.error("expected a data layer such as kRecordInput; only Python can feed kInput")
                check_targets(entry, self.layers)
                entry.load()
        problems.raise_any()

    def restart(self) -> None:
        """Forgets what the layers carry from one pass to the next."""
        for tensor in self._context.carried_tensors.values():
            self.backend.write(tensor, np.zeros(tensor.shape))
        self.take_text()

    def take_text(self) -> bytes:
        """What the net has generated since the last call."""
        return b"\n\n".join(layer.take_text() for layer in self.layers if isinstance(layer, TextOutput))

    @contextmanager
    def reshaped(self, shapes: Mapping[str, Shape], needed: Collection[Layer] | None = None) -> Iterator[None]:
        """Sets the layers up for inputs of these shapes, to record a pass. Afterwards they have the job's shapes again.

        Other inputs follow the batch size. A layer that is not `needed` may fail, and then has no output.
        """
        batches = {self.entries[name].declared_shape[0]: shape[0] for name, shape in shapes.items()}
        for name, entry in self.entries.items():
            batch, *sample = entry.declared_shape
            entry.fed_shape = shapes.get(name, (batches.get(batch, batch), *sample))
        try:
            self._set_up(self.layers if needed is None else needed, problems := Problems())
            problems.raise_any()
            yield
        finally:
            for entry in self.entries.values():
                entry.fed_shape = None
            self._set_up((), Problems())

    @contextmanager
    def having_found(self, found: Mapping[DataShaped, list[Shape]]) -> Iterator[None]:
        """Passes that are planned inside use these shapes in place of the layers' guesses."""
        for layer, shapes in found.items():
            layer.found_shapes = shapes
        try:
            yield
        finally:
            for layer in found:
                layer.found_shapes = None
            if found:
                self._set_up((), Problems())

    def state_tensors(self) -> list[Tensor]:
        """What a forward pass changes."""
        return [
            *(param.tensor for param in self.owners if not param.role.learned),
            *self._context.carried_tensors.values(),
        ]

    def _set_up(self, needed: Collection[Layer], problems: Problems) -> None:
        self.blobs, needed = {}, set(needed)
        sound: set[str] = set()
        for layer, names in self.sources.items():
            with (problems if layer in needed else Problems()).collect():
                if not (missing := [name for name in names if name not in self.blobs]):
                    layer.connect([self.blobs[name] for name in names])
                    self.blobs |= {blob.name: blob for blob in layer.outputs}
                    sound.update(layer.output_names or [layer.name])
                elif missing[0] in sound:  # otherwise the fault lies earlier
                    text = f"expected a source with an output, found {missing[0]!r}, which has none"
                    raise layer.spec.error(text, "srclayers")

    def leading_to(self, names: Iterable[str]) -> list[Layer]:
        """The layers that these blobs depend on, in running order."""
        wanted, found = set(names), []
        for layer in reversed(self.layers):
            if wanted.intersection(layer.output_names):
                wanted.update(self.sources[layer])
                found.append(layer)
        return found[::-1]

    def unread(self, layers: Collection[Layer]) -> list[str]:
        """The outputs of `layers` that none of them reads."""
        read = {source for layer in layers for source in self.sources[layer]}
        return [name for layer in layers for name in layer.output_names if name not in read]

    def record_forward(self, plan: Plan, layers: Iterable[Layer]) -> None:
        for layer in layers:
            plan.origin = Origin(layer.name, "forward")
            layer.compute_feature(plan)
            for mean in _means_over_time(layer):  # the objective is their sum
                plan.assign(mean, mean * layer.steps)

    def record_backward(self, plan: Plan, layers: list[Layer], share: float = 1) -> None:
        """Losses add their own gradients, times a worker's `share` of the batch, to any that the plan already holds."""
        for layer in reversed(layers):
            plan.origin = Origin(layer.name, "backward")
            for tensor, weight in layer.objective:
                plan.add_gradient(tensor, weight * share)
            for mean in _means_over_time(layer):
                plan.add_gradient(mean, plan.gradient(mean) * (layer.steps - 1))
            if layer.is_loss or any(plan.has_gradient(blob.tensor) for blob in layer.outputs):
                layer.compute_gradient(plan)


def _means_over_time(layer: Layer) -> list[Tensor]:
    return [tensor for tensor, _ in layer.objective if layer.steps > 1 and not tensor.rank]


def lone_graph(job: Section, phase: Phase, backend: Backend, learnt: Learnt | None = None) -> Graph:
    """One phase's net, on parameters of its own."""
    store, data = new_store(job, backend), JobData(job, learnt)
    if phase != "train" and any(param.has("share_from") for spec in layers_in(job, phase) for param in spec.param):
        with suppress(InputError):  # the owner may be a layer that only training has; its data need not be here
            Graph(job, "train", store, data)
    return Graph(job, phase, store, data)
