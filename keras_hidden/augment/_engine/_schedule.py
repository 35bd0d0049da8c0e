"""Options that follow a function of the epoch.

The function is turned into a table, so that a stream needs no Python to follow it, and
a config can hold it.
"""

from collections.abc import Callable, Mapping
from typing import Any, TypeAlias

import numpy as np
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Tensor

Scheduled: TypeAlias = float | Callable[[int], float]

EPOCHS = 10_000
NO_EPOCHS = (
    "A schedule needs the epoch, which only `layer.stream(data)` knows. It cannot run "
    "in a model, in `dataset.map` or in a direct call."
)


class Schedule:
    """A value for each epoch.

    Attributes:
        values: From epoch 0. After them the last one holds, unless there is an error.
        error: Why the function has no value for the next epoch. A ramp such as
            `epoch / 50` is fine in a run that ends in time.
    """

    def __init__(self, values: list[float], error: str | None) -> None:
        self.values, self.error = values, error

    def __repr__(self) -> str:
        return f"<schedule starting {self.values[:3]}>"

    def index(self, epoch: Tensor | None) -> Tensor:
        if epoch is None:
            raise ValueError(NO_EPOCHS)
        if self.error is not None:
            tensorflow_glue.require(epoch < len(self.values), self.error)
        return ops.minimum(ops.cast(epoch, "int32"), len(self.values) - 1)


def checked(name: str, value: Any, check: Callable[[Any], float]) -> float | Schedule:
    """Takes a number, a function of the epoch, or the config of either."""
    if isinstance(value, Mapping) and set(value) == {"per_epoch", "error"}:
        return Schedule(list(map(check, value["per_epoch"])), value["error"])
    if not callable(value):
        return check(value)
    values: list[float] = []
    for epoch in range(EPOCHS):
        try:
            result = np.asarray(value(epoch))
            result = 1.0 * result if result.dtype == bool else result
            values.append(check(result.tolist()))
        except (ValueError, LookupError, ArithmeticError) as error:
            message = f"The schedule of `{name}` fails at epoch {epoch}: {error}"
            if not values:
                raise ValueError(message) from error
            return Schedule(values, message)
    while values[-2:-1] == values[-1:]:
        values.pop()
    return Schedule(values, None)


def at(value: float | Schedule, epoch: Tensor | None) -> Tensor:
    """The float32 value in force."""
    if isinstance(value, Schedule):
        return ops.take(np.array(value.values, "float32"), value.index(epoch))
    return ops.convert_to_tensor(value, "float32")


def values(value: float | Schedule) -> list[float]:
    return value.values if isinstance(value, Schedule) else [value]


def highest(value: float | Schedule) -> float:
    return max(values(value))


def config(value: float | Schedule) -> Any:
    if isinstance(value, Schedule):
        return {"per_epoch": list(value.values), "error": value.error}
    return value
