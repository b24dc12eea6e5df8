"""Makes the bundled fashion-mnist-mini: the first 500 training and 100 test images of each Fashion-MNIST class."""

import argparse
import gzip
import struct
from pathlib import Path

import numpy as np

from netconf.data.readers.idx import open_idx

DEBIAN_FOLDER = Path("/usr/share/datasets/fashion-mnist")
BUNDLED_FOLDER = Path(__file__).parents[1] / "netconf" / "data" / "fashion-mnist-mini"
CLASSES = ["T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot"]
SPLITS = [("train", "train", 500), ("test", "t10k", 100)]  # our name, the original's, images of each class


def first_of_each_class(labels: np.ndarray, count: int) -> np.ndarray:
    """Their numbers, in the original order, which mixes the classes."""
    return np.sort(np.concatenate([np.flatnonzero(labels == label)[:count] for label in range(len(CLASSES))]))


def write_idx(path: Path, array: np.ndarray) -> None:
    header = struct.pack(f">HBB{array.ndim}I", 0, 0x08, array.ndim, *array.shape)
    # Without a name or a time in the gzip header, every run writes the same bytes.
    with path.open("wb") as file, gzip.GzipFile(filename="", mode="wb", fileobj=file, mtime=0) as stream:
        stream.write(header + array.tobytes())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--source", type=Path, default=DEBIAN_FOLDER, help="default: Debian's dataset-fashion-mnist")
    parser.add_argument("--output", type=Path, default=BUNDLED_FOLDER, help="default: the package's folder")
    arguments = parser.parse_args()
    arguments.output.mkdir(parents=True, exist_ok=True)
    for split, original, count in SPLITS:
        images = open_idx(arguments.source / f"{original}-images-idx3-ubyte.gz").read()
        labels = open_idx(arguments.source / f"{original}-labels-idx1-ubyte.gz").read()
        chosen = first_of_each_class(labels, count)
        write_idx(arguments.output / f"{split}-images.gz", images[chosen])
        write_idx(arguments.output / f"{split}-labels.gz", labels[chosen])
    (arguments.output / "classes.txt").write_text("".join(f"{name}\n" for name in CLASSES), encoding="utf-8")


if __name__ == "__main__":
    main()
