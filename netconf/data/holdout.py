"""Sets a share of a source aside for testing."""

import numpy as np

from netconf.config.errors import InputError
from netconf.data.draws import uniform


def rows_for(phase: str, count: int, share: float, strata: np.ndarray | None = None) -> np.ndarray:
    """The numbers of the records that this phase reads. With `strata`, each class gives its share."""
    if not share:
        return np.arange(count)
    if count < 2:
        raise InputError(f"expected at least 2 records to divide between training and testing, found {count}")
    held = min(max(round(share * count), 1), count - 1)
    shuffled = uniform(0, "holdout", 0, count)[:, 0]
    order = np.lexsort([shuffled] if strata is None else [shuffled, strata])
    is_held = np.zeros(count, bool)
    is_held[order[(2 * np.arange(held) + 1) * count // (2 * held)]] = True  # evenly spaced
    return np.flatnonzero(~is_held if phase == "train" else is_held)
