"""Random numbers that depend only on a seed and a record's position, so that no batch size or resumption moves them."""

import zlib

import numpy as np

_GOLDEN_STEP = 0x9E3779B97F4A7C15


def _mix(x: np.ndarray) -> np.ndarray:
    """SplitMix64's finaliser: each input bit flips about half of the output's."""
    x = (x ^ (x >> 30)) * 0xBF58476D1CE4E5B9
    x = (x ^ (x >> 27)) * 0x94D049BB133111EB
    return x ^ (x >> 31)


def uniform(seed: int, purpose: str, position: int, count: int, each: int = 1) -> np.ndarray:
    """A row of `each` numbers in [0, 1) for each of `count` records, from `position` on."""
    key = _mix(_mix(np.array([seed % 2**64], np.uint64)) + zlib.crc32(purpose.encode()))
    rows = _mix(key + np.arange(position, position + count, dtype=np.uint64) * _GOLDEN_STEP)
    return (_mix(rows[:, None] + np.arange(1, each + 1, dtype=np.uint64) * _GOLDEN_STEP) >> 11) * 2.0**-53
