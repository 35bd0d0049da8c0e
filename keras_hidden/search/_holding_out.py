"""Chooses the examples to score on, where the user gives no validation data."""

import numpy as np

SHARE = 0.2


def split(ids: np.ndarray, share: float, key: int) -> tuple[np.ndarray, np.ndarray]:
    """The rows to train on, and a `share` of each class to hold out."""
    # This generator's sequence is frozen, so a directory outlives a NumPy upgrade.
    random, held = np.random.RandomState(key), np.zeros(len(ids), bool)
    for rows in (np.flatnonzero(ids == one) for one in np.unique(ids)):
        count = min(max(1, round(share * len(rows))), len(rows) - 1)
        held[random.permutation(rows)[:count]] = True
    if not held.any():
        raise ValueError("No class has an example to spare. Pass `validation_data`.")
    return np.flatnonzero(~held), np.flatnonzero(held)
