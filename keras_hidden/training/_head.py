"""Finds a classifier's last Dense layer by listening while the model runs."""

import contextlib
import dataclasses
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import layers, ops

from keras_hidden._core.model import probe, walk
from keras_hidden._core.typing import Tensor

_ENDINGS = (layers.Softmax, layers.Activation)
_ACTIVATIONS = ("linear", "softmax", "log_softmax", "sigmoid")


@dataclasses.dataclass(frozen=True)
class Head:
    """One call of the last Dense layer, in float32.

    Attributes:
        features: Its inputs.
        kernel, bias: As it used them, so after any wrapper's changes.
        output: What the layers so far have made of its logits.
        activations: The functions that they applied.
    """

    features: Tensor
    kernel: Tensor
    bias: Tensor
    output: Tensor
    activations: tuple[Callable[[Tensor], Tensor], ...]

    def shifted(self, shift: Tensor) -> Tensor:
        """The model's output, had `shift` been added to its logits."""
        result = ops.matmul(self.features, self.kernel) + self.bias + shift
        for activation in self.activations:
            result = activation(result)
        return result


class Listener:
    """Replicas run in threads of their own, and each hears only its own calls."""

    def __init__(self) -> None:
        self._lock, self._local = threading.Lock(), threading.local()
        self._taps, self._users = contextlib.ExitStack(), 0

    @property
    def head(self) -> Head | None:
        return getattr(self._local, "head", None)

    def run(self, model: keras.Model, forward: Callable[[], Any]) -> tuple[Any, Head]:
        self._local.head = None
        with self._tapping(model):
            result = forward()
        head = self.head
        names = (
            [getattr(one, "__name__", "") for one in head.activations] if head else []
        )
        if (
            head is None
            or head.output is not result
            or len(head.features.shape) != 2
            or not set(names) <= set(_ACTIVATIONS)
        ):
            raise ValueError(
                "ISDA needs a classifier with one output, which ends in a Dense layer "
                "on one feature vector per example. Only a softmax or a sigmoid may "
                "follow, as its activation or as a layer."
            )
        return result, head

    @contextlib.contextmanager
    def _tapping(self, model: keras.Model) -> Iterator[None]:
        with self._lock:
            for layer in () if self._users else walk.all_layers(model):
                if isinstance(layer, (layers.Dense, *_ENDINGS)):
                    hear = functools.partial(self._hear, layer)
                    self._taps.enter_context(probe.intercepted(layer, hear))
            self._users += 1
        try:
            yield
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    self._taps.close()

    def _hear(
        self, layer: Any, call: Any, inputs: Any, *args: Any, **kwargs: Any
    ) -> Any:
        output, head = call(inputs, *args, **kwargs), self.head
        activation = getattr(layer, "activation", keras.activations.softmax)
        if isinstance(layer, layers.Dense):
            bias = 0.0 if layer.bias is None else layer.bias
            parts = (ops.cast(one, "float32") for one in (inputs, layer.kernel, bias))
            head = Head(*parts, output, (activation,))  # type: ignore[call-arg]
        # Mixed precision casts a tensor on its way into a float32 layer.
        elif head and (inputs is head.output or inputs.dtype != head.output.dtype):
            activations = (*head.activations, activation)
            head = dataclasses.replace(head, output=output, activations=activations)
        self._local.head = head
        return output
