"""A parameter's first values. They depend on the seed and its name alone, never on the device or the other layers."""

import math
import zlib

import numpy as np

from netconf.config.section import Section
from netconf.plan.tensor import Shape

_UNIFORM = ("kUniform", "kUniformSqrtFanIn", "kUniformSqrtFanInOut", "kXavier")
_OF_DRAWS = ("mean", "std", "low", "high")


def check_initialiser(init: Section, shape: Shape) -> None:
    if not init.has("type") and (unused := [f for f in init.written() if f != "value"]):
        raise init.error("expected a type that uses it, such as kGaussian or kUniform, found none", unused[0])
    if "SqrtFan" in init.type and len(shape) != 2:
        raise init.error(f"{init.type} expects a matrix, but this parameter has shape {shape}", "type")
    if init.type in _UNIFORM and init.low > init.high:
        raise init.error(f"expected at most high ({init.high:g}), found {init.low:g}", "low")
    if init.type == "kBilinear" and (len(shape) != 4 or shape[2] != shape[3]):
        raise init.error(f"bilinear values need square kernels (O, C, k, k), found the shape {shape}", "type")
    if init.type in ("kHe", "kUnitSum", "kBilinear") and (unused := [f for f in init.written() if f in _OF_DRAWS]):
        raise init.error(f"expected a type that uses it, such as kGaussian or kUniform, found {init.type}", unused[0])
    for field, types in {"fan": ("kXavier", "kMSRA"), "sparse": ("kGaussian",)}.items():
        if init.has(field) and init.type not in types:
            raise init.error(f"expected type: {' or '.join(types)} with it, found {init.type}", field)


def initial_values(init: Section, shape: Shape, default: float | None, fan_in: int, seed: int, name: str) -> np.ndarray:
    """`default` is the constant for a parameter whose job names no method, or None for He's."""
    if default is not None and not init.has("type"):
        return np.full(shape, init.value if init.has("value") else default, np.float32)
    if init.type == "kConstant":
        return np.full(shape, init.value, np.float32)
    if init.type == "kBilinear":
        return np.full(shape, init.value * _bilinear_kernel(shape[-1]), np.float32)
    random = np.random.default_rng([seed, zlib.crc32(name.encode())])
    return _random_values(init, shape or (1,), fan_in, random).reshape(shape)


def _random_values(init: Section, shape: Shape, fan_in: int, random: np.random.Generator) -> np.ndarray:
    if init.type == "kUnitSum":
        rows = 1 - random.random(shape, np.float32).reshape(shape[0], -1)  # never 0
        return init.value * rows / rows.sum(axis=1, keepdims=True)
    if init.type in _UNIFORM:
        values, spread, centre = random.random(shape, np.float32), init.high - init.low, init.low
    else:
        spread, centre = (1, 0) if init.type == "kHe" else (init.std, init.mean)
        values = random.standard_normal(shape, np.float32)
    variance = {
        "kHe": 2 / fan_in,
        "kGaussianSqrtFanIn": 1 / shape[-1],
        "kUniformSqrtFanIn": 3 / shape[-1],
        "kUniformSqrtFanInOut": 1 / sum(shape),
        "kXavier": 3 / _stored_fan(init, shape),
        "kMSRA": 2 / _stored_fan(init, shape),
    }
    scale = init.value * math.sqrt(variance.get(init.type, 1))
    values *= spread * scale
    values += centre * scale
    if init.has("sparse"):
        values *= random.random(shape, np.float32) < init.sparse / shape[0]
    return values


def _stored_fan(init: Section, shape: Shape) -> float:
    """The n of kXavier and kMSRA."""
    fan_in, fan_out = (math.prod(shape) / size for size in (*shape, 1, 1)[:2])
    return {"FAN_IN": fan_in, "FAN_OUT": fan_out, "AVERAGE": (fan_in + fan_out) / 2}[init.fan]


def _bilinear_kernel(size: int) -> np.ndarray:
    factor = math.ceil(size / 2)
    centre = (2 * factor - 1 - factor % 2) / (2 * factor)
    tent = 1 - abs(np.arange(size) / factor - centre)
    return np.outer(tent, tent)
