"""The one model that a process trains for all its trials.

Tracing and compiling a new model would take longer than a small trial, and TensorFlow
never gives all of that memory back. So a new model only lends its initial values.
"""

from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.model import probe, walk
from keras_hidden.search._result import State
from keras_hidden.training import TrainingModel

# After a sweep the model's graphs are optimized again, so it should be rare.
_RENEWALS_PER_SWEEP = 8


class ArgumentError(ValueError):
    """A fault of the search's arguments, not of one trial."""


def _variables(model: keras.Model) -> list[keras.Variable]:
    return [*model.variables, *model.optimizer.variables]


def _signature(model: keras.Model) -> list[Any]:
    """What must be equal for one model's compiled step to serve another."""
    parts = [*walk.all_layers(model), model.optimizer, model.loss]
    plain = bool | int | float | str | tuple

    def settings(part: Any) -> Any:
        items = getattr(part, "__dict__", {}).items()
        own = {k: v for k, v in items if isinstance(v, plain) and k[0] != "_"}
        return part if isinstance(part, str) else (type(part), own | {"name": None})

    return [*map(settings, parts), *(variable.shape for variable in _variables(model))]


class Child:
    """Holds the `model` in use, from the first `renew` on."""

    def __init__(
        self, build_model: Callable[[], keras.Model], sample: np.ndarray
    ) -> None:
        self._build_model, self._sample = build_model, sample
        self.model: Any = None
        self._renewals = 0
        self._signature: list[Any] = []

    def _new(self, key: int) -> keras.Model:
        with seeds.global_seed(key):
            model = self._build_model()
            is_plain = isinstance(model, keras.Model) and not isinstance(
                model, TrainingModel
            )
            if not is_plain or not model.compiled or model.loss is None:
                raise ArgumentError(
                    "`build_model` must return a plain Keras model, compiled with an "
                    f"optimizer and a loss. Received: {model!r}"
                )
            probe.build(model, self._sample)
        if self.model is not None:
            used = set(map(id, [*self.model.trainable_weights, self.model.optimizer]))
            if used & set(map(id, [*model.trainable_weights, model.optimizer])):
                raise ArgumentError(
                    "`build_model` must make new layers and a new optimizer on each "
                    "call, or one trial would go on from the last. Frozen layers may "
                    "be shared."
                )
        if not model.optimizer.built:
            model.optimizer.build(model.trainable_variables)
        return model

    def renew(self, key: int) -> None:
        """Starts again from what `build_model` gives."""
        self._renewals += 1
        if self._renewals % _RENEWALS_PER_SWEEP == 0:
            tensorflow_glue.drop_cached_kernels()
        model = self._new(key)
        if (signature := _signature(model)) == self._signature:
            self.restore([variable.numpy() for variable in _variables(model)])
        else:
            self.model, self._signature = model, signature

    def state(self) -> State:
        return [variable.numpy() for variable in _variables(self.model)]

    def restore(self, state: State) -> None:
        for variable, value in zip(_variables(self.model), state, strict=True):
            variable.assign(value)

    def description(self) -> str:
        """Tells one search's model from another's, in any version of Keras."""
        optimizer = self.model.optimizer
        shapes = [tuple(weight.shape) for weight in self.model.weights]
        rate = float(np.asarray(optimizer.learning_rate))
        return f"{type(optimizer).__name__} at {rate:.4g} on weights of {shapes}"
