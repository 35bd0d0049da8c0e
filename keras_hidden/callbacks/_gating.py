"""Traces a model's step with all its regularization multiplied by a tensor.

The settings are changed only while the step's Python code runs, which for a compiled
step is while it is traced. Whatever saves the model never sees them changed.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model import probe, walk
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers._contractive_penalty import ContractivePenalty
from keras_hidden.regularizers._tied_model import TiedModel


def _optimizers(optimizer: Any) -> Iterator[Any]:
    """An optimizer and those in it, as `LossScaleOptimizer` and others have."""
    if optimizer is not None:
        yield optimizer
        yield from _optimizers(getattr(optimizer, "inner_optimizer", None))
        for inner in getattr(optimizer, "optimizers", ()):
            yield from _optimizers(inner)


def settings(model: keras.Model) -> list[tuple[Any, str]]:
    """The owner and the name of each factor or regularizer that is in force."""
    found = [(weight, "regularizer") for weight in model.trainable_weights]
    for optimizer in _optimizers(model.optimizer):
        found += [(optimizer, "weight_decay"), (optimizer, "adam_weight_decay")]
    for layer in walk.all_layers(model):
        found.append((layer, "activity_regularizer"))
        if isinstance(layer, ContractivePenalty | TiedModel):
            found.append((layer, "strength"))
    return [entry for entry in found if _in_force(getattr(*entry, None))]


def _in_force(setting: Any) -> bool:
    return setting != 0 if checks.is_number(setting) else setting is not None


def _gated_penalty(regularizer: Callable[..., Tensor], gate: Tensor, x: Any) -> Tensor:
    penalty = ops.convert_to_tensor(regularizer(x))
    return penalty * ops.cast(gate, penalty.dtype)


class GatedFunction:
    """A second `train_function` or `test_function` of a model.

    Args:
        model: The compiled model.
        kind: `"train"` or `"test"`.
        gate: Gives the factor from the arguments of the step.
    """

    def __init__(
        self, model: keras.Model, kind: str, gate: Callable[..., Tensor]
    ) -> None:
        self._model, self._kind, self._gate = model, kind, gate
        self._name = f"{kind}_function"
        self._history: Any = None
        self._plain: Any = None
        self._gated: Any = None
        self._changes = contextlib.ExitStack()
        self._running = 0

    def use_once(self) -> None:
        """Stands in for the next call alone, so that an error leaves no trace."""
        current = getattr(self._model, self._name)
        other = getattr(current, "__self__", None)
        if isinstance(other, GatedFunction):
            other._step_aside()
            if other is not self and other._is_current():
                raise ValueError("`fit` takes one RegularizationWindow, not several.")
            current = other._plain
        if current is not self._plain:  # At first, and if a callback has recompiled.
            self._plain = current
            self._gated = self._make()
        self._history = getattr(self._model, "history", None)
        vars(self._model)[self._name] = self._call

    def _is_current(self) -> bool:
        """False if `fit` was interrupted before the call: each has its own history."""
        return getattr(self._model, "history", None) is self._history

    def _step_aside(self) -> None:
        vars(self._model)[self._name] = self._plain

    def _call(self, *arguments: Any) -> Any:
        self._step_aside()
        return (self._gated if self._is_current() else self._plain)(*arguments)

    def _make(self) -> Callable[..., Any]:
        name = f"{self._kind}_step"
        step = getattr(self._model, name)
        with (
            probe.replaced(self._model, name, lambda *args: self._step(step, *args)),
            probe.replaced(self._model, self._name, None),
        ):
            getattr(self._model, f"make_{self._name}")()
            return getattr(self._model, self._name)

    def _step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        # Replicas take turns within the step: the first changes, the last restores.
        self._running += 1
        try:
            if self._running == 1:
                self._multiply(self._gate(*arguments))
            return step(*arguments)
        finally:
            self._running -= 1
            if not self._running:
                self._changes.close()

    def _multiply(self, gate: Tensor) -> None:
        for owner, name in settings(self._model):
            value = getattr(owner, name)
            if callable(value):
                gated = functools.partial(_gated_penalty, value, gate)
            else:
                gated = gate * value
            # Past Keras's tracking, but through a property's setter.
            self._changes.callback(object.__setattr__, owner, name, value)
            object.__setattr__(owner, name, gated)
