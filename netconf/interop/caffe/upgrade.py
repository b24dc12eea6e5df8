"""Rewrites a net in Caffe's older syntax into the current one. Every value keeps its line."""

from itertools import zip_longest

from netconf.config.errors import InputError
from netconf.config.schema import message_class
from netconf.config.tree import Block, Entry, Place, Scalar
from netconf.interop.caffe.fields import to_block

_IRREGULAR_TYPES = {
    name.upper(): name for name in ("AbsVal", "ArgMax", "BNLL", "Im2col", "LRN", "MVN", "ReLU", "TanH")
} | {"SOFTMAX_LOSS": "SoftmaxWithLoss", "HDF5_DATA": "HDF5Data", "HDF5_OUTPUT": "HDF5Output"}
_PARAM_LISTS = {"param": "name", "blob_share_mode": "share_mode", "blobs_lr": "lr_mult", "weight_decay": "decay_mult"}
_DATA_SETTINGS = ("data_param", "image_data_param", "window_data_param")
_TRANSFORMS = ("scale", "mean_file", "crop_size", "mirror")
_INPUT_FIELDS = ("input", "input_shape", "input_dim")


def upgrade_net(net: Block) -> None:
    if old := net.blocks("layers"):
        if new := net.blocks("layer"):
            text = f"expected layer or the older layers throughout, found both; the first layer is at {new[0].origin}"
            raise InputError(f"{old[0].origin}: {text}")
        for layer in old:
            _upgrade_layer(layer)
        for entry in net.entries:
            entry.name = "layer" if entry.name == "layers" else entry.name
    if any(net.values(name) for name in _INPUT_FIELDS):
        inputs = _input_layer(net)
        net.entries = [*inputs, *(entry for entry in net.entries if entry.name not in _INPUT_FIELDS)]


def _current_type(old: str) -> str:
    """Today's name for a value of the V1 enum, given by name or number. Any other comes back as it is."""
    for value in message_class("caffe.V1LayerParameter").DESCRIPTOR.enum_types_by_name["LayerType"].values:
        if old in (value.name, str(value.number)):
            return _IRREGULAR_TYPES.get(value.name) or value.name.title().replace("_", "")
    return old


def _upgrade_layer(layer: Block) -> None:
    if nested := layer.blocks("layer"):
        text = "this is Caffe's V0 syntax, which is not supported; upgrade it with Caffe's upgrade_net_proto_text"
        raise Place(nested[0]).error(nested[0].origin, text)
    for type_ in layer.values("type"):
        if isinstance(type_, Scalar):
            type_.text, type_.quoted = _current_type(type_.text), True
    rows = list(zip_longest(*map(layer.values, _PARAM_LISTS)))
    layer.entries = [entry for entry in layer.entries if entry.name not in _PARAM_LISTS]
    for row in rows:
        origin = next(value.origin for value in row if value)
        layer.entries.append(Entry(origin, "param", [to_block(dict(zip(_PARAM_LISTS.values(), row)), origin)]))
    for settings in (block for name in _DATA_SETTINGS for block in layer.blocks(name)):
        for moved in [entry for entry in settings.entries if entry.name in _TRANSFORMS]:
            if not layer.blocks("transform_param"):
                layer.entries.append(Entry(moved.origin, "transform_param", [Block(moved.origin)]))
            layer.blocks("transform_param")[0].replace(moved)
            settings.entries.remove(moved)


def _input_layer(net: Block) -> list[Entry]:
    """The layer that stands for the inputs at the top level. Caffe drops those that have no shape."""
    names, shapes, sizes = map(net.values, _INPUT_FIELDS)
    if not shapes and not sizes:
        return []
    origin = (shapes or sizes)[0].origin
    if shapes and sizes:
        raise InputError(f"{origin}: expected input_shape or input_dim, found both")
    if shapes and len(shapes) != len(names):
        raise InputError(f"{origin}: input_shape: expected {len(names)}, one for each input, found {len(shapes)}")
    if sizes and len(sizes) != 4 * len(names):
        raise InputError(f"{origin}: input_dim: expected {4 * len(names)}, four for each input, found {len(sizes)}")
    shapes += [to_block({"dim": sizes[i : i + 4]}, sizes[i].origin) for i in range(0, len(sizes), 4)]
    layer = to_block({"name": "input", "type": "Input", "top": names, "input_param": {"shape": shapes}}, origin)
    return [Entry(origin, "layer", [layer])]
