"""Names the files that are mistaken for weights."""

import re
from pathlib import Path

from netconf.config.paths import first_bytes
from netconf.interop.caffe.hdf5 import hdf5_kind, is_hdf5

_SOLVER_STATE = "a Caffe solverstate, which is for --resume; its weights are in the caffemodel of the same name"
_NUMBER = rb"[\x80-\xff]*[\x00-\x7f]"
_KINDS = {  # by how each starts; the first that fits
    rb"version https://git-lfs": "a Git LFS pointer; fetch the file itself with `git lfs pull`",
    rb"(?i)(\xef\xbb\xbf)?\s*<(!doctype|html|head|\?xml)": "an HTML page; download the file itself, not its web page",
    rb"PK\x03\x04": "a zip archive, or a file of PyTorch's or NumPy's",
    rb"\x1f\x8b": "a gzip archive; unpack it first",
    rb"\x08" + _NUMBER + rb"\x12": _SOLVER_STATE,
    rb"\x08" + _NUMBER + rb"\x10" + _NUMBER + rb"\x18|[\x2a\x3a].*[\x00-\x08]": (
        "a Caffe binaryproto, which holds one array, such as a mean image"
    ),
    rb"[^\x00-\x08]*\b(neuralnet|layers?|net|base_lr|input|name|train_steps)\s*[:{]": (
        "a prototxt, which describes a net or a job but holds no weights"
    ),
    rb"[^\x00-\x08]+\Z": "a text file",
}


def describe_file(path: Path) -> str:
    if path.is_dir():
        return "a folder"
    if not (start := first_bytes(path, 4096)):
        return "an empty or unreadable file"
    if is_hdf5(path):
        return _SOLVER_STATE if hdf5_kind(path) == "state" else "an HDF5 file without Caffe's group /data"
    return next(
        (kind for pattern, kind in _KINDS.items() if re.match(pattern, start, re.DOTALL)), "another kind of file"
    )
