"""Runs a model's step with all its regularization multiplied by a tensor."""

import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import overrides, walk
from keras_hidden._core.typing import Tensor
from keras_hidden.layers import ContractivePenalty
from keras_hidden.regularizers import TiedModel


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


def _multiplied(gate: Tensor, setting: Any) -> Any:
    def penalty(x: Any) -> Tensor:
        value = ops.convert_to_tensor(setting(x))
        return value * ops.cast(gate, value.dtype)

    return penalty if callable(setting) else gate * setting


class GatedFunction:
    """A model's `train_function` or `test_function` for the length of one `fit`.

    Only a call that the callback has announced is gated, and any other goes to the
    model's own function. So it does no harm if an error keeps it from being removed.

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
        self._plain: Any = None
        self._gated: Any = None
        self._announced: Any = None

    def _caller(self) -> tuple[int, Any]:
        """The thread, and the `fit`: each has a history of its own."""
        return threading.get_ident(), getattr(self._model, "history", None)

    def announce_call(self) -> None:
        current = getattr(self._model, self._name)
        # At the first step, and if a callback has compiled the model again.
        if current is not self:
            if isinstance(current, GatedFunction):
                if current._announced == self._caller():
                    raise ValueError("`fit` takes only one RegularizationWindow.")
                current = current._plain
            if current is not self._plain:
                self._plain, self._gated = current, self._make()
            setattr(self._model, self._name, self)
        self._announced = self._caller()

    def remove(self) -> None:
        if getattr(self._model, self._name) is self:
            setattr(self._model, self._name, self._plain)

    def __call__(self, *arguments: Any) -> Any:
        if self._announced != self._caller():
            return self._plain(*arguments)
        self._announced = None
        return self._gated(*arguments)

    def _make(self) -> Callable[..., Any]:
        with overrides.intercepted(self._model, self._step, f"{self._kind}_step"):
            getattr(self._model, f"make_{self._name}")(force=True)
        return getattr(self._model, self._name)

    def _step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Runs whenever the step's Python does: for a compiled one, while tracing."""
        multiply = functools.partial(_multiplied, self._gate(*arguments))
        with contextlib.ExitStack() as stack:
            for owner, name in settings(self._model):
                stack.enter_context(overrides.changed(owner, name, multiply))
            stack.enter_context(tensorflow_glue.overrides_in_merge_calls())
            return step(*arguments)
