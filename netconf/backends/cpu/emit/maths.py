"""exp, log, tanh and erf in float32 for whole vectors, where the C library would take one number at a time."""

import math
from collections.abc import Sequence

from netconf.backends.cpu.emit.values import F32, I32, Value

SLOW_FUNCTIONS = ("exp", "log", "tanh", "erf")
_ROUNDER = 1.5 * 2**23  # adding it leaves the nearest integer in the low bits
_LN2_HIGH = 355 / 512  # short, so that its multiples are exact
_MANTISSA_BITS, _EXPONENT_BIAS, _SQRT_HALF_BITS = 23, 127, 0x3F3504F3


def _polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    total = x * coefficients[-1] + coefficients[-2]
    for coefficient in reversed(coefficients[:-2]):
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    """2**n * exp(r), with r = x - n ln 2 small enough for a short series."""
    x = x.at_least(-88).at_most(89)
    rounded = (x * math.log2(math.e) + _ROUNDER).at_most(_ROUNDER + _EXPONENT_BIAS)  # 2**128 has no float
    n = rounded - _ROUNDER
    r = x - n * _LN2_HIGH - n * (math.log(2) - _LN2_HIGH)
    power_of_two = ((rounded.reinterpret(I32) + _EXPONENT_BIAS) << _MANTISSA_BITS).reinterpret(F32)
    return _polynomial(r, [1 / math.factorial(i) for i in range(8)]) * power_of_two


def log(x: Value) -> Value:
    """n ln 2 + 2 atanh((m - 1) / (m + 1)), where x = 2**n * m and m is near 1."""
    bits = x.reinterpret(I32)
    n = ((bits + ((_EXPONENT_BIAS << _MANTISSA_BITS) - _SQRT_HALF_BITS)) >> _MANTISSA_BITS) - _EXPONENT_BIAS
    m = (bits - (n << _MANTISSA_BITS)).reinterpret(F32)
    s = (m - 1) / (m + 1)
    result = s * _polynomial(s * s, [2 / i for i in (1, 3, 5, 7, 9)]) + n.to(F32) * math.log(2)
    return result.only(x > 0, -math.inf).only(x < math.inf, x).only((x < 0) ^ 1, math.nan)


def tanh(x: Value) -> Value:
    series = x * _polynomial(x * x, [1, -1 / 3, 2 / 15, -17 / 315, 62 / 2835])
    return series.only(x.apply("fabs") < 0.3, 1 - 2 / (exp(x + x) + 1))  # the quotient cancels near 0


def erf(x: Value) -> Value:
    """Taylor's series near 0, and elsewhere formula 7.1.26 of Abramowitz and Stegun, which errs by 1.5e-7."""
    terms = [2 / math.sqrt(math.pi) * (-1) ** n / (math.factorial(n) * (2 * n + 1)) for n in range(6)]
    size = x.apply("fabs")
    t = 1 / (1 + 0.3275911 * size)
    tail = t * _polynomial(t, [0.254829592, -0.284496736, 1.421413741, -1.453152027, 1.061405429]) * exp(0 - x * x)
    return (x * _polynomial(x * x, terms)).only(size < 0.5, (1 - tail).only(x > 0, tail - 1))
