"""One model to diagnose, as its author would train it."""

import dataclasses
from collections.abc import Callable
from typing import Any

import keras


@dataclasses.dataclass
class Case:
    """Each function of a set takes the folder of the data, and returns one of these.

    Attributes:
        model: Compiled, and not yet trained on `data`.
        data: What `fit` gets: `(x, y)`, `(x, y, weights)`, `x` alone or a dataset.
        fit: The other arguments of `fit`, such as `epochs`, `batch_size`, `shuffle`,
            `validation_split`, `class_weight` and `callbacks`.
        validation_data: As for `fit`.
        is_diagnosed_untrained: Whether its author asks before `fit`, with no history.
        expected: For a mistake, the problems that would name it. Empty if healthy.
        score: For a mistake, `score(model, validation_data)` on clean examples that
            nothing else has seen. Higher is better.
        margin: The gain in `score` that counts as help.
    """

    model: keras.Model
    data: Any
    fit: dict[str, Any]
    validation_data: Any = None
    is_diagnosed_untrained: bool = False
    expected: tuple[str, ...] = ()
    score: Callable[[keras.Model, Any], float] | None = None
    margin: float = 0.01
