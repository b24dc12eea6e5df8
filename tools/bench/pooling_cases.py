"""The pooling layers that are timed, and the values that they are given."""

from pathlib import Path
from typing import NamedTuple

import numpy as np

from netconf import Layer
from netconf.backends.reference.backend import ReferenceBackend
from netconf.config.job import parse_job
from netconf.net.graph import lone_graph

_KINDS = {
    "MAX": "pool: MAX",
    "AVG": "pool: AVG",
    "SUM": "pool: SUM",
    "LP2": "pool: LP p_value: 2",
    "LP3": "pool: LP p_value: 3",
}
_ORDINARY = {
    "small": [(16, 32, 128), (16, 32, 12, 12), (4, 32, 8, 8, 8)],
    "large": [(32, 64, 1024), (32, 64, 32, 32), (4, 32, 16, 32, 32)],
}
_NARROW = [(32, 1, 8192), (64, 1, 28, 28), (16, 3, 96, 96), (4, 3, 16, 32, 32)]


class Case(NamedTuple):
    kind: str
    shape: tuple[int, ...]
    is_global: bool

    def layer(self, as_image: bool = False) -> Layer:
        """`as_image` gives a 1-d source a height of 1."""
        shape, window = list(self.shape), "kernel: 3 stride: 2 pad: 1"
        if as_image and len(shape) == 3:
            shape, window = [*shape[:2], 1, shape[2]], "kernel: [1, 3] stride: [1, 2] pad: [0, 1]"
        conf = f"{_KINDS[self.kind]} {'global_pool: true' if self.is_global else window}"
        text = f"""neuralnet {{
          layer {{ name: "x" type: kInput input_conf {{ shape: {shape} }} }}
          layer {{ name: "pool" type: kPooling pooling_conf {{ {conf} }} }}
        }}"""
        return lone_graph(parse_job(text, Path("pooling"), []).conf, "train", ReferenceBackend(np.float32)).layers[-1]


def _named_cases(size: str, shape: tuple[int, ...], kinds: list[str]) -> dict[str, Case]:
    return {
        f"{kind} {len(shape) - 2}-d {extent} {size} {'x'.join(map(str, shape))}": Case(kind, shape, extent == "global")
        for extent in ("windowed", "global")
        for kind in kinds
    }


_GROUPS = [
    *(_named_cases(size, shape, list(_KINDS)) for size, shapes in _ORDINARY.items() for shape in shapes),
    *(_named_cases("narrow", shape, ["MAX", "AVG"]) for shape in _NARROW),
]
CASES = {name: case for group in _GROUPS for name, case in group.items()}


def values(shape: tuple[int, ...]) -> np.ndarray:
    """The same in every process. They are positive, since near a sum of 0 a cube root's gradient is all rounding."""
    return np.random.default_rng(0).random(shape, np.float32) + np.float32(0.1)
