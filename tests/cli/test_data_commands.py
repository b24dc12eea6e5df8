import functools
import gzip
import hashlib
import http.server
import struct
import tarfile
import threading
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from netconf.data import datasets, downloads
from netconf.data.readers.mean_image import read_mean_image
from tests.cli.test_commands import answer, netconf

PIXELS = np.random.default_rng(0).integers(0, 256, (6, 3, 32, 32), np.uint8)


class Handler(http.server.SimpleHTTPRequestHandler):
    def log_message(self, *_):
        pass


def write_idx(path, array):
    header = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape)
    path.write_bytes(gzip.compress(header + array.astype(np.uint8).tobytes()))


@pytest.fixture
def served(tmp_path, monkeypatch):
    """A folder with small stand-ins for MNIST and CIFAR-10. Every known address leads to its server."""
    (folder := tmp_path / "served").mkdir()
    for split, count in [("train", 4), ("t10k", 2)]:
        write_idx(folder / f"{split}-images-idx3-ubyte.gz", PIXELS[:count, 0])
        write_idx(folder / f"{split}-labels-idx1-ubyte.gz", np.arange(count))
    with tarfile.open(folder / "cifar-10-binary.tar.gz", "w:gz") as archive:
        for i, name in enumerate([*(f"data_batch_{i}" for i in range(1, 6)), "test_batch"]):
            (folder / "batch").write_bytes(bytes([i]) + PIXELS[i].tobytes())
            archive.add(folder / "batch", f"cifar-10-batches-bin/{name}.bin")
    server = http.server.HTTPServer(("127.0.0.1", 0), functools.partial(Handler, directory=folder))
    address = f"http://127.0.0.1:{server.server_port}"
    for name, each in list(datasets.PUBLISHED.items()):
        sums = {file: (hashlib.md5((folder / file).read_bytes()).hexdigest(),) for file in each.checksums}
        local = each._replace(mirrors=(f"{address}/gone", address), checksums=sums)
        monkeypatch.setitem(datasets.PUBLISHED, name, local)
    monkeypatch.setenv("NETCONF_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("no_proxy", "*")
    threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
    yield folder
    server.shutdown()
    server.server_close()


def test_a_data_set_is_fetched_once_and_then_known_by_name(served):
    assert "run: netconf data get mnist" in netconf("data info mnist", 2).stderr
    assert "train-images-idx3-ubyte.gz" in netconf("data get MNIST").stderr
    assert answer("data get mnist")["fetched"] == []
    assert [each["fetched"] for each in answer("data get")["datasets"].values()] == [True, False, False]
    facts = answer("data info mnist")
    assert (facts["train"]["records"], facts["test"]["records"], facts["test"]["classes"]["1"]) == (4, 2, 1)


def test_a_damaged_file_is_fetched_again_from_a_folder(served):
    Path(answer("data get mnist")["folder"], "t10k-labels-idx1-ubyte.gz").write_bytes(b"?")
    assert answer(f"data get mnist --mirror {served}")["fetched"] == ["t10k-labels-idx1-ubyte.gz"]


def test_cifar_is_unpacked(served):
    netconf("data get cifar-10")
    (records, labels), names = datasets.open_dataset("cifar10", "train")
    np.testing.assert_array_equal(records.read().reshape(records.shape), PIXELS[:5])
    assert (labels.read().ravel().tolist(), names[1]) == ([0, 1, 2, 3, 4], "automobile")


def test_a_wrong_download_leaves_nothing(served, monkeypatch):
    (served / "cifar-10-binary.tar.gz").write_text("<html>Moved</html>")
    assert "expected the MD5 checksum" in answer("data get cifar10", 1)["error"]
    monkeypatch.setattr(downloads, "MAX_BYTES", 4)
    assert "expected at most" in answer("data get cifar10", 1)["error"]
    assert list(datasets.dataset_folder("cifar10").iterdir()) == []
    assert "did you mean 'mnist'" in answer("data get minst", 2)["error"]


def test_info_describes_a_table():
    Path("t.csv").write_text("id,size,town,kind\n1,1,Oslo,cat\n2,3,Rome,dog\n3,,Oslo,dog\n")
    facts = answer("data info t.csv")["train"]
    assert (facts["records"], facts["shape"], facts["classes"]) == (3, [4], {"cat": 1, "dog": 2})
    assert facts["columns"]["size"] == "number, mean 2, std 1, with empty cells"
    assert "left out: it is named like an identifier" in netconf("data info t.csv").stdout


def test_the_mean_of_a_folder():
    for i, pixels in enumerate(PIXELS):
        Path(f"pets/{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.transpose(1, 2, 0)).save(f"pets/{i % 2}/{i}.png")
    result = answer("data mean pets -o mean.npy")
    np.testing.assert_allclose(result["mean"], PIXELS.mean(axis=(0, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(result["std"], PIXELS.std(axis=(0, 2, 3)), rtol=1e-5)
    np.testing.assert_allclose(np.load("mean.npy"), PIXELS.mean(axis=0), rtol=1e-6)
    assert "--force" in netconf("data mean pets --size 8 -o mean.npy", 2).stderr
    Image.new("RGB", (9, 9)).save("pets/0/small.png")
    assert "differ in size" in netconf("data mean pets", 2).stderr
    assert "various sizes, typically 3 x 32 x 32" in netconf("data info pets").stdout


def test_the_mean_of_a_job_is_that_before_its_crop():
    np.savez("d.npz", data=PIXELS, label=np.zeros(6))
    store = 'path: "d.npz" batchsize: 2 crop_size: 8 mean_file: "m.binaryproto"'
    Path("job").write_text(f'neuralnet {{ layer {{ name: "data" type: kRecordInput store_conf {{ {store} }} }} }}')
    netconf("data mean job -o m.binaryproto")
    np.testing.assert_allclose(read_mean_image(Path("m.binaryproto"), (3, 32, 32)), PIXELS.mean(axis=0), rtol=1e-6)
