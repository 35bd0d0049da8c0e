"""Reads what `fit` returned."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_hidden._core import checks

FEWEST_EPOCHS = 3


@dataclasses.dataclass(frozen=True)
class History:
    """The curves of a training run. Those that it lacks are empty.

    Attributes:
        loss, validation_loss, rates: By epoch.
        first_broken: The first epoch, from 1, in which a training loss was not finite.
        steps: The batches in an epoch, if known.
    """

    loss: np.ndarray
    validation_loss: np.ndarray
    rates: np.ndarray
    first_broken: int | None = None
    steps: int | None = None

    @classmethod
    def read(cls, history: Any) -> "History":
        if history is None:
            return cls(*np.empty((3, 0)))
        logs = getattr(history, "history", history)
        is_table = isinstance(logs, Mapping) or hasattr(logs, "columns")
        # A GAN logs a loss for each part, and none for the whole.
        names = [name for name in logs if "loss" in str(name)] if is_table else []
        is_fits = is_table and logs is not history and len(logs) > 0
        if not (names or is_fits):
            rule = 'what `fit` returned, or a dict with "loss" for each epoch'
            raise checks.invalid("history", rule, history)

        def curve(name: str) -> np.ndarray:
            return np.ravel(np.asarray(logs.get(name, ()), float))

        broken = [
            int(epoch) + 1
            for name in names
            if not name.startswith("val_")
            for epoch in np.flatnonzero(~np.isfinite(curve(name)))
        ]
        steps = (getattr(history, "params", None) or {}).get("steps")
        loss, held_out, rates = map(curve, ("loss", "val_loss", "learning_rate"))
        return cls(loss, held_out, rates, min(broken, default=None), steps)

    @property
    def is_long_enough(self) -> bool:
        return len(self.loss) >= FEWEST_EPOCHS and self.first_broken is None

    @property
    def has_validation(self) -> bool:
        curve = self.validation_loss
        return len(curve) > 0 and bool(np.isfinite(curve).all())
