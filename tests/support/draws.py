"""Random values and shapes for test cases."""

import numpy as np

# One, a few, each side of the vector widths, and more than the widest tile.
CHANNELS = (1, 1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 20, 31, 32, 33, 48, 64, 65, 70)


def pick(rng, *options):
    return options[rng.integers(len(options))]


def _rounded(values):
    """Float64 values that float32 holds exactly, so that every back end starts from the same numbers."""
    return np.asarray(values, np.float32).astype(np.float64)


def normal(rng, shape, std=1.0):
    return _rounded(rng.normal(0, std, shape))


def uniform(rng, shape, low, high):
    return _rounded(rng.uniform(low, high, shape))


def any_shape(rng, spatial_ranks=(0, 1, 2, 2, 3)):
    rank = pick(rng, *spatial_ranks)
    sizes = (1, 2, 3, 4, 5, 7, 8, 11, 17, 37)[: {1: 10, 2: 8}.get(rank, 5)]
    return pick(rng, 1, 1, 2, 3, 5), pick(rng, *CHANNELS), *(pick(rng, *sizes) for _ in range(rank))


def per_axis(rng, rank, *options):
    """The same value for each axis half of the time."""
    return pick(rng, (pick(rng, *options),) * rank, tuple(pick(rng, *options) for _ in range(rank)))
