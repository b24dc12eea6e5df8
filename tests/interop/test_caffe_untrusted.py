"""A stranger's snapshot opens no other file, and takes no more memory than its size suggests."""

import zlib
from pathlib import Path

import numpy as np
import pytest

from netconf.api.weights.choosing import open_weights
from netconf.interop.caffe import binary_model, solver_state
from netconf.interop.caffe.blobs import array_blob
from netconf.interop.caffe.solver_state import SolverState, read_state, write_state
from netconf.interop.caffe.wire import field_start
from tests.jobs import problems_of

FILE, BLOB = Path("snapshot"), "data/fc/0"


@pytest.fixture
def h5py():
    return pytest.importorskip("h5py")


def state(path=FILE, learned_net="x.caffemodel"):
    return SolverState(Path(path), 1, learned_net, 0, [np.ones(2**17)])


def refusal(read=open_weights):
    (problem,) = problems_of(read, FILE)
    assert problem.isprintable()
    return problem


@pytest.mark.parametrize("is_soft", [False, True])
@pytest.mark.parametrize("name", ["data", "data/fc", BLOB, "iter", "learned_net", "history", "history/0"])
def test_no_link_is_followed(h5py, name, is_soft):
    is_model = name.startswith("data")
    for path in (FILE, "other"):
        write_state(state(path), hdf5=True)
        with h5py.File(path, "w" if is_model else "a") as file:
            file[BLOB if is_model else "spare"] = [1.0]
    with h5py.File(FILE, "a") as file:
        del file[name]
        file["outside"] = h5py.ExternalLink("other", name)
        file[name] = h5py.SoftLink("/outside") if is_soft else h5py.ExternalLink("other", name)
    assert "a link to another place or another file" in refusal(open_weights if is_model else read_state)


def test_a_cut_off_file_is_named(h5py):
    FILE.write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(20))
    assert "damaged or cut-off" in refusal()


def test_a_virtual_array_is_refused(h5py):
    layout = h5py.VirtualLayout((2,), "f4")
    layout[:] = h5py.VirtualSource("other", "values", (2,))
    with h5py.File(FILE, "w") as file:
        file.create_virtual_dataset(BLOB, layout)
    assert "keeps its values in another file" in refusal()


@pytest.mark.parametrize(
    ("options", "unpacked", "message"),
    [
        ({"shape": (2**24,), "chunks": (2**24,)}, 2**24, "over 20 times its size"),
        ({"shape": (1,), "chunks": (2**24,), "maxshape": (None,)}, 2**24, "over 20 times its size"),
        ({"shape": (4,), "chunks": (4,)}, 2**20, "does not unpack to its 4 bytes"),
        ({"shape": (8,), "chunks": (4,)}, 4, "has shape (8,), but only"),
        ({"shape": (4,), "chunks": (4,), "compression": "lzf"}, 4, "not with plain gzip"),
    ],
)
def test_compression_cannot_hide_a_size(h5py, options, unpacked, message):
    with h5py.File(FILE, "w") as file:
        dataset = file.create_dataset(BLOB, dtype="u1", **{"compression": "gzip"} | options)
        dataset.id.write_direct_chunk((0,), zlib.compress(bytes(unpacked), 1))
    assert message in refusal()


def test_the_usual_filters_are_read(h5py):
    values = np.arange(35, dtype="f4").reshape(5, 7)
    with h5py.File(FILE, "w") as file:
        file.create_dataset(BLOB, data=values, chunks=(2, 4), compression="gzip", shuffle=True, fletcher32=True)
    np.testing.assert_array_equal(open_weights(FILE).array("fc/0"), values)


def test_an_array_counts_under_each_of_its_names(h5py):
    write_state(state(), hdf5=True)
    with h5py.File(FILE, "a") as file:
        for i in range(1, 100):
            file[f"history/{i}"] = file["history/0"]
    assert "over 20 times its size" in refusal(read_state)


def test_a_group_cannot_hold_itself(h5py):
    with h5py.File(FILE, "w") as file:
        file["data/\x1b[2J"] = file.create_group("data")
    assert "occurs twice" in refusal()


def test_tiny_messages_are_counted(monkeypatch):
    for module in (binary_model, solver_state):
        monkeypatch.setattr(module, "MOST_ITEMS", 10)
    blob = array_blob(np.ones(0)).SerializeToString()
    blobs = (field_start(7, len(blob)) + blob) * 11
    for content in (field_start(100, 0) * 11, field_start(100, len(blobs)) + blobs):
        FILE.write_bytes(content)
        assert "over 10 layers and blobs" in refusal()
    write_state(state()._replace(history=[np.ones(0)] * 11), hdf5=False)
    assert "over 10 blobs" in refusal(read_state)


@pytest.mark.parametrize("written", ["{}/x.caffemodel", "x.caffemodel", "../x.caffemodel", r"C:\runs\x.caffemodel"])
def test_a_states_weights_are_only_those_beside_it(written):
    Path("x.caffemodel").touch()
    Path("gift").mkdir()
    saved = state("gift/snapshot", written.format(Path.cwd()))
    assert "expected 'x.caffemodel' in the same folder" in problems_of(saved.find_weights)[0]
    Path("gift/x.caffemodel").touch()
    assert saved.find_weights() == Path("gift/x.caffemodel")
