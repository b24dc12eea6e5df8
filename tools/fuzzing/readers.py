"""For each reader: sound files to start from, how to mutate them, and what a user would do with them."""

import importlib.util
import shutil
import struct
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np

import netconf
from netconf.api.inspection import check_job
from netconf.config.schema import message_class
from netconf.interop.caffe.solver_state import read_state, write_state
from netconf.interop.caffe.weights import write_caffemodel
from tests.support import record_files
from tests.support.layer_cases import LAYERS, draw_layer
from tools.fuzzing import binary, text

_GOLDEN = Path(__file__).parents[2] / "tests" / "golden"
_OWN = Path(__file__).with_name("samples")
_MOST_BYTES_RUN, _MOST_FLOPS_RUN = 20e6, 20e6  # a larger net is only checked: it may rightly be slow
_IMAGES = np.arange(6 * 16, dtype=np.uint8).reshape(6, 1, 4, 4)
_DEVICE = "reference"
_HAS_HDF5 = bool(importlib.util.find_spec("h5py"))


class Sample(NamedTuple):
    file: Path  # `use` is called in its folder
    mutate: binary.Mutation
    use: Callable[[], object]


def _is_small(job: str) -> bool:
    facts, problems = check_job(job)
    problems.raise_any()
    return facts["step_bytes"] < _MOST_BYTES_RUN and facts["step_flops"] < _MOST_FLOPS_RUN


def _train(job: str = "job", **options: object) -> None:
    netconf.Trainer.from_file(job, _DEVICE, **options).step()


def _train_if_small(job: str) -> None:
    if _is_small(job):
        _train(job)


def _run_if_small(job: str, device: str = _DEVICE) -> None:
    if _is_small(job):
        net = netconf.Net.from_file(job, "train", device=device, threads=1)
        fed = [name for name, layer in net.layers.items() if layer.type == "kInput"]
        outputs = net.forward({name: np.ones(net.shapes[name]) for name in fed if name in net.shapes})
        net.backward({name: np.ones_like(array) for name, array in outputs.items()})


def _use_checkpoint() -> None:
    if _is_small("checkpoint"):
        netconf.Net.from_file("checkpoint", device=_DEVICE).predict("table.csv")
        _train("checkpoint", resume="checkpoint")


def _copies(pattern: str, root: Path) -> Iterator[Path]:
    """The golden files that match, each in a copy of its folder."""
    for file in sorted(_GOLDEN.glob(pattern)):
        yield shutil.copytree(file.parent, root / file.parent.name, dirs_exist_ok=True) / file.name


def _data_job(folder: Path, store: str) -> Path:
    folder.mkdir(exist_ok=True)
    shutil.copy(_OWN / "table.csv", folder)
    (folder / "job").write_text((_OWN / "data.prototxt").read_text().replace('path: "table.csv"', store))
    return folder


def jobs(root: Path) -> Iterator[Sample]:
    for file in _copies("singa/*/job.conf", root):
        yield Sample(file, text.mutate_job, partial(_train_if_small, file.name))


def blocks(root: Path) -> Iterator[Sample]:
    file = Path(shutil.copy(_OWN / "blocks.prototxt", root))
    yield Sample(file, text.mutate_job, partial(_run_if_small, file.name))


def prototxts(root: Path) -> Iterator[Sample]:
    for file in _copies("caffe-layers/*/net.prototxt", root):
        yield Sample(file, text.mutate_job, partial(_run_if_small, file.name))
    for file in _copies("caffe-solvers/*/*.prototxt", root):
        yield Sample(file, text.mutate_job, partial(_train_if_small, "solver.prototxt"))


def caffemodels(root: Path) -> Iterator[Sample]:
    for file in _copies("caffe-layers/[bcs]*/weights.caffemodel", root):
        load = partial(netconf.Net.from_file, device=_DEVICE)
        yield Sample(file, binary.of_message("caffe.NetParameter"), partial(load, "net.prototxt", weights=file.name))
        if _HAS_HDF5 and (net := load(file.with_name("net.prototxt"), weights=file)).params:
            write_caffemodel(hdf5 := file.with_suffix(".h5"), net._graph, hdf5=True)
            yield Sample(hdf5, binary.mutate_hdf5, partial(load, "net.prototxt", weights=hdf5.name))


