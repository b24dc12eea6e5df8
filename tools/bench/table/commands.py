"""Every command and main API call, on a small and a large model."""

import re
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

import netconf
from netconf.api.models import model_path
from netconf.cli.main import main
from tools.bench.table.processes import probe, run_netconf
from tools.bench.table.report import Options, Report, table
from tools.bench.workload import Workload

_ON_CPU = "--device cpu --threads {threads}"
# In an order in which each finds what it needs.
COMMANDS = {
    "--help": "--help",
    "init": "init {model} -o bundled.prototxt",
    "check": "check job.prototxt",
    "draw": "draw job.prototxt -o net.svg --force",
    "time": f"time job.prototxt {_ON_CPU}",
    "train --steps 1": f"train job.prototxt --steps 1 --set test_steps=0 {_ON_CPU}",
    "test": f"test job.prototxt {_ON_CPU}",
    "predict": f"predict job.prototxt image.png {_ON_CPU}",
    "export -o .onnx": f"export job.prototxt -o net.onnx --force {_ON_CPU}",
    "export -o .caffemodel": f"export job.prototxt -o net.caffemodel --force {_ON_CPU}",
    "convert": "convert net.prototxt -o converted.prototxt --force",
    "runs": "runs",
    "data info": "data info {data}",
}
_IMAGES = 32


def commands(options: Options) -> Report:
    models, failures = options.chosen(["lenet", "resnet50"]), []
    columns = [_time_all(model, options.threads, failures) for model in models]
    names = dict.fromkeys(name for column in columns for name in column)
    return Report(
        [],
        "Seconds, with a warm kernel cache; a command's are from launch to exit. The weights are random, and a\n"
        f"model that comes without data has {_IMAGES} images in an npz file. Batches are the model's own.\n"
        "Predicting is of one image.",
        table(
            ["Command or call", *(f"`{model}`" for model in models)],
            [[name, *(column.get(name, "failed") for column in columns)] for name in names],
        ),
        failures,
    )


def _time_all(model: str, threads: int, failures: list[str]) -> dict[str, float | str]:
    seconds: dict[str, float | str] = {}
    with tempfile.TemporaryDirectory() as name:
        data = _write_inputs(model, folder := Path(name))
        for title, line in COMMANDS.items():
            print(f"  {model}: {title}", file=sys.stderr)
            words, row = line.format(model=model, threads=threads, data=data).split(), f"`netconf {title}`"
            if words[0] not in ("--help", *main.commands):
                seconds[row] = "no such command"
                continue
            try:
                run_netconf(*words, folder=folder)
                seconds[row] = run_netconf(*words, folder=folder).seconds
            except netconf.Error as error:
                seconds[row] = "failed"
                failures.append(f"`{model}`: {error}")
        workload = Workload(str(folder / "job.prototxt"), threads=threads)
        try:
            for _ in range(2):
                seconds |= probe("api_calls", workload, str(folder / "image.png"))
        except netconf.Error as error:
            failures.append(f"`{model}`: {error}")
    return seconds


def _write_inputs(model: str, folder: Path) -> str:
    """Writes a job that needs no network, and an image. Returns the name of the job's data."""
    random, text = np.random.default_rng(0), model_path(model).read_text(encoding="utf-8")
    text = re.sub(r"(?m)^checkpoint_path:.*\n", "", text)
    if dataset := re.search(r'dataset: "(.+?)"', text):
        data, image = dataset[1], random.integers(256, size=(28, 28), dtype=np.uint8)
    else:
        data, images = "data.npz", random.integers(256, size=(_IMAGES, 3, 224, 224), dtype=np.uint8)
        np.savez(folder / data, data=images, label=np.arange(_IMAGES))
        text, image = text.replace("store_conf {", f'store_conf {{ path: "{data}"'), images[0].transpose(1, 2, 0)
    (folder / "job.prototxt").write_text(text, encoding="utf-8")
    Image.fromarray(image).save(folder / "image.png")
    return data
