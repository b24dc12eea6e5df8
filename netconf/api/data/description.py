"""What `netconf data info` and `netconf data mean` do."""

import copy
import dataclasses
import io
from collections.abc import Sequence
from typing import Any

import numpy as np

from netconf.api.data.splits import Split, find_splits, table_fields
from netconf.api.data.survey import (
    all_labels,
    channel_moments,
    element_moments,
    look_of,
    open_after,
    open_store,
    rounded,
    sample_of,
)
from netconf.api.opening import open_job
from netconf.api.output_files import check_free, output_path, write_whole
from netconf.config.errors import InputError
from netconf.config.job import read_tree
from netconf.config.paths import expand_home
from netconf.config.section import Section
from netconf.data.source import Source
from netconf.data.tables.fitting import look_like_classes
from netconf.interop.caffe.blobs import array_blob
from netconf.net.wiring import PHASES, has_own_data, layers_in
from netconf.train.checkpoint import is_safetensors

_AFTER_THE_MEAN = ("crop_size", "random_resized_crop", "min_crop_area", "mean_file", "std_file", "pad", "cutout")
_MOST_CHANNELS = 16


def describe_data(name: str, label_columns: Sequence[str] = (), table: str = "") -> dict[str, Any]:
    """`name` is a path, a data set or a job. The result has an entry for each phase."""
    if job := _job(name):
        if label_columns or table:
            raise InputError("--label and --table have no effect on a job, which says how its table is read")
        return {phase: _facts(source) for phase, source in _sources(job).items()}
    return {
        phase: _split_facts(split)
        for phase, split in find_splits(name, list(label_columns), table_fields(table)).items()
    }


def write_mean(name: str, output: str | None, side: int | None = None, force: bool = False) -> dict[str, Any]:
    """Over all the training records, before any crop. The file is Caffe's if it ends in .binaryproto, and else npy."""
    if target := output_path(output, ".npy", ".binaryproto") if output else None:
        check_free(target, force, [name])
    if not (job := _job(name)):
        source = _in_one_size(find_splits(name, [], {})["train"], side, must=True)
    elif side:
        raise InputError("--size has no effect on a job, which says how its images are resized")
    else:
        source = next(iter(_sources(job).values()))
    source.load()
    elements = element_moments(source, np.arange(source.count))
    if target:
        encode = _npy if target.suffix.lower() == ".npy" else _binaryproto
        write_whole(target, encode(elements.mean.astype(np.float32)))
    mean, std = channel_moments(elements)
    result = {"records": source.count, "shape": source.shape, "mean": rounded(mean, 6), "std": rounded(std, 6)}
    return result | {"output": str(target) if target else None}


def _npy(mean: np.ndarray) -> bytes:
    np.save(content := io.BytesIO(), mean)
    return content.getvalue()


def _binaryproto(mean: np.ndarray) -> bytes:
    """With the four axes that Caffe's own tool writes, and its data layers read."""
    if mean.ndim > 3:
        raise InputError(f"a binaryproto holds records of up to three axes, found {mean.ndim}; write an npy file")
    (blob := array_blob(mean)).ClearField("shape")
    blob.num, blob.channels, blob.height, blob.width = (1, *mean.shape, 1, 1)[:4]
    return blob.SerializeToString()


def _job(name: str) -> Section | None:
    path = expand_home(name)
    if not (path.is_file() and is_safetensors(path)):
        try:
            if not any(map(read_tree(path).values, ("neuralnet", "layer", "layers", "net", "train_net", "net_param"))):
                return None
        except InputError:
            if path.suffix in (".prototxt", ".conf"):
                raise
            return None
    return open_job(path).job.conf


def _sources(job: Section) -> dict[str, Source]:
    """Those of each phase's first data layer."""
    sources: dict[str, Source] = {}
    for phase in PHASES:
        stores = [spec.store_conf for spec in layers_in(job, phase) if spec.type == "kRecordInput"]
        if stores and (phase == "train" or has_own_data(job, phase)):
            sources[phase] = open_after(sources.get("train"), _uncropped(stores[0]), phase)
    if not sources:
        raise job.neuralnet.error("expected a data layer, found none")
    return sources


def _uncropped(store: Section) -> Section:
    """Images that only a crop brings to one size stay cropped."""
    message = copy.deepcopy(store.message)
    if store.resize_shorter or (store.random_resized_crop and not store.resize):
        return store
    for field in (*_AFTER_THE_MEAN, *["shape"] * bool(store.crop_size)):
        message.ClearField(field)
    return dataclasses.replace(store, message=message)


def _in_one_size(split: Split, side: int | None, must: bool = False) -> Source:
    """Unless it `must` be told, images of several sizes get their usual one."""
    if not (look := look_of(*split)):
        if side:
            raise InputError(f"--size is for images, but {split.source.name} holds none")
        return split.source
    if not (side or look.are_alike) and must:
        raise InputError(f"the images in {split.source.name} differ in size; give a side for all with --size")
    if split.source.backend == "images":
        return open_store(split.store | {"shape": [look.channels, side or look.height, side or look.width]})
    return open_store(split.store | {"resize": [side, side], "interpolation": "BILINEAR"}) if side else split.source


def _split_facts(split: Split) -> dict[str, Any]:
    look = look_of(*split)
    return _facts(_in_one_size(split, None)) | ({"sizes_differ": not look.are_alike} if look else {})


def _facts(source: Source) -> dict[str, Any]:
    facts: dict[str, Any] = {"source": source.name.replace("'", ""), "backend": source.backend, "records": source.count}
    facts |= {"shape": source.shape, "dtype": np.dtype(source.dtype).name, "label_shape": source.label_shape}
    if source.fitted:  # the same in every phase
        facts["columns"] = _columns(source.fitted)
    elif source.shape[0] <= _MOST_CHANNELS:
        mean, std = channel_moments(element_moments(source, sample_of(source)))
        facts |= {"mean": rounded(mean), "std": rounded(std)}
    if source.label_shape == () and not (source.fitted and not source.class_names):
        facts |= _label_facts(source)
    return facts


def _columns(fitted: dict) -> dict[str, str]:
    def use(column: dict) -> str:
        if "categories" in column:
            return f"text, {len(column['categories'])} categories"
        gaps = ", with empty cells" * column.get("marks_gaps", False)
        return f"number, mean {column['mean']:.4g}, std {column['std']:.4g}{gaps}" if "mean" in column else "classes"

    uses = {each["name"]: use(each) for each in fitted["inputs"]}
    uses |= {each["name"]: "label: " + ("flag" if each.get("is_flag") else use(each)) for each in fitted["labels"]}
    uses |= {name: f"left out: it {reason}" for name, reason in fitted["left_out"].items()}
    return {name: uses.get(name, "ignored") for name in fitted["columns"]}


def _label_facts(source: Source) -> dict[str, Any]:
    values, counts = np.unique(np.asarray(all_labels(source)), return_counts=True)
    names = source.class_names or []
    if not names and ((values % 1).any() or not look_like_classes(values, source.count)):
        return {"label_range": rounded(values[[0, -1]], 6)}
    found = {names[int(v)] if 0 <= v < len(names) else f"{v:g}": int(count) for v, count in zip(values, counts)}
    return {"classes": dict.fromkeys(names, 0) | found}
