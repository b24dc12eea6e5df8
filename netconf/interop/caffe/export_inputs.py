"""A deploy net's inputs are fed by its user, who has to prepare them as the job's data layers did."""

from netconf.config.section import Section
from netconf.config.tree import quote
from netconf.data.images.framing import read_framing
from netconf.data.stored import shape_text
from netconf.layers.inputs import Entry, RecordInput
from netconf.layers.layer import Layer
from netconf.layers.preprocessing import ImagePreprocess, Mnist


def is_input(layer: Layer) -> bool:
    if isinstance(layer, ImagePreprocess | Mnist):
        return isinstance(layer.sources[0].producer, Entry)
    return isinstance(layer, Entry)


def describe_preparation(layer: Layer) -> str:
    """What is done to a record to make this input, in order. Empty if nothing is."""
    readers = [source.producer for source in layer.sources if source.producer]
    return ", ".join(step for each in (*readers, layer) for step in _steps(each) if step)


def _steps(layer: Layer) -> list[str | None]:
    conf = layer.conf
    if isinstance(layer, Mnist):
        return [f"divide by {conf.norm_a:g}", f"subtract {conf.norm_b:g}" if conf.norm_b else None]
    if isinstance(layer, ImagePreprocess):
        corner = "centre" if layer.takes_centre else "top left"
        mean = f"subtract the mean in {quote(conf.meanfile)}" if conf.meanfile and layer.type == "kRGBImage" else None
        return [mean, _scaling(conf), _cropping(corner, conf.cropsize)]
    if layer.conf_field != "store_conf":
        return []
    form = layer.form if isinstance(layer, RecordInput) else None
    are_files = (form.backend if form else conf.backend) == "images"
    framing = read_framing(conf, seed=None, shape_resizes=are_files)
    is_colour = layer.y.rank == 4 and layer.y.shape[1] == 3
    return [
        "encode the table's columns as `netconf data info` lists them" if form and form.fitted else None,
        f"order the colours as {conf.channel_order}"
        if is_colour and (are_files or conf.has("channel_order"))
        else None,
        f"resize to {shape_text(framing.size)}" if framing.size else None,
        f"resize the shorter side to {framing.shorter}" if framing.shorter else None,
        f"crop the centre {shape_text(framing.crop)}" if framing.crop and not conf.crop_size else None,
        _statistic(conf, "mean", "subtract"),
        _statistic(conf, "std", "divide by"),
        _scaling(conf),
        _cropping("centre", conf.crop_size),
    ]


def _statistic(conf: Section, name: str, verb: str) -> str | None:
    if conf.has(f"{name}_file"):
        return f"{verb} the {name} in {quote(getattr(conf, f'{name}_file'))}"
    values = [f"{value:g}" for value in getattr(conf, f"{name}_value")]
    return f"{verb} {values[0] if len(values) == 1 else '(' + ', '.join(values) + ')'}" if values else None


def _scaling(conf: Section) -> str | None:
    return f"multiply by {conf.scale:g}" if conf.scale != 1 else None


def _cropping(where: str, side: int) -> str | None:
    return f"crop the {where} {side} x {side}" if side else None
