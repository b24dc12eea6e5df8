"""Dividing a convolution's positions into regions that use the same taps, so that no padding is multiplied."""

import functools
import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from netconf.backends.cpu.emit.kernel import offsets
from netconf.plan.tensor import Tensor, dense_strides
from netconf.plan.window import Window


class Region(NamedTuple):
    """Index tables. Tap t of position i reads the source at starts[i] + steps[t]."""

    positions: np.ndarray
    starts: np.ndarray
    taps: np.ndarray
    steps: np.ndarray


@functools.lru_cache(256)
def _bands(
    forward: bool, size: int, source_size: int, kernel: int, stride: int, pad: int, dilation: int
) -> list[Region]:
    """The regions along one axis."""
    position, tap = np.ogrid[:size, :kernel]
    if forward:
        source, remainder = position * stride - pad + tap * dilation, np.zeros(1)
    else:
        source, remainder = np.divmod(position + pad - tap * dilation, stride)
    patterns, band_of = np.unique(
        (remainder == 0) & (source >= 0) & (source < source_size), axis=0, return_inverse=True
    )
    bands = []
    for i, pattern in enumerate(patterns):
        positions, taps = np.flatnonzero(band_of == i), np.flatnonzero(pattern)
        starts = source[positions, pattern.argmax()]
        bands.append(Region(positions, starts, taps, source[positions[0], taps] - starts[0]))
    return bands


def regions(out: Tensor, source: Tensor, window: Window, forward: bool) -> Iterator[Region]:
    """Positions are offsets into `out`, and taps are numbered in row-major order. Backward, `out` is the input."""
    axes = [_bands(forward, *each) for each in zip(out.shape[2:], source.shape[2:], *window)]
    batch, tap_strides = out.shape[0], dense_strides(window.kernel, range(len(window.kernel)))
    for bands in itertools.product(*axes):
        positions, starts, taps, steps = zip(*bands)
        yield Region(
            offsets((batch, out.strides[0]), *map(np.multiply, positions, out.strides[2:])) + out.offset,
            offsets((batch, source.strides[0]), *map(np.multiply, starts, source.strides[2:])) + source.offset,
            offsets(*map(np.multiply, taps, tap_strides)),
            offsets(*map(np.multiply, steps, source.strides[2:])),
        )
