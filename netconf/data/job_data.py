"""A job's sources as a whole: what testing and predicting take from the training data, or from a checkpoint."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial
from typing import Any, NamedTuple, Self

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.classes import written_class_names
from netconf.data.formats import FromTraining, Opening, names_data
from netconf.data.images.framing import has_pixel_statistics, is_resized, read_framing
from netconf.data.source import Source
from netconf.data.statistics import read_statistic


class Form(NamedTuple):
    """What there is to know of a source's records without having them. The fields are those of `Source`."""

    name: str
    backend: str
    shape: tuple[int, ...]
    label_shape: tuple[int, ...] | None
    uncropped_shape: tuple[int, ...] | None = None
    class_names: list[str] | None = None
    fitted: dict | None = None

    @classmethod
    def of(cls, source: Source) -> Self:
        return cls(*(getattr(source, field) for field in cls._fields))

    @classmethod
    def from_json(cls, saved: Mapping) -> Self:
        values: dict[str, Any] = {field: saved[field] for field in cls._fields}
        values |= {field: tuple(each) for field, each in values.items() if "shape" in field and each is not None}
        return cls(**values)


class Learnt(NamedTuple):
    """What a checkpoint holds of its data."""

    layers: Mapping[str, Mapping] = {}  # each one's form, as JSON
    statistics: Mapping[str, np.ndarray] = {}  # by the name of the file, as the job writes it
    only_predicts: bool = False  # so that data which is still there need not be opened


class JobData:
    def __init__(self, job: Section, learnt: Learnt | None = None) -> None:
        self._seed, self._learnt = job.seed, learnt or Learnt()
        readers = [spec for spec in job.neuralnet.layer if spec.store_conf.batchsize]
        self._training = [s for s in readers if ("kTrain" in s.include if s.include else "kTrain" not in s.exclude)]
        self._sources: dict[tuple[Section, str, bool], Source] = {}
        self._shared: dict[Section, Source] = {}
        self._statistics = {(name, array.shape): array for name, array in self._learnt.statistics.items()}

    def open(self, spec: Section, phase: str, training: bool | None = None) -> Source:
        """The source of a data layer in one phase. It crops at random if `training`, which follows the phase."""
        key = spec, phase, phase == "train" if training is None else training
        if key not in self._sources:
            self._check_holdout(spec)
            default_backend, seed = "textfile" if spec.type == "kCSVInput" else None, self._seed if key[2] else None
            from_training, names = partial(self._from_training, spec), partial(self.class_names, spec)
            opening = Opening(spec.store_conf, phase, default_backend, seed, from_training, self._shared, names)
            self._sources[key] = opening.source()
        return self._sources[key]

    def form(self, spec: Section, open_source: Callable[[], Source]) -> Form:
        """From the source if that opens, else from the checkpoint, else from what the job writes."""
        saved = self._saved(spec)
        if saved and self._learnt.only_predicts:
            return saved
        try:
            return Form.of(open_source())
        except InputError:
            if form := saved or self._written_form(spec.store_conf):
                return form
            raise

    def class_names(self, spec: Section) -> list[str] | None:
        """Those that are known without opening a source."""
        saved, twin = self._saved(spec), self._twin(spec)
        written = (written_class_names(each.store_conf) for each in (spec, twin or spec))
        if saved and saved.class_names:
            with suppress(InputError):  # a file of names may be gone
                return next(filter(None, written), saved.class_names)
            return saved.class_names
        return next(filter(None, written), None)

    def statistic(self, file: str, shape: tuple[int, ...], read: Callable[[], np.ndarray]) -> np.ndarray:
        """The values that the checkpoint has from a file of this name, or else the file's."""
        if (file, shape) not in self._statistics:
            self._statistics[file, shape] = read()
        return self._statistics[file, shape]

    def _twin(self, spec: Section) -> Section | None:
        """The training layer that another phase's stands for: the one of its name, or the only one."""
        if spec in self._training:
            return None
        twins = [each for each in self._training if each.name == spec.name] or self._training
        return twins[0] if len(twins) == 1 else None

    def _saved(self, spec: Section) -> Form | None:
        saved = self._learnt.layers.get(spec.name) or self._learnt.layers.get((self._twin(spec) or spec).name, {})
        return _as_written(Form.from_json(saved), spec.store_conf) if "shape" in saved else None

    def _from_training(self, spec: Section) -> FromTraining:
        if saved := self._saved(spec):
            return FromTraining(saved.class_names, saved.fitted)
        if not (twin := self._twin(spec)) or not names_data(twin.store_conf):
            return FromTraining()
        source = self.open(twin, "train")
        return FromTraining(source.class_names, source.fitted)

    def _check_holdout(self, spec: Section) -> None:
        store, twin = spec.store_conf, (self._twin(spec) or spec).store_conf
        if store.holdout and (store.path, store.dataset) == (twin.path, twin.dataset) and store.holdout != twin.holdout:
            text = f"training would read these records too: expected its {twin.holdout:g}, found {store.holdout:g}"
            raise store.error(text, "holdout")

    def _written_form(self, store: Section) -> Form | None:
        """To predict, a mean image tells enough of a Caffe database that is gone."""
        shape, backend = tuple(store.shape), store.backend or "images"
        if store.has("mean_file") and (self._learnt.only_predicts and (store.crop_size or not shape)):
            shape = read_statistic(store, "mean_file", backend).shape
        elif self._learnt.only_predicts and not shape and store.crop_size:
            shape = (store.channels or len(store.mean_value) or 3, store.crop_size, store.crop_size)
        return _as_written(Form("the data", backend, shape, () if store.has_label else None), store) if shape else None


def _as_written(form: Form, store: Section) -> Form:
    """With the size that the job now gives its images."""
    resizes = is_resized(store) or (form.backend == "images" and store.shape and not has_pixel_statistics(store))
    size = read_framing(store, None, shape_resizes=True).output if resizes and len(form.shape) == 3 else ()
    return form._replace(shape=(form.shape[0], *size)) if size else form
