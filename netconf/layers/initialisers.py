"""A parameter's first values. They depend on the seed and its name alone, never on the device or the other layers."""

import math
import zlib

import numpy as np

from netconf.config.section import Section
from netconf.plan.tensor import Shape


def check_initialiser(init: Section, shape: Shape) -> None:
    if not init.has("type") and (unused := [f for f in init.written() if f != "value"]):
        raise init.error("expected a type that uses it, such as kGaussian or kUniform, found none", unused[0])
    if "SqrtFan" in init.type and len(shape) != 2:
        raise init.error(f"{init.type} expects a matrix, but this parameter has shape {shape}", "type")
    if "Uniform" in init.type and init.low > init.high:
        raise init.error(f"expected at most high ({init.high:g}), found {init.low:g}", "low")


def initial_values(init: Section, shape: Shape, default: float | None, fan_in: int, seed: int, name: str) -> np.ndarray:
    """`default` is the constant for a parameter whose job names no method, or None for He's."""
    if default is not None and not init.has("type"):
        return np.full(shape, init.value if init.has("value") else default, np.float32)
    if init.type == "kConstant":
        return np.full(shape, init.value, np.float32)

    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    if "Uniform" in init.type:
        values, spread, centre = random.random(shape, np.float32), init.high - init.low, init.low
    else:
        spread, centre = (1, 0) if init.type == "kHe" else (init.std, init.mean)
        values = random.standard_normal(shape, np.float32)
    variance = {
        "kHe": 2 / fan_in,
        "kGaussianSqrtFanIn": 1 / shape[-1],
        "kUniformSqrtFanIn": 3 / shape[-1],
        "kUniformSqrtFanInOut": 1 / sum(shape),
    }
    scale = init.value * math.sqrt(variance.get(init.type, 1))
    values *= spread * scale
    values += centre * scale
    return values
