"""Turns the labels that a listing has as text into numbers."""

from collections.abc import Callable

import numpy as np

from netconf.config.errors import InputError
from netconf.data.classes import are_whole_numbers, class_numbers, sorted_names
from netconf.data.images.lists import are_numbers
from netconf.data.listing import Listing


def read_labels(
    listing: Listing, names: list[str] | None, training: bool
) -> tuple[np.ndarray | None, list[str] | None]:
    """The labels, and the names of the classes. `names` are any that are written or that training has."""
    if (texts := listing.labels) is None:
        return None, None

    def describe(number: int) -> str:
        return listing.describe(listing.files[number], number)

    distinct = set(texts)
    # Folders that are numbered are classes like any others, unless they can only mean the net's own numbers.
    in_numbers = lists_numbers(listing) or (
        not listing.lines and are_whole_numbers(texts) and bool(names or not training)
    )
    if in_numbers and not (names and (distinct.issubset(names) or are_whole_numbers(names))):
        return _numbers(listing, describe), names
    names = names or sorted_names(texts)
    return class_numbers(texts, names, describe), names


def lists_numbers(listing: Listing) -> bool:
    return bool(listing.lines) and all(map(are_numbers, set(listing.labels or ())))


def _numbers(listing: Listing, describe: Callable[[int], str]) -> np.ndarray:
    rows = [text.split() for text in listing.labels or ()]
    for number in (number for number, row in enumerate(rows) if len(row) != len(rows[0])):
        raise InputError(
            f"{describe(number)}: expected {len(rows[0])} labels, as the first has, found {len(rows[number])}"
        )
    with np.errstate(over="ignore"):
        labels = np.array(rows, np.float32)
    for number, column in np.argwhere(~np.isfinite(labels)):
        raise InputError(f"{describe(number)}: expected finite float32 values, found {rows[number][column]}")
    return labels[:, 0].copy() if labels.shape[1] == 1 else labels
