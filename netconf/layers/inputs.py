"""Where values enter a net: from Python, or from a source of records."""

import functools

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.batches import Batches, RecordOrder
from netconf.data.formats import open_source, read_statistic, shuffles
from netconf.data.source import RecordNumbers, Source
from netconf.layers.arrays import check_labels
from netconf.layers.layer import Blob, Context, Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Kind, Term, cast
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor

_STATISTICS = ("mean_value", "std_value", "mean_file", "std_file")


class Entry(Layer):
    """A layer without sources, whose output can be fed from Python in any shape of its rank."""

    source_count = (0, 0)
    fed_shape: Shape | None = None

    @property
    def declared_shape(self) -> Shape:
        raise NotImplementedError

    def setup(self) -> None:
        if self.spec.outputs[:1] not in ([], [self.spec.name]):
            raise self.spec.error(f"expected an input's own name first, found {self.spec.outputs[0]!r}", "outputs")
        self.add_output(self.fed_shape or self.declared_shape)


@serves("kInput")
class Input(Entry):
    conf_field = "input_conf"

    @property
    def declared_shape(self) -> Shape:
        self.required("shape")
        return self.conf.shape[0] * self.steps, *self.conf.shape[1:]


@serves("kRecordInput")
class RecordInput(Entry):
    """The records reach the device as they are stored, and are normalised there."""

    conf_field = "store_conf"

    def __init__(self, spec: Section, context: Context) -> None:
        super().__init__(spec, context)
        self._statistics: dict[str, Tensor] = {}

    @functools.cached_property
    def source(self) -> Source:
        return open_source(self.conf, self.context.phase)

    @functools.cached_property
    def _source_if_any(self) -> Source | None:
        """A job that writes its shape can be checked, timed and fed from Python without its files."""
        try:
            return self.source
        except InputError:
            if self.conf.shape:
                return None
            raise

    @property
    def declared_shape(self) -> Shape:
        self.required("batchsize")
        return sum(self.conf.batchsize), *(self.conf.shape or self.source.shape)  # SINGA lists one for each worker

    @property
    def label_name(self) -> str:
        """A second entry in `outputs` makes the labels a blob of their own."""
        return self.output_names[1] if self.output_names[1:] else f"{self.name}.label"

    @property
    def output_steps(self) -> int:
        return 1

    def setup(self) -> None:
        super().setup()
        self.check_settings()
        if self.label_shape is not None:
            self.outputs[0].labels = Blob(self.label_name, Tensor.new((self.y.shape[0], *self.label_shape)), self)
            if self.output_names[1:]:
                self.outputs.append(self.outputs[0].labels)

    def check_settings(self) -> None:
        channels = self.declared_shape[1]
        for field in ("mean_value", "std_value"):
            if (count := len(getattr(self.conf, field))) not in (0, 1, channels):
                text = f"expected one value, or one for each of {channels} channels, found {count}"
                raise self.conf.error(text, field)

    @property
    def label_shape(self) -> Shape | None:
        source = self._source_if_any
        return source.label_shape if source else () if self.conf.has_label else None

    def _statistic(self, name: str, neutral: float) -> Term:
        """The mean or the std: for each element, for each channel, or one number."""
        values = getattr(self.conf, f"{name}_value") or [neutral]
        if not self.conf.has(f"{name}_file") and len(values) == 1:
            return values[0]
        if name not in self._statistics:
            from_file = self.conf.has(f"{name}_file")
            array = read_statistic(self.conf, f"{name}_file", self.source) if from_file else np.array(values)
            self._statistics[name] = Tensor.new((1, *array.shape)).persistent(lambda: array)
        return self._statistics[name]

    @functools.cached_property
    def _resident(self) -> Tensor | None:
        """All the records, if the device is to keep them."""
        source = self.source
        records = Tensor.row_major((source.count, *source.shape), np.dtype(source.dtype).name)
        if not self.context.params.backend.holds_data(records.buffer):
            return None
        return records.persistent(lambda: source.read(np.arange(source.count)))

    @functools.cached_property
    def stream(self) -> Source:
        """What batches are drawn from: the records, or only their numbers if the device has them."""
        return RecordNumbers(self.source) if self._resident else self.source

    def compute_feature(self, plan: Plan) -> None:
        n, *place = self.y.axes
        self.raw = Tensor.row_major((n.size, *self.stream.shape), np.dtype(self.stream.dtype).name)
        record = self._resident[self.raw, *place] if self._resident else self.raw
        plan.assign(self.y, (cast(record, Kind.FLOAT) - self._statistic("mean", 0)) / self._statistic("std", 1))

    @functools.cached_property
    def batches(self) -> Batches:
        """The endless stream of this layer's batches."""
        self.load()
        return Batches(self.stream, self.order(), self.declared_shape[0])

    def order(self) -> RecordOrder:
        shuffle = shuffles(self.conf, self.source) and (self.training or self.conf.has("shuffle"))
        return RecordOrder(self.source.count, shuffle, self.context.job.seed, self.conf.random_skip)

    def load(self) -> None:
        """Reads the whole source, and checks its labels against the layers that will use them."""
        source, labels = self.source, self.outputs[0].labels
        try:
            source.load()
            if labels and labels.classifier and source.labels is not None:
                reader, classes = labels.classifier
                check_labels(source.labels, classes, source.name, reader.name)
            if (reader_of_ids := self.outputs[0].classifier) and not {*_STATISTICS} & {*self.conf.written()}:
                check_labels(source.read(np.arange(source.count)), reader_of_ids[1], source.name, reader_of_ids[0].name)
        except InputError as error:
            raise self.conf.error(str(error)) from None
