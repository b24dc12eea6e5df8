"""Where values enter a net: from Python, or from a source of records."""

import functools
from collections.abc import Sequence

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.batches import Batches, RecordOrder
from netconf.data.formats import open_source, read_statistic, shuffles
from netconf.data.source import Batch, Checked, RecordNumbers, Source
from netconf.data.stored import shape_text
from netconf.layers.arrays import check_labels
from netconf.layers.cropping import Crops
from netconf.layers.layer import Blob, Context, Layer
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor

_STATISTICS = ("mean_value", "std_value", "mean_file", "std_file", "scale")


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
        self._readers: list[tuple[Layer, int] | None] = []  # who takes the records, and the labels, for classes

    @functools.cached_property
    def source(self) -> Source:
        return open_source(self.conf, self.context.phase, crop_seed=self.context.job.seed if self.training else None)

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
        return sum(self.conf.batchsize), *(self.conf.shape or self._cropped_shape)  # SINGA lists one for each worker

    @property
    def _cropped_shape(self) -> Shape:
        shape, side = self.source.shape, self.conf.crop_size
        if side and (len(shape) != 3 or side > min(shape[1:])):
            text = f"expected images of at least {side} x {side}, but {self.source.name} holds {shape_text(shape)}"
            raise self.conf.error(text, "crop_size")
        return (shape[0], side, side) if side else shape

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
        _, *shape = self.declared_shape
        if self.conf.crop_size and self._source_if_any and shape != list(self._cropped_shape):
            raise self.conf.error(f"expected the shape of a crop, {list(self._cropped_shape)}, found {shape}", "shape")
        if self.conf.mirror and len(shape) != 3:
            raise self.conf.error(f"expected images of (C, H, W), found records of {shape_text(shape)}", "mirror")
        channels = shape[0] if shape else 1
        for field in ("mean_value", "std_value"):
            if (count := len(getattr(self.conf, field))) not in (0, 1, channels):
                text = f"expected one value, or one for each of {channels} channels, found {count}"
                raise self.conf.error(text, field)

    @property
    def label_shape(self) -> Shape | None:
        source = self._source_if_any
        return source.label_shape if source else () if self.conf.has_label else None

    def _statistic(self, name: str, neutral: float, place: Sequence[Expr]) -> Term:
        """The mean or the std: for each element, for each channel, or one number."""
        values = getattr(self.conf, f"{name}_value") or [neutral]
        if not self.conf.has(f"{name}_file") and len(values) == 1:
            return values[0]
        if name not in self._statistics:
            from_file = self.conf.has(f"{name}_file")
            array = read_statistic(self.conf, f"{name}_file", self.source) if from_file else np.array(values)
            self._statistics[name] = Tensor.new((1, *array.shape)).persistent(lambda: array)
        statistic = self._statistics[name]
        return statistic[0, *place[: statistic.rank - 1]]

    @functools.cached_property
    def _resident(self) -> Tensor | None:
        """All the records, if the device is to keep them."""
        if (source := self.source).streamed:
            return None
        records = Tensor.row_major((source.count, *source.shape), np.dtype(source.dtype).name)
        if not self.context.params.backend.holds_data(records.buffer):
            return None
        return records.persistent(lambda: source.read(np.arange(source.count)))

    @functools.cached_property
    def stream(self) -> Source:
        """What batches are drawn from: the records, or only their numbers if the device has them."""
        if self.source.streamed:
            return Checked(self.source, self._check_batch)
        return RecordNumbers(self.source) if self._resident else self.source

    def compute_feature(self, plan: Plan) -> None:
        n, *place = self.y.axes
        self.raw = Tensor.row_major((n.size, *self.stream.shape), np.dtype(self.stream.dtype).name)
        plan.assign(self.y, self.transformed(plan, place))

    def stored(self, place: Sequence[Expr]) -> Expr:
        """An element of each of the batch's records."""
        raw = self._resident[self.raw, *place] if self._resident else self.raw[self.y.axes[0], *place]
        return cast(raw, Kind.FLOAT)

    def transformed(self, plan: Plan, place: Sequence[Expr]) -> Expr:
        if self.conf.crop_size or self.conf.mirror:
            whole = self.y.shape[0], *self.source.shape
            crops = Crops(plan, self.random, whole, self.y.shape, at_random=self.training, mirror=self.conf.mirror)
            _, *place = crops.in_whole(self.y.axes)
        centred = self.stored(place) - self._statistic("mean", 0, place)
        return centred / self._statistic("std", 1, place) * self.conf.scale

    @functools.cached_property
    def batches(self) -> Batches:
        """The endless stream of this layer's batches."""
        self.load()
        return Batches(self.stream, self.order(), self.declared_shape[0])

    def order(self) -> RecordOrder:
        shuffle = shuffles(self.conf, self.source) and (self.training or self.conf.has("shuffle"))
        seed, skip = self.context.job.seed, self.conf.random_skip
        return RecordOrder(self.source.count, shuffle, seed, skip, self.source.file_counts)

    def load(self) -> None:
        """Reads what the source keeps in memory, and checks its labels against the layers that will use them."""
        source, output = self.source, self.outputs[0]
        of_ids = None if {*_STATISTICS} & {*self.conf.written()} else output.classifier
        self._readers = [of_ids, output.labels.classifier if output.labels else None]
        try:
            source.load()
            ids = source.read(np.arange(source.count)) if of_ids and not source.streamed else None
            self._check(ids, source.labels, source.name)
        except InputError as error:
            raise self.conf.error(str(error)) from None

    def _check(self, records: np.ndarray | None, labels: np.ndarray | None, what: str) -> None:
        for values, reader in zip((records, labels), self._readers):
            if reader and values is not None:
                check_labels(values, reader[1], what, reader[0].name)

    def _check_batch(self, batch: Batch, numbers: np.ndarray) -> None:
        """A streamed source is read only once, so its labels are checked as they pass."""
        try:
            self._check(*batch, self.source.name)
        except InputError:
            for i, number in enumerate(numbers):
                labels = None if batch.labels is None else batch.labels[i : i + 1]
                self._check(batch.data[i : i + 1], labels, f"record {number} of {self.source.name}")
