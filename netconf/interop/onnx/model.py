"""Makes an ONNX model of an inference net."""

from collections.abc import Mapping
from importlib.metadata import version

import numpy as np
from onnx import ModelProto, ValueInfoProto, helper

from netconf.config.errors import Problems
from netconf.interop.inference import Inexpressible
from netconf.interop.onnx.batch import FreeSizes, Size, is_free, usual
from netconf.interop.onnx.builder import Builder, declared
from netconf.interop.onnx.inference_net import InferenceNet
from netconf.interop.onnx.layers import translate
from netconf.layers.detection import DetectionOutput
from netconf.layers.dynamic import DataShaped, Filter
from netconf.layers.inputs import Entry
from netconf.layers.layer import Layer

OPSET, _IR_VERSION = 17, 8  # ONNX 1.12's, which most runtimes read
MOST_BYTES = 2_000_000_000  # a protobuf message must stay under 2 GiB


class Translation:
    """Making one refuses, all at once, the layers that cannot be translated."""

    def __init__(self, net: InferenceNet) -> None:
        self.net, self.free = net, FreeSizes(net)
        self._onnx, problems = Builder(self.free, [*net.inputs, *net.outputs]), Problems()
        self.values = self._onnx.values  # the name in the model of each blob
        with self.free.set_up():
            for layer in net.layers:
                self.values |= {name: name for name in layer.output_names}  # inputs stay so, and refused layers
                try:
                    self._add(layer)
                except Inexpressible as lack:
                    problems.add(layer.spec.error(f"ONNX cannot express {lack}"))
        problems.raise_any()
        for name in net.outputs:
            self._onnx.publish(self.values[name], name)

    def _add(self, layer: Layer) -> None:
        if isinstance(layer, Entry):
            return
        for source in layer.sources:
            if isinstance(source.producer, Filter | DetectionOutput):
                raise Inexpressible(f"a layer after {source.name!r}, whose shape depends on the data")
        self._onnx.scope = layer.name
        made = translate(layer, self._onnx)
        self.values |= dict(zip(layer.output_names, [made] if isinstance(made, str) else made, strict=True))

    def shape(self, blob: str) -> list[int | str]:
        """A free size has a name."""
        sizes = [self._named(size, f"{blob}_{dim}") for dim, size in enumerate(self.free.shape(blob))]
        if isinstance(producer := self.net.graph.blobs[blob].producer, DataShaped):
            sizes[2 if isinstance(producer, DetectionOutput) else 0] = f"{producer.name}_rows"
        return sizes

    def _named(self, size: Size, otherwise: str) -> int | str:
        if not is_free(size):
            return usual(size)
        base, slopes = self.free.as_line(np.asarray(size)) or (1, [])
        if base or np.count_nonzero(slopes) != 1:
            return otherwise
        batch = self.free.batches[index := int(np.flatnonzero(slopes)[0])]
        entry = self.net.graph.entries[next(iter(batch.units))]
        factor, rest = divmod(slopes[index] * entry.output_steps, batch.units[entry.name])
        name = f"batch{index + 1}" if index else "batch"
        return otherwise if rest else name if factor == 1 else f"{factor}*{name}"

    def _declared(self, blob: str) -> ValueInfoProto:
        return declared(blob, self.shape(blob))

    def model(self, metadata: Mapping[str, str]) -> ModelProto:
        job, states = self.net.graph.job, self._onnx.states
        if (size := sum(array.nbytes for array in self._onnx.constants.values())) > MOST_BYTES:
            raise job.neuralnet.error(f"an ONNX file holds at most {MOST_BYTES:,} bytes of weights, found {size:,}")
        model = ModelProto(ir_version=_IR_VERSION, opset_import=[helper.make_opsetid("", OPSET)])
        model.producer_name, model.producer_version = "netconf", version("netconf-train")
        helper.set_model_props(model, dict(metadata))
        model.graph.name = job.name or "net"
        model.graph.input.extend([*map(self._declared, self.net.inputs), *(start for start, _ in states)])
        model.graph.output.extend([*map(self._declared, self.net.outputs), *(end for _, end in states)])
        self._onnx.finish(model.graph)
        return model
