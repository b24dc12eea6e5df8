"""A whole `netconf train` beside its own bare step rate."""

import gzip
import json
import math
import struct
import tempfile
from pathlib import Path

import numpy as np

from netconf.api.models import model_path
from netconf.config.schema import message_class
from netconf.data.datasets import BUNDLED, dataset_folder
from netconf.data.readers.idx import open_idx
from tools.bench.table.processes import run_netconf, stepping
from tools.bench.table.report import Headline, Options, Report, table
from tools.bench.workload import Workload

_RECORDS = {"train": 60_000, "test": 10_000}  # as many as MNIST has
_TEST_AND_SAVE_EVERY = 1000  # steps: about an epoch


def write_idx(stem: Path, images: np.ndarray, labels: np.ndarray) -> str:
    for kind, array in {"images": images[:, 0], "labels": labels}.items():
        header = struct.pack(f">3sB{array.ndim}I", b"\0\0\x08", array.ndim, *array.shape)
        Path(f"{stem}-{kind}.gz").write_bytes(gzip.compress(header + array.tobytes(), compresslevel=1))
    return f'path: "{stem.name}-images.gz" label_path: "{stem.name}-labels.gz"'


def write_npz(stem: Path, images: np.ndarray, labels: np.ndarray) -> str:
    np.savez(stem, data=images, label=labels)
    return f'path: "{stem.name}.npz"'


def write_lmdb(stem: Path, images: np.ndarray, labels: np.ndarray) -> str:
    import lmdb

    datum, sizes = message_class("caffe.Datum"), dict(zip(("channels", "height", "width"), images.shape[1:]))
    with lmdb.open(str(stem), map_size=2**30) as database, database.begin(write=True) as transaction:
        for number, (image, label) in enumerate(zip(images, labels.tolist())):
            transaction.put(b"%08d" % number, datum(**sizes, data=image.tobytes(), label=label).SerializeToString())
    return f'path: "{stem.name}"'


WRITERS = {"idx": write_idx, "npz": write_npz, "lmdb": write_lmdb}


def write_job(folder: Path, form: str, records: dict[str, int] = _RECORDS) -> Path:
    """The bundled LeNet, on its own images, which are repeated up to `records` and saved in `form`."""
    text = model_path("lenet").read_text(encoding="utf-8")
    for split, count in records.items():
        images, labels = (open_idx(dataset_folder(BUNDLED) / f"{split}-{each}.gz") for each in ("images", "labels"))
        images, labels = np.resize(images.read(), (count, 1, 28, 28)), np.resize(labels.read(), count)
        text = text.replace(f'dataset: "{BUNDLED}"', WRITERS[form](folder / split, images, labels), 1)
    (job := folder / "job.prototxt").write_text(text, encoding="utf-8")
    return job


def whole_run(options: Options) -> Report:
    rows = {form: _measure(form, options) for form in options.formats}
    measured = ", ".join(f"{form} {row[-1]}" for form, row in rows.items())
    return Report(
        [Headline("A whole `netconf train`", "its own bare step rate", "90%", measured)],
        f"The bundled `lenet` on {_RECORDS['train']:,} images, with the default logging and TensorBoard events. Every "
        f"{_TEST_AND_SAVE_EVERY:,} steps it\ntests {_RECORDS['test']:,} images and writes a checkpoint. "
        "The run's time is all from launching the process to its exit,\nwith a warm kernel cache. "
        "The bare step is the mean `Trainer.step` on one batch in memory, before and after the run.",
        table(["Data", "Steps", "Run s", "Bare step ms", "Share"], [[form, *row] for form, row in rows.items()]),
    )


def _measure(form: str, options: Options) -> list[float | str]:
    with tempfile.TemporaryDirectory() as name:
        job = write_job(folder := Path(name), form)
        train = ["train", job, "--device", "cpu", "--threads", options.threads, "--json"]
        train += [f"--set={field}={_TEST_AND_SAVE_EVERY}" for field in ("test_freq", "checkpoint_freq")]
        run_netconf(*train, "--steps", 1, folder=folder)  # fills the kernel cache
        with stepping(Workload(str(job), threads=options.threads)) as bare:
            before = bare.call("time_round", options.seconds)["mean_ms"]
            run = run_netconf(*train, "--steps", math.ceil(1000 * options.run_seconds / before), folder=folder)
            bare_ms = (before + bare.call("time_round", options.seconds)["mean_ms"]) / 2
    steps = json.loads(run.output)["step"]
    return [steps, run.seconds, bare_ms, f"{steps * bare_ms / 1000 / run.seconds:.0%}"]
