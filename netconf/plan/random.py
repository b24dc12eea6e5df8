"""Random numbers as a hash of where they are used, so that layout, threads and device cannot change them."""

import math
import zlib

from netconf.plan.expr import Expr, Kind, cast
from netconf.plan.functions import absolute, flat_index, log, sqrt, where
from netconf.plan.team import Portion
from netconf.plan.tensor import Tensor


def _mix(x: Expr) -> Expr:
    """MurmurHash3's finaliser: each input bit flips about half of the output's."""
    x = (x ^ (x >> 16)) * 0x85EBCA6B
    x = (x ^ (x >> 13)) * 0xC2B2AE35
    return x ^ (x >> 16)


class RandomStream:
    """One layer's draws. `clock` holds the seed and the number of the pass, on the device.

    A layer that computes only a `portion` of its output draws that portion of the whole's numbers.
    """

    def __init__(self, clock: Tensor, name: str, portion: Portion | None = None) -> None:
        self._clock, self._name, self._portion = clock, name, portion

    def _position(self, like: Tensor) -> Expr:
        if not (portion := self._portion):
            return cast(flat_index(like.axes, like.shape), Kind.BITS)
        (row, *place), (_, *sample) = portion.whole_indices(like.axes), portion.whole_shape(like.shape)
        return cast(row, Kind.BITS) * math.prod(sample) + cast(flat_index(place, sample), Kind.BITS)  # may pass 2**31

    def uniform(self, like: Tensor, draw: int = 0) -> Expr:
        """A number in [0, 1) for each element of `like`; the same again within a pass, unless `draw` differs."""
        seed, tick = self._clock[0], self._clock[1]
        key = _mix(_mix(seed ^ zlib.crc32(f"{self._name}/{draw}".encode())) + tick)
        counter = self._position(like)
        bits = _mix(_mix(counter ^ key) + _mix(key + 1))
        return cast(cast(bits >> 8, Kind.INDEX), Kind.FLOAT) * 2.0**-24

    def normal(self, like: Tensor, draw: int = 0) -> Expr:
        """The inverse of the normal distribution, by formula 26.2.23 of Abramowitz and Stegun: it errs by 5e-4."""
        centred = self.uniform(like, draw) - 0.5 + 2.0**-25
        t = sqrt(-2 * log(0.5 - absolute(centred)))
        size = t - (2.515517 + t * (0.802853 + t * 0.010328)) / (1 + t * (1.432788 + t * (0.189269 + t * 0.001308)))
        return where(centred < 0, -size, size)
