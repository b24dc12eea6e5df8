"""Checks on the arrays that users hand in, made before any kernel sees them."""

import numpy as np

from netconf.config.errors import InputError


def as_numbers(values: object, what: str) -> np.ndarray:
    try:
        array = np.asarray(values)
    except (ValueError, TypeError, RuntimeError) as error:
        raise InputError(f"{what}: expected an array of numbers: {error}") from None
    if array.dtype.kind not in "biuf":
        raise InputError(f"{what}: expected an array of real numbers, found {type(values).__name__} of {array.dtype}")
    return array
