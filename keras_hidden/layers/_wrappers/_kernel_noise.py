"""The base of the wrappers that perturb a layer's kernel at a movable rate."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.model.layer_kinds import DropRate, nest, unwrap
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers._kernel_wrapper import KernelWrapper


class KernelNoise(KernelWrapper, DropRate):
    """A kernel wrapper that draws masks.

    Noise that differs by example fits no single kernel. A subclass then computes the
    pre-activation itself, and `_activated` does the rest of the layer's work.
    """

    _adds_noise = True
    _ARGUMENTS: tuple[str, ...] = ("seed",)

    def __init__(
        self, layer: keras.Layer, rate: float, seed: int | None, **kwargs: Any
    ) -> None:
        name = type(self).__name__
        for wrapper in nest(layer):
            if wrapper._adds_noise:
                raise ValueError(
                    f"{name}'s `layer` must not drop weights already. Received a layer "
                    f"inside {type(wrapper).__name__}. Keep one of the two."
                )
        super().__init__(layer, rate=rate, **kwargs)
        self.seed = checks.seed(seed)
        # `Bidirectional` gives both directions the same seed.
        backwards = getattr(layer, "go_backwards", False)
        purpose = "kernel noise, backwards" if backwards else "kernel noise"
        self._generator = seeds.for_layer(purpose, self.seed)

    def _activated(self, values: Tensor) -> Tensor:
        plain = unwrap(self)
        outputs = values if plain.activation is None else plain.activation(values)
        return self._penalized(outputs)

    def _penalized(self, outputs: Tensor) -> Tensor:
        """Applies the layer's activity regularizer, per example as Keras does."""
        plain = unwrap(self)
        if plain.activity_regularizer is not None:
            loss = plain.activity_regularizer(outputs)
            count = ops.cast(ops.shape(outputs)[0], loss.dtype)
            plain.add_loss(ops.divide_no_nan(loss, count))
        return outputs


def require_stock(layer: keras.Layer, kinds: tuple[type, ...], rule: str) -> None:
    """Refuses a layer unless it computes as one of Keras's `kinds` does."""
    plain = unwrap(layer)
    kind = next((kind for kind in kinds if isinstance(plain, kind)), None)
    if kind is None or type(plain).call is not kind.call:  # type: ignore[attr-defined]
        own_call = ", which has a `call` of its own" if kind else ""
        raise TypeError(
            f"{rule}. Received: layer={type(plain).__name__} {plain.name!r}{own_call}. "
            "`DropConnect` with its defaults can wrap it."
        )


def with_bias(layer: keras.Layer, values: Tensor) -> Tensor:
    """Adds the bias of a `LINEAR` layer, if it has one."""
    if layer.bias is None:
        return values
    bias = ops.cast(layer.bias, values.dtype)
    if getattr(layer, "data_format", None) == "channels_first":
        bias = ops.reshape(bias, (-1,) + (1,) * layer.rank)
    return values + bias
