"""Caffe's layers that join, cut, rearrange, look up or reduce."""

from netconf.config.section import Section
from netconf.interop.caffe.fillers import filler
from netconf.interop.caffe.registry import Fields, translates
from netconf.interop.caffe.settings import positive, written

_REDUCTIONS = {"ASUM": "ABSOLUTE_SUM", "SUMSQ": "SQUARED_SUM"}


def _axis(settings: Section, old_name: str) -> int:
    if settings.has("axis") and settings.has(old_name):
        raise settings.error(f"expected axis or {old_name}, found both", old_name)
    return getattr(settings, old_name) if settings.has(old_name) else settings.axis


@translates("BatchReindex", "Silence", "Split")
def without_settings(layer: Section) -> Fields:
    return {"type": f"k{layer.type}"}


@translates("Concat")
def concat(layer: Section) -> Fields:
    return {"type": "kConcate", "concate_conf": {"concate_dim": _axis(layer.concat_param, "concat_dim")}}


@translates("Slice")
def slice_(layer: Section) -> Fields:
    settings, parts = layer.slice_param, len(layer.top)
    if (found := len(settings.slice_point)) not in (0, parts - 1):
        raise settings.error(f"expected one fewer than the {parts} tops, found {found}", "slice_point")
    cuts = written(settings, "slice_point") or {"num_slices": parts}
    return {"type": "kSlice", "slice_conf": {"slice_dim": _axis(settings, "slice_dim")} | cuts}


@translates("Flatten")
def flatten(layer: Section) -> Fields:
    settings = layer.flatten_param
    return {"type": "kFlatten", "flatten_conf": written(settings, "axis") | {"end_axis": settings.end_axis}}


@translates("Reshape")
def reshape(layer: Section) -> Fields:
    settings = layer.reshape_param
    return {"type": "kReshape", "reshape_conf": {"shape": settings.shape.dim} | written(settings, "axis", "num_axes")}


@translates("Tile")
def tile(layer: Section) -> Fields:
    if not layer.tile_param.has("tiles"):
        raise layer.tile_param.error("missing; expected the number of copies", "tiles")
    return {"type": "kTile", "tile_conf": written(layer.tile_param, "axis", "tiles")}


@translates("Crop")
def crop(layer: Section) -> Fields:
    return {"type": "kCrop", "crop_conf": written(layer.crop_param, "axis", "offset") or None}


@translates("Permute")
def permute(layer: Section) -> Fields:
    return {"type": "kPermute", "permute_conf": written(layer.permute_param, "order")}


@translates("ShuffleChannel")
def shuffle_channel(layer: Section) -> Fields:
    return {"type": "kShuffleChannel", "shuffle_conf": written(layer.shuffle_channel_param, "group")}


@translates("Reduction")
def reduction(layer: Section) -> Fields:
    settings = layer.reduction_param
    operation = _REDUCTIONS.get(settings.operation, settings.operation)
    return {"type": "kReduction", "reduction_conf": {"operation": operation} | written(settings, "axis", "coeff")}


@translates("Parameter")
def parameter(layer: Section) -> Fields:
    return {"type": "kParameter", "parameter_conf": {"shape": layer.parameter_param.shape.dim}, "param": [{}]}


@translates("Embed")
def embed(layer: Section) -> Fields:
    settings = layer.embed_param
    rows, columns = positive(settings, "input_dim"), positive(settings, "num_output")
    conf = {"vocab_size": rows, "feature_dim": columns, "bias_term": settings.bias_term}
    fillers = [settings.weight_filler, *[settings.bias_filler] * settings.bias_term]
    params = [{"init": filler(each)} for each in fillers]
    return {"type": "kEmbedding", "embedding_conf": conf | {"keep_shape": True}, "param": params}
