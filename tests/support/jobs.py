"""Writing small jobs, and opening them through the public API."""

import contextlib
import tempfile
from pathlib import Path

import numpy as np

import netconf
from netconf.api.models import bundled_models

JUDGE = "reference:float64"
MODELS_WITH_DATA = [name for name in bundled_models() if name not in ("resnet18", "resnet50")]


def fields(**values):
    """Protobuf text: a dict is a message, a list a repeated field, a string an enum, and None is left out."""

    def text(value):
        if isinstance(value, dict):
            return f"{{ {fields(**value)} }}"
        if isinstance(value, list | tuple):
            return f"[{', '.join(map(text, value))}]"
        return str(value).lower() if isinstance(value, bool) else str(value)

    return " ".join(f"{name}: {text(value)}" for name, value in values.items() if value is not None)


def layer(name, type, sources=(), conf=""):
    reads = "".join(f' srclayers: "{source}"' for source in sources)
    return f'layer {{ name: "{name}" type: {type}{reads} {conf} }}\n'


def inputs(**shapes):
    return "".join(layer(name, "kInput", conf=fields(input_conf={"shape": shape})) for name, shape in shapes.items())


def job(*layers, settings=""):
    return f"{settings}\nneuralnet {{\n{''.join(layers)}}}\n"


@contextlib.contextmanager
def job_file(text, files=None):
    """The job in a temporary folder, beside `files`: for each name, an npz file's arrays or a function of the path."""
    with tempfile.TemporaryDirectory() as folder:
        for name, content in (files or {}).items():
            if callable(content):
                content(Path(folder, name))
            else:
                np.savez(Path(folder, name), **content)
        Path(folder, "job").write_text(text)
        yield Path(folder, "job")


def open_net(text, device="reference", phase="train"):
    with job_file(text) as path:
        return netconf.Net.from_file(path, phase, device=device)


def open_trainer(text, device="reference"):
    with job_file(text) as path:
        return netconf.Trainer.from_file(path, device)


def open_layer(type, *shapes, conf="", device="reference", phase="train"):
    """A net of one layer, "y", whose sources are the inputs "x0", "x1", ..."""
    sources = {f"x{i}": shape for i, shape in enumerate(shapes)}
    return open_net(job(inputs(**sources), layer("y", type, sources, conf)), device, phase)
