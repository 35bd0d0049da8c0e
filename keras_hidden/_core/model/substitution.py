"""Runs a layer with other values in place of some of its weights.

The weights themselves are never assigned. The substitutes hold in the calling
thread only, and gradients flow through them to whatever they were computed from.
"""

import contextlib
from collections.abc import Iterable, Iterator
from typing import Any, TypeAlias

import keras
from keras import ops

from keras_hidden._core import compat
from keras_hidden._core.typing import Tensor

Substitutes: TypeAlias = list[tuple[keras.Variable, Tensor]]


class _Overlay(keras.StatelessScope):
    """A scope that answers for a few variables and passes on everything else.

    A plain `StatelessScope` would hide the enclosing one, which holds the whole
    model on JAX, and would swallow the updates of seeds, states and statistics.
    """

    def __init__(self, substitutes: Iterable[tuple[keras.Variable, Tensor]]) -> None:
        super().__init__(collect_losses=True, initialize_variables=False)
        self._substitutes = {id(variable): value for variable, value in substitutes}

    def get_current_value(self, variable: keras.Variable) -> Tensor | None:
        if id(variable) in self._substitutes:
            return self._substitutes[id(variable)]
        outer = self.original_scope
        return None if outer is None else outer.get_current_value(variable)

    def add_update(self, update: tuple[keras.Variable, Tensor]) -> None:
        # At once, not on exit: the value may belong to the body of a traced loop.
        variable, value = update
        self.__exit__()
        try:
            variable.assign(value)
        finally:
            self.__enter__()

    def add_loss(self, loss: Tensor) -> None:
        outer = self.original_scope
        if outer is None:
            super().add_loss(loss)
        elif outer.collect_losses:
            outer.add_loss(loss)


def read(variable: keras.Variable) -> Tensor:
    """A weight's present value in its own dtype, also under mixed precision."""
    with _Overlay(()) as scope:
        value = scope.get_current_value(variable)
    if value is None:
        # `variable.value` would be rounded to the running layer's compute dtype.
        value = compat.stored_value(variable)
    return variable.value if value is None else value


def at_least_float32(value: Any) -> Tensor:
    """The value in float32, unless it is wider already."""
    return ops.cast(value, keras.backend.result_type(value.dtype, "float32"))


@contextlib.contextmanager
def substituted(layer: keras.Layer, substitutes: Substitutes) -> Iterator[None]:
    """Has a built `layer` compute with the substitutes for the duration."""
    with _Overlay(substitutes) as scope:
        yield
    for loss in scope.losses:
        layer.add_loss(loss)
