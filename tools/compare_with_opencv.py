"""Runs Caffe deploy nets with seeded weights in OpenCV 4 and in netconf, and prints how far the outputs differ.

    python tools/compare_with_opencv.py --opencv-python ENV/bin/python FOLDER_OR_NET...

OpenCV 5 reads no Caffe nets, so give an environment with `opencv-python-headless<5`. Errors are shares of an output's
range, for the net as it is and for the job that `netconf convert` makes of it. A DetectionOutput layer is judged on
OpenCV's own sources, since a tiny error in those can change which boxes are kept.
"""

import argparse
import math
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

sys.path.insert(0, str(Path(__file__).resolve().parent.parent))

import netconf
from netconf.api.conversion import convert_job
from netconf.api.devices import open_backend
from netconf.api.opening import open_job
from netconf.interop.caffe.reading import read_caffe
from netconf.interop.caffe.recognition import NET
from netconf.interop.caffe.weights import write_caffemodel
from netconf.layers.detection import DetectionOutput
from netconf.layers.layer import Layer
from netconf.net.graph import lone_graph
from tools.bench.seeded import Arrays, compared_blobs, seed_net

BOUND = 1e-4

OPENCV_SCRIPT = """
import sys, cv2, numpy as np
prototxt, weights, inputs, outputs, *layers = sys.argv[1:]
try:
    net = cv2.dnn.readNetFromCaffe(prototxt, weights)
    net.enableWinograd(False)  # it rounds too coarsely to judge by
    for name, array in np.load(inputs).items():
        net.setInput(array, name)
    np.savez(outputs, *net.forward(layers))
except cv2.error as error:
    sys.exit(" ".join(error.err.split()))
"""


class CannotRun(Exception):
    pass


def opencv_name(layer: Layer) -> str:
    """OpenCV calls a convolution after its top, and our `name#2` is its `name_1`."""
    if layer.type == "kConvolution":
        return layer.output_names[0].partition("@")[0]
    name, _, count = layer.name.partition("#")
    return f"{name}_{int(count) - 1}" if count.isdigit() else layer.name


def run_opencv(python: str, prototxt: Path, weights: Path, inputs: Arrays, layers: list[str]) -> list[np.ndarray]:
    given, found = weights.with_name("inputs.npz"), weights.with_name("outputs.npz")
    np.savez(given, allow_pickle=False, **inputs)
    command = [python, "-c", OPENCV_SCRIPT, prototxt, weights, given, found, *layers]
    if (done := subprocess.run(list(map(str, command)), capture_output=True, text=True, check=False)).returncode:
        raise CannotRun(done.stderr.strip().rpartition("\n")[2] or f"exit status {done.returncode}")
    with np.load(found) as arrays:
        return list(arrays.values())


def with_axpy_swapped(prototxt: Path, folder: Path) -> Path:
    """SENet's Axpy is a · x + y for the bottoms a, x and y. OpenCV computes a · y + x."""
    net = read_caffe(prototxt, NET).message
    for layer in net.layer:
        if layer.type == "Axpy":
            layer.bottom[1:] = layer.bottom[:0:-1]
    (swapped := folder / "swapped.prototxt").write_text(str(net))
    return swapped


def error_share(found: Arrays, expected: Arrays) -> float:
    def share(ours: np.ndarray, theirs: np.ndarray) -> float:
        if ours.size != theirs.size:
            return math.inf
        return np.abs(ours.ravel() - theirs.ravel()).max() / (np.ptp(theirs) or 1)

    return float(np.max([share(found[name], expected[name]) for name in found]))


def detection_error(layer: DetectionOutput, theirs: Arrays) -> float:
    """OpenCV has the rows in another order, and pads them with zeros."""

    def in_order(output: np.ndarray) -> np.ndarray:
        rows = output[output[..., 2] > 0]
        return rows[np.lexsort(rows.T[::-1])]

    (found,) = layer.compute(*(theirs[source.name] for source in layer.sources))
    ours, expected = in_order(found), in_order(theirs[layer.output_names[0]])
    return float(np.abs(ours - expected).max()) if len(ours) == len(expected) > 0 else math.inf


def compare(prototxt: Path, python: str, folder: Path, threads: int | None) -> tuple[bool, str]:
    """Whether the net passes, and its line of the table."""
    job = open_job(prototxt).job.conf
    if modules := [spec.python_conf.module for spec in job.neuralnet.layer if spec.type == "kPython"]:
        return True, f"not run: it needs the Python module {modules[0]!r}"
    graph = lone_graph(job, "test", open_backend("cpu", job, threads))
    inputs, names = seed_net(graph), compared_blobs(graph)
    write_caffemodel(weights := folder / "weights.caffemodel", graph)
    detectors = [layer for layer in graph.layers if isinstance(layer, DetectionOutput)]
    asked = [*names, *(layer.output_names[0] for layer in detectors)]
    layers = [opencv_name(layer) for name in asked if (layer := graph.blobs[name].producer)]
    del graph
    convert_job(prototxt, converted := folder / "converted.prototxt")
    ours, native = (
        netconf.Net.from_file(path, weights=weights, device="cpu", threads=threads).forward(inputs, names)
        for path in (prototxt, converted)
    )
    note = ""
    if any(spec.type == "kAxpy" for spec in job.neuralnet.layer):
        prototxt, note = with_axpy_swapped(prototxt, folder), "  (Axpy's last two bottoms swapped for OpenCV)"
    try:
        theirs = dict(zip(asked, run_opencv(python, prototxt, weights, inputs, layers), strict=True))
    except CannotRun as reason:
        drift = error_share(native, ours)
        return drift <= BOUND, f"runs, and converted differs by {drift:.1e}; OpenCV cannot run it: {reason}"
    errors = error_share(ours, theirs), error_share(native, theirs)
    of_detections = [detection_error(layer, theirs) for layer in detectors]
    note += "".join(f"  detections {error:.1e}" for error in of_detections)
    return all(error <= BOUND for error in (*errors, *of_detections)), "{:.1e}  converted {:.1e}".format(*errors) + note


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("paths", nargs="+", type=Path, help="deploy nets, or folders of them")
    parser.add_argument("--opencv-python", required=True, help="a Python that can import cv2")
    parser.add_argument("--threads", type=int, help="for netconf")
    arguments, failures = parser.parse_args(), 0
    for path in arguments.paths:
        for prototxt in sorted(path.glob("*.prototxt")) if path.is_dir() else [path]:
            with tempfile.TemporaryDirectory() as folder:
                try:
                    passed, line = compare(prototxt, arguments.opencv_python, Path(folder), arguments.threads)
                except netconf.Error as error:
                    passed, line = False, f"netconf cannot run it: {'; '.join(str(error).splitlines())}"
            print(f"{prototxt.stem:28} {'ok  ' if passed else 'FAIL'} {line}", flush=True)
            failures += not passed
    return min(failures, 1)


if __name__ == "__main__":
    sys.exit(main())
