"""Small stand-ins for the files that the manual's examples take to be the reader's own."""

import shutil
import subprocess
from pathlib import Path

import lmdb
import numpy as np
from PIL import Image

from netconf.config.schema import message_class

RECORDS = 100

_CAFFE_LAYERS = """
layer { name: "conv" type: "Convolution" bottom: "data" top: "conv"
        convolution_param { num_output: 4 kernel_size: 5 stride: 3 weight_filler { type: "gaussian" std: 0.001 } } }
layer { name: "relu" type: "ReLU" bottom: "conv" top: "conv" }
layer { name: "pool" type: "Pooling" bottom: "conv" top: "pool" pooling_param { pool: AVE global_pooling: true } }
layer { name: "fc" type: "InnerProduct" bottom: "pool" top: "fc"
        inner_product_param { num_output: 2 weight_filler { type: "gaussian" std: 0.001 } } }
"""
_CAFFE_FILES = {
    "solver.prototxt": """
net: "train_val.prototxt" base_lr: 0.0001 lr_policy: "fixed" test_iter: 10 test_interval: 500
max_iter: 1000 snapshot: 500 snapshot_prefix: "snapshots/net"
""",
    "train_val.prototxt": """
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TRAIN }
        data_param { source: "train_lmdb" backend: LMDB batch_size: 10 }
        transform_param { mean_file: "mean.binaryproto" } }
layer { name: "data" type: "Data" top: "data" top: "label" include { phase: TEST }
        data_param { source: "test_lmdb" backend: LMDB batch_size: 10 }
        transform_param { mean_file: "mean.binaryproto" } }
"""
    + _CAFFE_LAYERS
    + 'layer { name: "loss" type: "SoftmaxWithLoss" bottom: "fc" bottom: "label" top: "loss" }',
    "deploy.prototxt": """
layer { name: "data" type: "Input" top: "data" input_param { shape { dim: [1, 3, 32, 32] } } }
"""
    + _CAFFE_LAYERS
    + 'layer { name: "prob" type: "Softmax" bottom: "fc" top: "prob" }',
}
_SINGA_JOB = """
train_steps: 100 test_steps: 10 train_one_batch { alg: kBP } cluster { workspace: "workspace" }
updater { type: kSGD learning_rate { type: kFixed base_lr: 0.1 } }
neuralnet {
  layer { name: "data" type: kCSVInput include: kTrain store_conf { path: "train.txt" batchsize: 10 shape: 4 } }
  layer { name: "data" type: kCSVInput include: kTest store_conf { path: "test.txt" batchsize: 10 shape: 4 } }
  layer { name: "fc" type: kInnerProduct srclayers: "data" innerproduct_conf { num_output: 2 }
          param { name: "w" } param { name: "b" } }
  layer { name: "loss" type: kSoftmaxLoss srclayers: "fc" srclayers: "data" }
}
"""


def write_example_files(folder: Path) -> None:
    random, labels = np.random.default_rng(0), np.arange(RECORDS) % 2
    for write in (_write_photos, _write_table, _write_arrays, _write_caffe_files, _write_singa_files):
        write(folder, random, labels)


def _images(random: np.random.Generator, labels: np.ndarray) -> np.ndarray:
    """Noise of (N, 3, 32, 32), which is brighter in class 1."""
    return np.uint8(random.integers(200, size=(len(labels), 3, 32, 32)) + 50 * labels[:, None, None, None])


def _write_photos(folder: Path, random: np.random.Generator, labels: np.ndarray) -> None:
    for number, (image, label) in enumerate(zip(_images(random, labels), labels)):
        path = folder / "photos" / ["cat", "dog"][label] / f"{number}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image.transpose(1, 2, 0)).save(path)
    shutil.copytree(folder / "photos/dog", folder / "new-photos")
    for name in ("cat.jpg", "dog.jpg", "shirt.jpg"):
        shutil.copy(folder / "photos/cat/0.jpg", folder / name)


def _write_table(folder: Path, random: np.random.Generator, labels: np.ndarray) -> None:
    areas = random.uniform(30, 200, len(labels))
    rows = [f"{area:.1f},{1000 + label},quiet,{area * (3000 + 900 * label):.0f}" for area, label in zip(areas, labels)]
    (folder / "houses.csv").write_text("\n".join(["area,postcode,notes,price", *rows, ""]))


def _write_arrays(folder: Path, random: np.random.Generator, labels: np.ndarray) -> None:
    images = _images(random, labels)
    np.save(folder / "x.npy", images)
    np.save(folder / "y.npy", labels)
    (cifar := folder / "cifar-10-batches-bin").mkdir()
    for name in ["test_batch", *(f"data_batch_{number}" for number in range(1, 6))]:
        rows = np.column_stack([labels, _images(random, labels).reshape(len(labels), -1)])
        np.uint8(rows).tofile(cifar / f"{name}.bin")


def _write_caffe_files(folder: Path, random: np.random.Generator, labels: np.ndarray) -> None:
    for name in ("train_lmdb", "test_lmdb"):
        with lmdb.open(str(folder / name)) as database, database.begin(write=True) as transaction:
            for number, (image, label) in enumerate(zip(_images(random, labels), labels)):
                datum = message_class("CaffeDatum")(channels=3, height=32, width=32, data=image.tobytes(), label=label)
                transaction.put(b"%08d" % number, datum.SerializeToString())
    for name, text in _CAFFE_FILES.items():
        (folder / name).write_text(text)
    commands = """
        netconf data mean train_lmdb -o mean.binaryproto
        netconf train solver.prototxt --steps 1
        mv snapshots/net_iter_1.caffemodel net.caffemodel
        rm -r snapshots runs
    """
    subprocess.run(["sh", "-ec", commands], cwd=folder, check=True, stdout=subprocess.DEVNULL)


def _write_singa_files(folder: Path, random: np.random.Generator, labels: np.ndarray) -> None:
    for name in ("train.txt", "test.txt"):
        values = random.normal(labels[:, None], size=(len(labels), 4))
        np.savetxt(folder / name, np.column_stack([labels, values]), fmt="%g", delimiter=",")
    (folder / "job.conf").write_text(_SINGA_JOB)
