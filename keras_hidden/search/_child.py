"""Holds one compiled model for many trials.

Tracing and compiling a new model would take longer than a small trial, and TensorFlow
never gives all of that memory back. So a new model only lends its initial values.
"""

import re
from collections.abc import Callable
from typing import Any

import keras

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.model import optimizers
from keras_hidden._core.store import repeatable
from keras_hidden.search._result import State

_GRAPH_STACK = re.compile(
    r"Graph execution error:\s*|Detected at node .*\n(?:(?:  .*)?\n)*"
)


class ArgumentError(ValueError):
    """A fault of the call's arguments, not of one trial."""


def error_text(error: BaseException) -> str:
    """Its class and its cause, without the stack that TensorFlow puts in front."""
    message = _GRAPH_STACK.sub("", str(error)).strip()
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def refuse_shared_state(model: keras.Model, earlier: keras.Model | None) -> None:
    """For two results of the user's `build_model`."""

    def state(one: keras.Model) -> set[int]:
        parts = [*one.trainable_weights, one.optimizer]
        return {id(part) for part in parts if part is not None}

    if earlier is not None and state(model) & state(earlier):
        raise ArgumentError(
            "`build_model` must make new layers and a new optimizer on each call, or "
            "one trial would go on from the last. Frozen layers may be shared."
        )


def new_model(build: Callable[[], keras.Model], key: int) -> keras.Model:
    """What `build` gives for this seed, with the variables of its optimizer."""
    with tensorflow_glue.one_variable_name(), repeatable.seeded(key):
        model = build()
        optimizers.build(model)
    return model


class Child:
    """Holds the `model` in use, from the first `renew` on."""

    def __init__(self) -> None:
        self.model: Any = None
        self._signature: Any = None

    def renew(self, model: keras.Model, signature: Any) -> None:
        """Starts again as this new model.

        Args:
            model: From `new_model`.
            signature: What must be equal for one model's compiled step to serve
                another; `None` if none can.
        """
        if signature is not None and signature == self._signature:
            self.restore([one.numpy() for one in optimizers.all_variables(model)])
        else:
            self.model, self._signature = model, signature

    def forget(self) -> None:
        """Has the next `renew` keep the model that it is given."""
        self._signature = None

    @property
    def variables(self) -> list[keras.Variable]:
        return optimizers.all_variables(self.model)

    def state(self) -> State:
        return [variable.numpy() for variable in self.variables]

    def restore(self, state: State) -> None:
        optimizers.restore(self.model, state)