def solverstates(root: Path) -> Iterator[Sample]:
    for file in _copies("caffe-solvers/*/*.solverstate", root):
        train = partial(_train, "solver.prototxt")
        yield Sample(file, binary.of_message("caffe.SolverState"), partial(train, resume=file.name))
        if _HAS_HDF5:
            write_state(read_state(file)._replace(path=(hdf5 := file.with_suffix(".h5"))), hdf5=True)
            yield Sample(hdf5, binary.mutate_hdf5, partial(train, resume=hdf5.name))


def singa_checkpoints(root: Path) -> Iterator[Sample]:
    for file in _copies("singa/*/start.ckpt", root):
        load = partial(netconf.Net.from_file, "job.conf", "train", file.name, _DEVICE)
        yield Sample(file, binary.of_message("BlobProtos"), load)


def kvfiles(root: Path) -> Iterator[Sample]:
    file = _data_job(root, 'path: "records"') / "records"
    records = [message_class("RecordProto")(shape=x.shape, pixel=x.tobytes(), label=1) for x in _IMAGES]
    file.write_bytes(binary.framed([part for each in records for part in (b"key", each.SerializeToString())]))
    yield Sample(file, binary.or_bytes(binary.of_records("RecordProto")), _train)


def idx_files(root: Path) -> Iterator[Sample]:
    _data_job(root, 'path: "images" label_path: "labels"')
    for name, array in (("images", _IMAGES[:, 0]), ("labels", _IMAGES[:, 0, 0, 0] % 3)):
        (root / name).write_bytes(struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes())
        yield Sample(root / name, binary.mutate_idx, _train)


def datums(root: Path) -> Iterator[Sample]:
    def train_on_database() -> None:
        shutil.rmtree("lmdb", ignore_errors=True)
        record_files.write_lmdb("lmdb", binary.framed_parts(Path("records").read_bytes())[1::2])
        _train()

    raw, encoded = record_files.datum, record_files.encoded_datum
    for name, write, dtype in (("bytes", raw, "u1"), ("floats", raw, "f4"), ("encoded", encoded, "u1")):
        file = _data_job(root / name, 'path: "lmdb"') / "records"
        file.write_bytes(binary.framed([part for x in _IMAGES for part in (b"key", write(x.astype(dtype), 1))]))
        yield Sample(file, binary.of_records("CaffeDatum"), train_on_database)


def tables(root: Path) -> Iterator[Sample]:
    yield Sample(_data_job(root, 'path: "table.csv" holdout: 0.25') / "table.csv", text.mutate_table, _train)
    for file in _copies("singa/[es]*_csv/train.csv", root):
        yield Sample(file, text.mutate_table, partial(_train, "job.conf"))


def checkpoints(root: Path) -> Iterator[Sample]:
    job = _data_job(root, 'path: "table.csv" holdout: 0.25') / "job"
    written = netconf.Trainer.from_file(job, _DEVICE, root / "runs").run()["checkpoint"]
    file = Path(shutil.copy(written, root / "checkpoint"))
    yield Sample(file, binary.or_bytes(binary.mutate_checkpoint), _use_checkpoint)


def shapes(root: Path, device: str) -> Iterator[Sample]:
    for case in (draw_layer(type, seed) for type in LAYERS for seed in range(2)):
        if not case.files:
            (file := root / f"{case.type}-{len(case.job)}").write_text(case.job)
            yield Sample(file, text.mutate_sizes, partial(_run_if_small, file.name, device))


READERS: dict[str, Callable[[Path], Iterator[Sample]]] = {
    "job": jobs,
    "blocks": blocks,
    "prototxt": prototxts,
    "caffemodel": caffemodels,
    "solverstate": solverstates,
    "singa": singa_checkpoints,
    "kvfile": kvfiles,
    "idx": idx_files,
    "datum": datums,
    "csv": tables,
    "checkpoint": checkpoints,
    "shapes": partial(shapes, device=_DEVICE),
    "kernels": partial(shapes, device="cpu"),
}
