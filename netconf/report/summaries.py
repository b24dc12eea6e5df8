"""The values that TensorBoard's tabs read."""

import io
import itertools
import math
import re
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from tensorboard.compat.proto import graph_pb2, summary_pb2, types_pb2
from tensorboard.plugins.hparams import plugin_data_pb2

from netconf.config.tree import printable
from netconf.report.notes import format_text
from netconf.report.outline import Node

if TYPE_CHECKING:
    from PIL.Image import Image

Value = summary_pb2.Summary.Value
_BUCKETS, _MOST_SAMPLED = 60, 10_000


def histogram(tag: str, array: np.ndarray) -> Any:
    """Of an even sample, if the array is large."""
    stride = next(n for n in itertools.count(array.size // _MOST_SAMPLED + 1) if math.gcd(n, array.size) == 1)
    sample = array.ravel()[::stride].astype(np.float64)  # the stride must not keep landing on one column
    sample = sample[np.isfinite(sample)]
    low, high = (sample.min(), sample.max()) if sample.size else (0.0, 0.0)
    buckets = _BUCKETS if high > low else 1
    places = np.minimum(((sample - low) / (high - low or 1) * buckets).astype(int), buckets - 1)
    weight = array.size / max(sample.size, 1)
    fields = {
        "min": low,
        "max": high,
        "num": array.size,
        "sum": sample.sum() * weight,
        "sum_squares": np.square(sample).sum() * weight,
        "bucket_limit": np.linspace(low, high, buckets + 1)[1:].tolist(),
        "bucket": (np.bincount(places, minlength=buckets) * weight).tolist(),
    }
    return Value(tag=tag, histo=fields)


def image(tag: str, picture: "Image") -> Any:
    picture.save(png := io.BytesIO(), "PNG", compress_level=1)
    return Value(
        tag=tag, image={"width": picture.width, "height": picture.height, "encoded_image_string": png.getvalue()}
    )


def _markdown(tag: str, text: str) -> Any:
    tensor = {"dtype": types_pb2.DT_STRING, "string_val": [text.encode(errors="replace")]}
    return Value(tag=tag, tensor=tensor, metadata={"plugin_data": {"plugin_name": "text"}})


def plain_text(tag: str, text: str) -> Any:
    """Indented, so that Markdown shows it as it is."""
    return _markdown(tag, "\n".join(f"    {line}" for line in format_text(text).split("\n")))


def text_table(tag: str, header: Sequence[str], rows: Iterable[Sequence[str]], remark: str = "") -> Any:
    def line(cells: Iterable[str]) -> str:
        inert = (re.sub(r"[!-/:-@\[-`{-~]", lambda mark: f"&#{ord(mark[0])};", printable(cell)) for cell in cells)
        return f"| {' | '.join(inert)} |"

    return _markdown(tag, "\n".join([remark, "", line(header), "|" + " --- |" * len(header), *map(line, rows)]))


def hyperparameters(values: Mapping[str, str | float]) -> Any:
    data = plugin_data_pb2.HParamsPluginData()
    for name, value in values.items():
        setattr(
            data.session_start_info.hparams[name], "string_value" if isinstance(value, str) else "number_value", value
        )
    metadata = {"plugin_data": {"plugin_name": "hparams", "content": data.SerializeToString()}}
    tensor = {"dtype": types_pb2.DT_FLOAT, "tensor_shape": {"dim": [{"size": 0}]}}
    return Value(tag="_hparams_/session_start_info", tensor=tensor, metadata=metadata)


def graph_def(nodes: Sequence[Node]) -> bytes:
    graph, names = graph_pb2.GraphDef(), _node_names(nodes)
    for node in nodes:
        entry = graph.node.add(name=names[node], op=node.kind)
        entry.input.extend(names[source] for source in (*node.sources, *node.earlier_sources) if source is not node)
        for shape in node.shapes:  # with the batch size left open, or the edges grow thick enough to hide the names
            entry.attr["_output_shapes"].list.shape.add(dim=[{"size": n if i else -1} for i, n in enumerate(shape)])
        entry.attr["parameters"].i = node.parameters
        if node.steps > 1:
            entry.attr["time steps"].i = node.steps
    return graph.SerializeToString()


def _node_names(nodes: Sequence[Node]) -> dict[Node, str]:
    """TensorBoard reads a colon as the start of an output's number, and folds the names that share a part up to /."""
    names: dict[str, Node] = {}
    for node in nodes:
        name = "/".join(filter(None, re.sub(r"[^\w./-]", "_", node.name).split("/"))) or "_"
        while name in names:
            name += "_"
        names[name] = node
    return {node: name for name, node in names.items()}
