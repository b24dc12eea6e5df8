"""Takes out of a translated job what goes without saying, so that it reads as if written by hand."""

from typing import Any

from netconf.config.section import Section
from netconf.net.wiring import PHASES, layers_in

# That these are written at all says something, or else a reader wants to see them.
_ALWAYS_KEPT = {"type", "value", "pool", "operation", "averaging", "shuffle", "has_label", "count_include_pad"}
_ALWAYS_KEPT |= {"concate_dim", "num_concates", "num_slices", "negative_slope", "unroll_len"}
_USUAL_WINDOWS = {"convolution_conf": {"stride": 1, "pad": 0, "dilation": 1}, "pooling_conf": {"pad": 0}}
_WITH_A_BIAS_SECOND = ("kConvolution", "kDeconvolution", "kInnerProduct", "kEmbedding")


def tidy(job: Section, message: Any) -> None:
    """Changes `message`, which is a copy of the job's."""
    needs_sources = _not_in_a_row(job)
    for spec, layer in zip(job.neuralnet.layer, message.neuralnet.layer):
        if spec not in needs_sources and spec.type != "kPython":  # which otherwise has no source
            layer.ClearField("srclayers")
        if spec.outputs == [spec.name] and spec.type not in ("kSlice", "kRecordInput"):  # these two heed their names
            layer.ClearField("outputs")
        _drop_usual_windows(layer)
        _drop_defaults(layer)
        _drop_plain_params(spec, layer.param)


def _not_in_a_row(job: Section) -> set[Section]:
    """The layers that, in some phase, read anything but the layer before them."""
    found = set()
    for phase in PHASES:
        specs = layers_in(job, phase)
        previous = [[], *(spec.outputs[:1] or [spec.name] for spec in specs)]
        found |= {spec for spec, names in zip(specs, previous) if spec.srclayers != names}
    return found


def _drop_usual_windows(layer: Any) -> None:
    for conf_field, usual in _USUAL_WINDOWS.items():
        conf = getattr(layer, conf_field)
        for field, value in usual.items():
            if set(getattr(conf, field)) == {value}:
                conf.ClearField(field)


def _drop_defaults(message: Any) -> None:
    for field, value in message.ListFields():
        if field.message_type:
            for each in value if field.is_repeated else [value]:
                _drop_defaults(each)
            if not field.is_repeated and not value.ListFields():
                message.ClearField(field.name)
        elif field.has_default_value and value == field.default_value and field.name not in _ALWAYS_KEPT:
            message.ClearField(field.name)


def _drop_plain_params(spec: Section, params: Any) -> None:
    if spec.type in _WITH_A_BIAS_SECOND and spec.param[1:]:
        init = spec.param[1].init
        if init.type == "kConstant" and init.has("type") and init.value == 0:
            params[1].ClearField("init")
    if spec.type == "kBatchNorm" and not spec.batchnorm_conf.affine:
        for statistic in params:  # no updater touches them
            statistic.ClearField("lr_scale")
            statistic.ClearField("wd_scale")
    while params and not params[-1].ListFields():
        del params[-1]
