"""Where values enter a net: from Python, or from a source of records."""

import functools
from collections.abc import Sequence

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.batches import Batches, RecordOrder
from netconf.data.formats import names_data, shuffles
from netconf.data.images.augmentation import AUGMENTING_FIELDS, Augmentation, Augmented, read_augmentation
from netconf.data.job_data import Form, JobData
from netconf.data.source import Checked, RecordNumbers, Source, has_label_images
from netconf.data.statistics import read_statistic
from netconf.data.stored import shape_text
from netconf.layers.blob import Blob
from netconf.layers.cropping import Crops
from netconf.layers.layer import Context, Layer
from netconf.layers.record_checks import RecordChecks
from netconf.layers.registry import serves
from netconf.plan.expr import Expr, Kind, Term, cast
from netconf.plan.plan import Plan
from netconf.plan.tensor import Shape, Tensor

_STATISTICS = ("mean_value", "std_value", "mean_file", "std_file", "scale")
_NEUTRAL = {"mean": 0.0, "std": 1.0}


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


class ReadsFiles(Layer):
    job_data: JobData  # its graph sets it

    def statistics(self) -> dict[str, np.ndarray]:
        """What it reads from mean files and the like, by their names. A checkpoint keeps them."""
        return {}


@serves("kRecordInput")
class RecordInput(Entry, ReadsFiles):
    """The records reach the device as they are stored, and are normalised there."""

    conf_field = "store_conf"

    def __init__(self, spec: Section, context: Context) -> None:
        super().__init__(spec, context)
        self._statistics: dict[str, Tensor] = {}
        self._checks = RecordChecks()

    @functools.cached_property
    def source(self) -> Source:
        return self.job_data.open(self.spec, self.context.phase, self.training)

    @functools.cached_property
    def form(self) -> Form:
        """A job that writes its shape, or comes with a checkpoint, can be checked and fed without its files."""
        return self.job_data.form(self.spec, lambda: self.source)

    @property
    def class_names(self) -> list[str] | None:
        return self.job_data.class_names(self.spec) or self.form.class_names

    @property
    def declared_shape(self) -> Shape:
        self.required("batchsize")
        return sum(self.conf.batchsize), *(self.conf.shape or self._cropped_shape)  # SINGA lists one for each worker

    @property
    def _cropped_shape(self) -> Shape:
        shape, side = self.form.shape, self.conf.crop_size
        if side and (len(shape) != 3 or side > min(shape[1:])):
            text = f"expected images of at least {side} x {side}, but {self.form.name} holds {shape_text(shape)}"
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
        if self.conf.crop_size and shape != list(self._cropped_shape):
            raise self.conf.error(f"expected the shape of a crop, {list(self._cropped_shape)}, found {shape}", "shape")
        for field in ("mirror", *AUGMENTING_FIELDS):
            if getattr(self.conf, field) and len(shape) != 3:
                raise self.conf.error(f"expected images of (C, H, W), found records of {shape_text(shape)}", field)
        channels = shape[0] if shape else 1
        for field in ("mean_value", "std_value"):
            if (count := len(getattr(self.conf, field))) not in (0, 1, channels):
                text = f"expected one value, or one for each of {channels} channels, found {count}"
                raise self.conf.error(text, field)

    @property
    def label_shape(self) -> Shape | None:
        shape = self.form.label_shape
        return (*shape[:-2], *self.declared_shape[2:]) if shape and has_label_images(self.form) else shape

    def statistics(self) -> dict[str, np.ndarray]:
        store = self.spec.store_conf
        return {getattr(store, f"{name}_file"): self.statistic(name) for name in _NEUTRAL if store.has(f"{name}_file")}

    def statistic(self, name: str) -> np.ndarray:
        """The "mean" or the "std", with a record's rank: for each element, for each channel, or one number."""
        store, form, field = self.spec.store_conf, self.form, f"{name}_file"
        if not store.has(field):
            return np.reshape(getattr(store, f"{name}_value") or _NEUTRAL[name], (-1, *[1] * (len(form.shape) - 1)))
        read = functools.partial(read_statistic, store, field, form.backend, form.shape)
        return self.job_data.statistic(getattr(store, field), form.shape, read)

    def _statistic_at(self, name: str, place: Sequence[Expr]) -> Term:
        if (array := self.statistic(name)).size == 1:
            return array.item()
        if name not in self._statistics:
            array = array if self.conf.has(f"{name}_file") else array.ravel()
            self._statistics[name] = Tensor.new((1, *array.shape)).persistent(lambda: array)
        statistic = self._statistics[name]
        return statistic[0, *place[: statistic.rank - 1]]

    @functools.cached_property
    def augmentation(self) -> Augmentation | None:
        labels = self.outputs[0].labels
        ignored = min(labels.ignored_labels, default=None) if labels else None
        seed, statistics = self.context.job.seed, (self.statistic("mean"), self.statistic("std"))
        return read_augmentation(self.conf, self.source, seed, self.training, statistics, ignored)

    @functools.cached_property
    def _resident(self) -> Tensor | None:
        """All the records, if the device is to keep them."""
        if (source := self.source).streamed or self.augmentation:
            return None
        records = Tensor.row_major((source.count, *source.shape), np.dtype(source.dtype).name)
        if not self.context.params.backend.holds_data(records.buffer):
            return None
        return records.persistent(lambda: source.read(np.arange(source.count)))

    @functools.cached_property
    def stream(self) -> Source:
        """What batches are drawn from: the records, or only their numbers if the device has them."""
        source = Augmented(self.source, self.augmentation) if self.augmentation else self.source
        if source.streamed:
            return Checked(source, self._checks.check_batch)
        return RecordNumbers(source) if self._resident else source

    def compute_feature(self, plan: Plan) -> None:
        n, *place = self.y.axes
        self.raw = Tensor.row_major((n.size, *self.stream.shape), np.dtype(self.stream.dtype).name)
        plan.assign(self.y, self.transformed(plan, place))

    def stored(self, place: Sequence[Expr]) -> Expr:
        """An element of each of the batch's records."""
        raw = self._resident[self.raw, *place] if self._resident else self.raw[self.y.axes[0], *place]
        return cast(raw, Kind.FLOAT)

    def transformed(self, plan: Plan, place: Sequence[Expr]) -> Expr:
        if self.augmentation and self.augmentation.statistics:
            return self.stored(place) * self.conf.scale
        if (self.conf.crop_size or self.conf.mirror) and not self.augmentation:
            whole = self.y.shape[0], *self.source.shape
            crops = Crops(plan, self.random, whole, self.y.shape, at_random=self.training, mirror=self.conf.mirror)
            _, *place = crops.in_whole(self.y.axes)
        centred = self.stored(place) - self._statistic_at("mean", place)
        return centred / self._statistic_at("std", place) * self.conf.scale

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
        if self.spec.store_conf.shape and not names_data(self.conf):
            return  # a pretrained net's input, which can only be fed
        source, output = self.source, self.outputs[0]
        is_normalised = any(field in _STATISTICS for field in self.conf.written())
        try:
            source.load()
            self._checks.start(source, None if is_normalised else output, output.labels)
        except InputError as error:
            raise InputError(*(str(self.conf.error(problem)) for problem in error.problems)) from None
