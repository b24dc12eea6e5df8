"""Rows of the layer table for SINGA's other data layers, and for the layers that prepare their records."""

import importlib.util
from dataclasses import dataclass
from functools import partial

import numpy as np

from tests.support import jobs
from tests.support.draws import any_shape, normal, pick
from tests.support.jobs import fields
from tests.support.layer_cases import LAYERS, Case, row
from tests.support.record_files import datum, serialised, write_lmdb, write_shard


def images_and_labels(rng):
    shape = pick(rng, 1, 2, 5), pick(rng, 1, 3, 17), pick(rng, 5, 9), pick(rng, 5, 8, 18)
    return rng.integers(256, size=shape, dtype=np.uint8), rng.integers(10, size=shape[0])


@row("kCSVInput")
def csv_input(rng, type):
    images, labels = images_and_labels(rng)
    table, mean = np.column_stack([labels, images.reshape(len(images), -1)]), images[0] // 2.0
    files = {
        "data": lambda path: np.savetxt(path, table, "%d", ","),
        "mean": lambda path: np.savetxt(path, mean.reshape(1, -1), "%d", ","),
    }
    store = {"path": '"data"', "mean_file": '"mean"', "std_value": 4, "batchsize": len(images), "shape": mean.shape}
    return Case([], (images - mean) / 4, fields(store_conf=store), files=files)


@row("kShardData")
def shard_data(rng, type):
    images, labels = images_and_labels(rng)
    conf = fields(sharddata_conf={"path": '"data"', "batchsize": len(images)})
    return Case([], images * 1.0, conf, files={"data": lambda path: write_shard(path, images, labels)})


@row("kLMDBData")
def lmdb_data(rng, type):
    images, labels = images_and_labels(rng)
    images = pick(rng, images, images / 8 - 3)
    conf = fields(lmdbdata_conf={"path": '"data"', "batchsize": len(images)})
    return Case([], images * 1.0, conf, files={"data": lambda path: write_lmdb(path, map(datum, images, labels))})


if not importlib.util.find_spec("lmdb"):  # the GPU check also runs on machines where nothing can be installed
    del LAYERS["kLMDBData"]


@dataclass(frozen=True)
class LabelCase(Case):
    """The source is a data layer, fed with the first array and with the second as its labels."""

    @property
    def job(self):
        batch, *shape = self.sources[0].shape
        data = jobs.layer("data", "kRecordInput", conf=fields(store_conf={"batchsize": batch, "shape": shape}))
        return jobs.job(data, jobs.layer("y", self.type))

    @property
    def feed(self):
        return dict(zip(["data", "label"], self.sources))


@row("kLabel")
def label(rng, type):
    x = normal(rng, any_shape(rng))
    labels = rng.integers(10, size=len(x))
    return LabelCase([x, labels], labels)


@dataclass(frozen=True)
class SourcelessCase(Case):
    """The array goes to an input that the layer does not read, since the shared tests feed every net."""

    @property
    def job(self):
        return jobs.job(jobs.inputs(x0=self.sources[0].shape), jobs.layer("y", self.type, conf=self.conf))


@row("kFill")
def fill(rng, type):
    shape, value, width = pick(rng, (), any_shape(rng), any_shape(rng)), pick(rng, 0, -1.5, 3), pick(rng, 0, 2)
    conf = fields(fill_conf={"shape": shape or None, "value": value, "range": width})
    return SourcelessCase([normal(rng, (1,))], lambda y: np.broadcast_to(y, shape).clip(value, value + width), conf)


@row("kMnist")
def mnist(rng, type):
    batch, side = pick(rng, 1, 3), pick(rng, 1, 4, 7)
    x = normal(rng, (batch, *pick(rng, [side * side], [side, side], [1, side, side])), std=50)
    conf = fields(mnist_conf={"norm_a": 40, "norm_b": 0.5, "resize": pick(rng, None, side)})
    return Case([x], x.reshape(batch, 1, side, side) / 40 - 0.5, conf)


def crops(image, height, width, mirror):
    for top, left in np.ndindex(image.shape[1] - height + 1, image.shape[2] - width + 1):
        crop = image[:, top : top + height, left : left + width]
        yield from [crop, crop[..., ::-1]] if mirror else [crop]


def nearest_crops(images, mirror, found):
    choices = (crops(image, *found.shape[2:], mirror) for image in images)
    return np.array([min(each, key=lambda crop: np.abs(crop - y).max()) for each, y in zip(choices, found)])


def _preprocessing(rng, type):
    x = normal(rng, images_and_labels(rng)[0].shape)
    side, mirror, phase = pick(rng, 0, 1, 3, 5), pick(rng, True, True, False), pick(rng, "train", "train", "test")
    mean, kind = normal(rng, x.shape[1:]), pick(rng, "RecordProto", "CaffeBlob", None)
    whole = 0.5 * (x - mean if kind and type == "kRGBImage" else x)
    height, width = (side, side) if side else x.shape[2:]

    top, left = ((x.shape[2] - height) // 2, (x.shape[3] - width) // 2) if type == "kRGBImage" else (0, 0)
    drawn = partial(nearest_crops, whole, mirror)
    expected = drawn if phase == "train" else whole[:, :, top : top + height, left : left + width]
    conf = fields(rgbimage_conf={"scale": 0.5, "cropsize": side, "mirror": mirror, "meanfile": kind and '"mean"'})
    files = {"mean": lambda path: path.write_bytes(serialised(kind, data=mean.ravel()))} if kind else {}
    return Case([x], expected, conf, phase=phase, files=files)


@row("kImagePreprocess")
def image_preprocess(rng, type):
    return _preprocessing(rng, type)


@row("kRGBImage")
def rgb_image(rng, type):
    return _preprocessing(rng, type)
