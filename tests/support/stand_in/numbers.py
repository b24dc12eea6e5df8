"""bfloat16 and TF32 in NumPy."""

import numpy as np


def widen(array):
    return (array.astype(np.uint32) << 16).view(np.float32) if array.dtype == np.uint16 else array


def rounded(array, mantissa_bits):
    half = np.uint32(1 << (22 - mantissa_bits))
    return ((np.array(array, np.float32).view(np.uint32) + half) & ~(2 * half - np.uint32(1))).view(np.float32)


def assign(target, values):
    target[...] = rounded(values, 7).view(np.uint32) >> 16 if target.dtype == np.uint16 else values
