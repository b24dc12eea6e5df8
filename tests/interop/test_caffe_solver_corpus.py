"""Every solver that comes with Caffe takes a step, on made-up data of the shapes that it was written for."""

import os
import re
from pathlib import Path

import numpy as np
import pytest

import netconf
from netconf.interop.caffe.blobs import array_blob
from tests.support.record_files import datum, write_lmdb

CORPUS = Path(os.environ.get("NETCONF_SHARED", "no shared files"), "corpus/caffe/bvlc")
SOLVERS = sorted(path.relative_to(CORPUS) for path in CORPUS.rglob("*solver*.prototxt"))
SHAPES = {"siamese": (2, 28, 28), "mnist": (1, 28, 28), "cifar10": (3, 32, 32), "": (3, 256, 256)}


def write_source(path):
    shape = next(shape for word, shape in SHAPES.items() if word in str(path))
    images = np.random.default_rng(0).integers(256, size=(2, *shape), dtype=np.uint8)
    records = [datum(image, label) for label, image in enumerate(images)]
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".binaryproto":
        path.write_bytes(array_blob(np.full((1, *shape), 127.5)).SerializeToString())
    elif path.suffix == ".txt":
        picture = path.with_suffix(".png")
        pytest.importorskip("PIL.Image").fromarray(images[0].transpose(1, 2, 0)).save(picture)
        path.write_text(f"{picture} 0\n{picture} 1\n")
    elif path.name.endswith("leveldb"):
        with pytest.importorskip("plyvel").DB(str(path), create_if_missing=True) as database:
            for number, record in enumerate(records):
                database.put(b"%08d" % number, record)
    else:
        write_lmdb(path, records)


def lightened(net, batch):
    """With a small batch, and AlexNet's hidden layers narrowed."""
    return re.sub(r"batch_size: \d+", f"batch_size: {batch}", net).replace("num_output: 4096", "num_output: 64")


@pytest.mark.parametrize("solver", SOLVERS, ids=str)
def test_a_solver_takes_a_step(solver, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (CORPUS / solver).read_text()
    for name in re.findall(r'^(?:train_|test_)?net: "(.*)"', text, re.MULTILINE):
        if not (CORPUS / name).exists():
            pytest.skip("its net does not come with Caffe")
        Path(name).parent.mkdir(parents=True)
        Path(name).write_text(lightened((CORPUS / name).read_text(), 1 if solver.parts[0] == "models" else 2))
        text += Path(name).read_text()
    for name in set(re.findall(r'^ *(?:source|mean_file): "(.*)"', text, re.MULTILINE)):
        write_source(Path(name))
    trainer = netconf.Trainer.from_file(CORPUS / solver, "reference")
    *_, param, _bias = trainer.net.params.values()
    before = param.value
    assert np.isfinite(trainer.step()["loss"])
    assert not np.array_equal(param.value, before)
