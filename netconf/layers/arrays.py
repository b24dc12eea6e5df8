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


class Classes(int):
    """A number of classes, with the labels outside them that mark a position as ignored."""

    ignored: frozenset[int] = frozenset()


def check_labels(labels: np.ndarray, classes: int, what: str, reader: str) -> None:
    valid = (labels >= 0) & (labels < classes) & (labels == np.floor(labels))
    if isinstance(classes, Classes) and classes.ignored:
        valid |= np.isin(labels, list(classes.ignored))
    if not valid.all():
        first = int(valid.argmin())
        raise InputError(
            f"{what}: expected whole labels from 0 to {classes - 1}, as layer {reader!r} has {classes} classes, "
            f"found {labels.flat[first]:g} at position {first}"
        )
