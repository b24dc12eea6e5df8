"""Caffe's data layers. Where one has several independent tops, each becomes a layer that is named after its top."""

import math

from netconf.config.section import Section
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import needed, note_no_effect


def _tops(layer: Section, least: int = 1, most: float = math.inf) -> list[str]:
    if not least <= len(layer.top) <= most:
        expected = least if least == most else f"at least {least}" if most == math.inf else f"{least} or {most}"
        raise layer.error(f"{layer.type} expects {expected} tops, found {len(layer.top)}", "top")
    if layer.bottom:
        raise layer.error(f"{layer.type} expects no bottom, found {len(layer.bottom)}", "bottom")
    return layer.top


def _for_each_top(conf: Section, field: str, tops: int) -> list:
    if len(values := getattr(conf, field)) not in (1, tops):
        raise conf.error(f"expected one for all tops or one for each, found {len(values)}", field)
    return values * (tops // len(values))


def _one_for_each_top(layer: Section, natives: list[Fields]) -> list[Fields]:
    return [{"name": top, "outputs": [top], **native} for top, native in zip(layer.top, natives)]


def _records(layer: Section, store: Fields) -> Fields:
    """An input of transformed images, with their labels if there is a second top."""
    tops, transform = _tops(layer, 1, 2), layer.transform_param
    if transform.has("mean_file") and transform.mean_value:
        raise transform.error("expected mean_file or mean_value, found both", "mean_value")
    side = transform.crop_size
    size = [side, side] if side else store.get("resize")
    store |= {
        "shape": [store["channels"], *size] if size and store["backend"] == "images" else None,
        "has_label": len(tops) == 2,
        "channel_order": "BGR",
        "mean_file": transform.mean_file if transform.has("mean_file") else None,
        "mean_value": transform.mean_value,
        "scale": transform.scale if transform.has("scale") else None,
        "crop_size": side or None,
        "mirror": transform.mirror or None,
    }
    return {"type": "kRecordInput", "store_conf": store}


@translates("Data")
def database(layer: Section) -> Fields:
    transform = layer.transform_param
    if transform.force_color and transform.force_gray:
        raise transform.error("expected force_color or force_gray, found both", "force_gray")
    store = {
        "backend": layer.data_param.backend.lower(),
        "path": needed(layer, "data_param", "source"),
        "batchsize": [needed(layer, "data_param", "batch_size")],
        "channels": 3 if transform.force_color else 1 if transform.force_gray else None,
    }
    return _records(layer, store)


@translates("ImageData")
def image_list(layer: Section) -> Fields:
    conf = layer.image_data_param
    if bool(conf.new_height) != bool(conf.new_width):
        text = "expected both new_height and new_width, or neither"
        raise conf.error(text, "new_height" if conf.new_height else "new_width")
    store = {
        "backend": "images",
        "path": needed(layer, "image_data_param", "source"),
        "path_prefix": conf.root_folder or None,
        "batchsize": [needed(layer, "image_data_param", "batch_size")],
        "shuffle": conf.shuffle,
        "random_skip": conf.rand_skip - 1 if conf.rand_skip > 1 else None,
        "channels": 3 if conf.is_color else 1,
        "resize": [conf.new_height, conf.new_width] if conf.new_height else None,
    }
    return _records(layer, store)


@translates("HDF5Data")
def hdf5_arrays(layer: Section) -> list[Fields]:
    """The layers stay in step, because the order of a source depends only on the seed and the sizes of its files."""
    if layer.has("transform_param"):
        raise layer.error("HDF5Data does not transform its data; remove this", "transform_param")
    first, *others = _tops(layer)
    store = {
        "backend": "hdf5",
        "path": needed(layer, "hdf5_data_param", "source"),
        "batchsize": [needed(layer, "hdf5_data_param", "batch_size")],
        "shuffle": layer.hdf5_data_param.shuffle,
        "has_label": False,
    }
    arrays: list[Fields] = [{"array": first, "parallel_array": others}, *({"array": top} for top in others)]
    return _one_for_each_top(layer, [{"type": "kRecordInput", "store_conf": store | array} for array in arrays])


@translates("HDF5Output")
def hdf5_output(layer: Section) -> Fields:
    return {"type": "kHDF5Output", "store_conf": {"path": needed(layer, "hdf5_output_param", "file_name")}}


@translates("Input")
def input_(layer: Section) -> list[Fields]:
    shapes = _for_each_top(layer.input_param, "shape", len(_tops(layer)))
    return _one_for_each_top(layer, [{"type": "kInput", "input_conf": {"shape": shape.dim}} for shape in shapes])


@translates("MemoryData")
def memory_data(layer: Section) -> list[Fields]:
    _tops(layer, 2, 2)
    transform = layer.transform_param
    if any(getattr(transform, field) != (1 if field == "scale" else 0) for field in transform.written()):
        note_no_effect(layer, "transform_param", "as in Caffe, MemoryData takes arrays as they are")
    shape = [needed(layer, "memory_data_param", field) for field in ("batch_size", "channels", "height", "width")]
    return _one_for_each_top(layer, [{"type": "kInput", "input_conf": {"shape": each}} for each in (shape, shape[:1])])


@translates("DummyData")
def dummy_data(layer: Section) -> list[Fields]:
    conf, count = layer.dummy_data_param, len(_tops(layer))
    sizes = ("num", "channels", "height", "width")
    if not any(map(conf.has, sizes)):
        shapes = [shape.dim for shape in _for_each_top(conf, "shape", count)]
    elif conf.shape:
        raise conf.error("expected shape, or num, channels, height and width; found both", "shape")
    else:
        shapes = [list(shape) for shape in zip(*(_for_each_top(conf, size, count) for size in sizes))]
    fills = map(_fill, _for_each_top(conf, "data_filler", count), shapes) if conf.data_filler else [{}] * count
    natives = [{"type": "kFill", "fill_conf": {"shape": shape, **fill}} for shape, fill in zip(shapes, fills)]
    return _one_for_each_top(layer, natives)


def _fill(filler: Section, shape: list[int]) -> Fields:
    if filler.type == "constant":
        return {"value": filler.value}
    if filler.type == "uniform":
        return {"value": filler.min, "range": filler.max - filler.min}
    if filler.type == "gaussian" and filler.sparse < 0:
        return {"value": filler.mean, "std": filler.std}
    if filler.type in ("xavier", "msra") and shape and min(shape) > 0:
        fan_in, fan_out = math.prod(shape[1:]), math.prod(shape[:1] + shape[2:])
        fan = {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[filler.variance_norm]
        bound = math.sqrt(3 / fan)
        return {"std": math.sqrt(2 / fan)} if filler.type == "msra" else {"value": -bound, "range": 2 * bound}
    found = "a sparse one" if filler.type == "gaussian" else repr(filler.type)
    raise filler.error(f"DummyData expects a constant, uniform, gaussian, xavier or msra filler, found {found}", "type")
