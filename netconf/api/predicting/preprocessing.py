"""What testing does to a record before the net sees it, as data that predicting and exporting can use."""

import math
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from netconf.config.errors import InputError
from netconf.config.section import Section
from netconf.data.fields import DATABASE_BACKENDS
from netconf.data.images.decoding import Decoding
from netconf.data.images.framing import Framing, is_resized, read_framing
from netconf.data.job_data import Form
from netconf.data.readers.mean_image import square_image_shape
from netconf.data.statistics import read_one_record
from netconf.data.stored import shape_text
from netconf.layers.inputs import Entry, RecordInput
from netconf.net.graph import Graph
from netconf.plan.tensor import Shape


@dataclass(frozen=True)
class Preprocessing:
    """An image is decoded and framed to `record_shape`. That is normalised, and its centre is cut to `shape`."""

    store: Section
    shape: Shape
    record_shape: Shape
    decoding: Decoding | None  # None unless the records can be images
    mean: np.ndarray = field(default_factory=lambda: np.zeros(1))
    std: np.ndarray = field(default_factory=lambda: np.ones(1))
    scale: float = 1
    class_names: list[str] | None = None
    fitted: dict | None = None  # how a table's columns are encoded

    def normalised(self, records: np.ndarray) -> np.ndarray:
        values = (records.astype(np.float32) - self.mean.astype(np.float32)) / self.std.astype(np.float32)
        starts = [(whole - kept) // 2 for whole, kept in zip(self.record_shape, self.shape)]
        return values[:, *(slice(start, start + kept) for start, kept in zip(starts, self.shape))] * self.scale

    def with_mean(self, mean: str) -> "Preprocessing":
        """For a net that does not state one: a file, or numbers apart by commas."""
        try:
            values = np.array(mean.split(","), np.float32).reshape(-1, *[1] * (len(self.shape) - 1))
        except ValueError:
            return self._with_mean_image(read_one_record(Path(mean), "images"))
        if len(values) not in (1, self.shape[0]) or not np.isfinite(values).all():
            raise InputError(
                f"--mean: expected one number, or one for each of {self.shape[0]} channels, found {mean!r}"
            )
        return replace(self, mean=values)

    def _with_mean_image(self, mean: np.ndarray) -> "Preprocessing":
        """As in Caffe, images are resized to it, and then cropped."""
        if mean.size == math.prod(self.shape):
            return replace(self, mean=mean.reshape(self.shape))
        is_larger = (
            mean.ndim == len(self.shape) == 3
            and len(mean) == self.shape[0]
            and np.greater_equal(mean.shape, self.shape).all()
        )
        if not (is_larger and self.decoding):
            raise InputError(
                f"--mean: expected at least {shape_text(self.shape)} values, found {shape_text(mean.shape)}"
            )
        decoding = self.decoding._replace(framing=self.decoding.framing._replace(size=mean.shape[1:]))
        return replace(self, mean=mean, record_shape=mean.shape, decoding=decoding)

    def as_json(self) -> dict[str, Any]:
        described: dict[str, Any] = {"shape": list(self.shape)}
        if self.decoding and len(self.shape) == 3 and self.shape[0] in (1, 3, 4):
            framing = self.decoding.framing
            described |= {
                "channel_order": ("BGR" if self.decoding.bgr else "RGB") if self.shape[0] > 1 else None,
                "resize": list(framing.size) or None,
                "resize_shorter": framing.shorter or None,
                "interpolation": framing.interpolation if framing.size or framing.shorter else None,
                "crop": list(self.shape[1:]) if self.shape[1:] != framing.size else None,
            }
        for name, values in {"mean": self.mean, "std": self.std}.items():
            described[name] = (values if self.store.has(f"{name}_file") else values.ravel()).tolist()
        described |= {"scale": self.scale, "class_names": self.class_names, "table": self.fitted}
        return {key: value for key, value in described.items() if value is not None}


def describe_preprocessing(graph: Graph) -> dict[str, dict[str, Any]]:
    """As JSON, for each data layer: resize, then `scale` · (x − mean) / std on values from 0 to 255, then crop."""  # noqa: RUF002
    return {layer.name: preprocessing_of(layer).as_json() for layer in graph.data_layers}


def preprocessing_of(entry: Entry) -> Preprocessing:
    store, shape = entry.spec.store_conf, entry.declared_shape[1:]
    if not isinstance(entry, RecordInput):
        from_caffe = entry.spec.translated_from is not None
        framing = Framing(interpolation="OPENCV" if from_caffe else "BILINEAR")
        return Preprocessing(store, shape, shape, _decoding(shape, from_caffe, framing))
    form = entry.form
    decoding = None if form.fitted else _decoding(form.shape, store.channel_order == "BGR", _framing(store, form))
    statistics = entry.statistic("mean"), entry.statistic("std"), store.scale
    return Preprocessing(store, shape, form.shape, decoding, *statistics, entry.class_names, form.fitted)


def _framing(store: Section, form: Form) -> Framing:
    """Where all records had one size, other images are first resized to that."""
    framing = read_framing(store, None, form.backend == "images")
    had_any_size = form.backend in ("images", *DATABASE_BACKENDS) and not form.uncropped_shape
    if is_resized(store) or had_any_size:
        return framing
    if form.uncropped_shape and form.uncropped_shape != form.shape:
        return framing._replace(size=form.uncropped_shape[1:])
    return framing._replace(crop=())


def _decoding(shape: Shape, bgr: bool, framing: Framing) -> Decoding | None:
    """A flat record can be a square image."""
    image = square_image_shape(shape[0]) if len(shape) == 1 else (1, *shape) if len(shape) == 2 else shape
    if len(image) != 3 or math.prod(image) != math.prod(shape):
        return None
    return Decoding(image[0], bgr, framing if framing.output else framing._replace(size=image[1:]))
