import gzip
import tracemalloc
from pathlib import Path

import numpy as np
import pytest

from netconf.config.errors import InputError
from netconf.data import stored
from tests.data.test_formats import idx_bytes
from tests.jobs import CLASSIFIER, SETTINGS, empty_working_folder, open_trainer, write_net  # noqa: F401
from tests.support.image_files import data_layer, loaded, noise, write_classes
from tests.support.record_files import write_hdf5

NUMBERS = np.arange(50)


@pytest.mark.parametrize("path", ["set.npz", "set.h5", "set.csv"])
def test_a_holdout_divides_the_records_whatever_the_seed(path):
    def part(phase, seed):
        table = "table { labels: VALUES }" * path.endswith("csv")
        layer = data_layer(f'path: "{path}" holdout: 0.2 {table}', phase, batch=200, settings=f"seed: {seed}")
        return set(layer.batches.next().labels.tolist())

    np.savez("set.npz", data=NUMBERS, label=NUMBERS)
    if path == "set.h5":
        write_hdf5(path, data=NUMBERS, label=NUMBERS)
    np.savetxt("set.csv", np.c_[NUMBERS % 7, NUMBERS], "%d", ",", header="a,label", comments="")
    train, test = part("train", 0), part("test", 0)
    assert (len(train), len(test), len(train | test)) == (40, 10, 50) and part("test", 5) == test


def test_each_folder_gives_its_share_and_one_layer_gives_a_test():
    write_classes("set", each=5)
    store = 'path: "set" shape: [3, 4, 4] holdout: 0.4 std_value: 255'
    assert loaded(store, "test")[2].tolist() == [0, 0, 1, 1, 2, 2]
    write_net(
        f'layer {{ name: "data" type: kRecordInput store_conf {{ {store} batchsize: 4 }} }}{CLASSIFIER}', SETTINGS
    )
    assert round(open_trainer().run()["test"]["accuracy"] * 6, 4) % 1 == 0


def test_a_holdout_that_training_also_reads_is_refused():
    np.savez("set.npz", data=NUMBERS, label=NUMBERS % 3)
    layer = 'layer {{ name: "data" type: kRecordInput include: {} store_conf {{ path: "set.npz" batchsize: 4 {} }} }}'
    write_net(layer.format("kTrain", "") + layer.format("kTest", "holdout: 0.1") + CLASSIFIER, SETTINGS)
    with pytest.raises(InputError, match="training would read these records too"):
        open_trainer()


@pytest.mark.parametrize(("path", "write"), [("set.npz", np.savez), ("set.h5", write_hdf5)])
def test_arrays_by_other_names(path, write):
    write(path, x=NUMBERS, y=np.c_[NUMBERS, NUMBERS / 2])
    assert loaded(f'path: "{path}" array: "x" label_array: "y"')[2][3].tolist() == [3, 1.5]


@pytest.mark.parametrize("large", [False, True])
@pytest.mark.parametrize(
    ("files", "names"),
    [(["data_batch_1", "data_batch_2", "test_batch"], "batches.meta"), (["train", "test"], "fine_label_names")],
)
def test_cifar(files, names, large, monkeypatch):
    monkeypatch.setattr(stored, "_SMALL_BYTES", 100 if large else 10**6)
    images, labels = noise(len(files), 2, 3, 32, 32), np.arange(2 * len(files), dtype=np.uint8).reshape(-1, 2, 1)
    images[0, 0, 0, 0] = 0  # black, so that the file starts like a kvfile
    for file, x, y in zip(files, images, labels):
        np.hstack([*[y // 2] * (len(files) == 2), y, x.reshape(2, -1)]).tofile(f"{file}.bin")
    Path(f"{names}.txt").write_text("a\nb\nc\nd\ne\nf\n\n")
    for path, phase, part in [(".", "train", slice(-1)), (".", "test", [-1]), (f"{files[0]}.bin", "test", [0])]:
        source, data, found = loaded(f'path: "{path}"', phase)
        np.testing.assert_array_equal(data, np.concatenate(images[part]))
        assert (found.tolist(), source.class_names[1], source.streamed) == (labels[part].ravel().tolist(), "b", large)


@pytest.mark.parametrize("name", ["set.npy", "set.npz", "packed.npz", "set.idx", "set.gz"])
def test_a_large_array_never_enters_memory(name, monkeypatch):
    monkeypatch.setattr(stored, "_SMALL_BYTES", 1000)
    monkeypatch.setattr(stored, "_PIECE_BYTES", 1 << 14)
    data = np.arange(200, dtype=np.uint8).repeat(25_000).reshape(200, -1)
    {
        "set.npy": lambda: np.save(name, data),
        "set.npz": lambda: np.savez(name, data=data),
        "packed.npz": lambda: np.savez_compressed(name, data=data),
        "set.idx": lambda: Path(name).write_bytes(idx_bytes(data)),
        "set.gz": lambda: Path(name).write_bytes(gzip.compress(idx_bytes(data))),
    }[name]()
    source = data_layer(f'path: "{name}"').source
    tracemalloc.start()
    rows = source.read(np.array([199, 0, 77]))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(rows, data[[199, 0, 77]])
    assert peak < data.nbytes / 5


def test_a_streamed_array_names_its_bad_record(monkeypatch):
    monkeypatch.setattr(stored, "_SMALL_BYTES", 10)
    np.save("set.npy", np.where(NUMBERS == 31, np.nan, 1))
    with pytest.raises(InputError, match=r"record 31 .* found nan"):
        data_layer('path: "set.npy"').batches.next()
