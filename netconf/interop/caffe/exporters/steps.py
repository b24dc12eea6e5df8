"""Which function exports each layer type, and the types that need none."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from netconf.config.schema import message_class
from netconf.interop.caffe.blobs import Source
from netconf.interop.caffe.registry import Fields
from netconf.interop.caffe.weights import sources_of
from netconf.interop.inference import Inexpressible

PREVIOUS, BEFORE_PREVIOUS = -1, -2


class Step(NamedTuple):
    """One Caffe layer. Unless it says otherwise, the first of a chain reads the sources, and the others follow on."""

    type: str
    settings: Fields | None = None  # fields of LayerParameter
    blobs: Sequence[Source] = ()
    reads: Sequence[int] | None = None  # positions among the native layer's sources, and then the chain's tops so far
    suffix: str | None = None  # for its name, if not the type
    has_offcut: bool = False  # a further top, which nothing needs


# Layers that differ only in names: Caffe's type, its message of settings, and the settings that it calls otherwise.
_ALIKE: dict[str, tuple[str, str, dict[str, str]]] = {
    "kAbs": ("AbsVal", "", {}),
    "kArgMax": ("ArgMax", "argmax_param", {"topk": "top_k", "values": "out_max_val"}),
    "kBatchReindex": ("BatchReindex", "", {}),
    "kBias": ("Bias", "bias_param", {}),
    "kBridgeDst": ("Split", "", {}),
    "kBridgeSrc": ("Split", "", {}),
    "kCrop": ("Crop", "crop_param", {}),
    "kELU": ("ELU", "elu_param", {}),
    "kEltwise": ("Eltwise", "eltwise_param", {}),
    "kExp": ("Exp", "exp_param", {}),
    "kFilter": ("Filter", "", {}),
    "kInnerProduct": ("InnerProduct", "inner_product_param", {}),
    "kLSTM": ("LSTM", "recurrent_param", {}),
    "kLSTMUnit": ("LSTMUnit", "", {}),
    "kLog": ("Log", "log_param", {}),
    "kPower": ("Power", "power_param", {}),
    "kPython": ("Python", "python_param", {"class_name": "layer"}),
    "kRNN": ("RNN", "recurrent_param", {}),
    "kScale": ("Scale", "scale_param", {}),
    "kSigmoid": ("Sigmoid", "", {}),
    "kSigmoidLoss": ("Sigmoid", "", {}),  # it stands for its probabilities
    "kSoftplus": ("BNLL", "", {}),
    "kSplit": ("Split", "", {}),
    "kTanh": ("TanH", "", {}),
    "kThreshold": ("Threshold", "threshold_param", {}),
    "kTile": ("Tile", "tile_param", {}),
}
_Exporter = Callable[[Any], list[Step]]
_exporters: dict[str, _Exporter] = {}


def steps_of(layer: Any) -> list[Step]:
    if layer.type in _exporters:
        return _exporters[layer.type](layer)
    if layer.type not in _ALIKE:
        raise Inexpressible(f"a {layer.type} layer")
    kind, message, renamed = _ALIKE[layer.type]
    return [Step(kind, same_settings(layer, message, renamed) if message else None, sources_of(layer))]


def exports(*types: str) -> Callable[[_Exporter], _Exporter]:
    def enter(exporter: _Exporter) -> _Exporter:
        _exporters.update(dict.fromkeys(types, exporter))
        return exporter

    return enter


def same_settings(layer: Any, message: str, renamed: dict[str, str]) -> Fields:
    known = message_class("caffe.LayerParameter").DESCRIPTOR.fields_by_name[message].message_type.fields_by_name
    settings = {renamed.get(field, field): getattr(layer.conf, field) for field in layer.conf.written()}
    if unknown := [field for field in settings if field not in known]:
        raise Inexpressible(f"{layer.type} with {' or '.join(unknown)}")
    return {message: settings}


def reshaped(shape: Sequence[int]) -> Step:
    return Step("Reshape", {"reshape_param": {"shape": {"dim": [-1, *shape[1:]] if shape else []}}})
