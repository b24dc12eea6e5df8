"""The nets of the inference race, and the files that its contenders read."""

import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import netconf
from netconf.api.models import model_path
from netconf.interop.onnx.inference_net import InferenceNet
from netconf.interop.onnx.model import Translation
from tools.bench.seeded import save_weights, seeded_graph


class Stage(NamedTuple):
    """One file of a net."""

    name: str
    size: tuple[int, int] | None = None  # of its images, if not the file's own
    is_bundled: bool = False

    @property
    def path(self) -> Path:
        if self.is_bundled:
            return model_path(self.name)
        if not (shared := os.environ.get("NETCONF_SHARED")):
            raise netconf.InputError(
                f"set NETCONF_SHARED to the folder that holds corpus/caffe/deploy/{self.name}.prototxt"
            )
        return Path(shared, "corpus", "caffe", "deploy", f"{self.name}.prototxt")

    @property
    def overrides(self) -> tuple[str, ...]:
        return (f"data.input_conf.shape={[1, 3, *self.size]}",) if self.size else ()


NETS = {
    "resnet18": [Stage("resnet18", is_bundled=True)],
    "resnet50": [Stage("resnet50", is_bundled=True)],
    "googlenet": [Stage("bvlc_googlenet")],
    "squeezenet": [Stage("squeezenet_v1_1")],
    "mobilenet-v2": [Stage("mobilenet_v2")],
    "fcn8s": [Stage("fcn8s_voc", (64, 64))],  # it pads by 100, so this is still twice the work of VGG-16's usual image
    "mtcnn": [Stage("mtcnn_det1", (120, 160)), Stage("mtcnn_det2"), Stage("mtcnn_det3")],
}
ALL_NETS = NETS | {"fcn8s-500": [Stage("fcn8s_voc")]}  # a batch of 16 takes minutes


def write_stage(stage: Stage, batches: list[int], folder: Path, threads: int) -> dict[str, Any]:
    """Writes seeded weights, the ONNX model and the inputs, and says where they are."""
    files = {kind: folder / f"{stage.name}.{kind}" for kind in ("weights", "onnx", "npy")}
    graph = seeded_graph(stage.path, threads, stage.overrides)
    save_weights(graph, files["weights"])
    net = InferenceNet(graph)
    # A softmax that only the export has would be work that netconf is spared, so all stop at the scores.
    made = [graph.blobs[name].producer for name in net.outputs]
    net.outputs = [layer.sources[0].name if layer.name != layer.spec.name else n for n, layer in zip(net.outputs, made)]
    files["onnx"].write_bytes(Translation(net).model({}).SerializeToString())
    (entry,) = net.entries
    np.save(files["npy"], np.random.default_rng(0).standard_normal((max(batches), *entry.y.shape[1:]), np.float32))
    names = {"job": str(stage.path), "overrides": stage.overrides, "input": entry.name, "outputs": net.outputs}
    return names | {kind: str(path) for kind, path in files.items()}
