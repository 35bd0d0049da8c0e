"""Ties one weight to a fixed array."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model.substitution import at_least_float32
from keras_hidden._core.typing import Tensor

_MANY_VALUES = 2**20


@keras.saving.register_keras_serializable(package="keras_hidden")
class ParameterTying(keras.regularizers.Regularizer):
    """Pulls a weight towards a fixed array.

    Computes `strength * sum((w - target)**2)`, with no half. The array is copied,
    and saved as text in the layer's config, so keep it small. `TiedModel` ties large
    weights, whole models, and weights that go on training.

    Args:
        target: An array of the weight's shape, or one number for all its entries.
        strength: The factor on the penalty, at least 0.

    Example:
        >>> penalty = kh.regularizers.ParameterTying([0.0, 4.0], 1.0)
        >>> float(penalty(np.array([1.0, 2.0])))
        5.0

    Reference:
        Goodfellow, Bengio and Courville, 2016, Deep Learning, section 7.9
    """

    def __init__(self, target: Any, strength: float = 0.01) -> None:
        self.strength = checks.number("strength", strength, 0)
        self.target = _as_array(target)
        if self.target.size > _MANY_VALUES:
            warnings.warn(
                f"`target` has {self.target.size:,} values, which will be saved as "
                "text. `kh.regularizers.TiedModel` holds its targets as weights.",
                stacklevel=2,
            )

    def __call__(self, x: Tensor) -> Tensor:
        x = at_least_float32(ops.convert_to_tensor(x))
        if self.target.shape not in ((), tuple(x.shape)):
            raise ValueError(
                f"`target` must be a number or have the weight's shape, "
                f"{tuple(x.shape)}. Received: target.shape={self.target.shape}"
            )
        target = ops.convert_to_tensor(self.target, x.dtype)
        return self.strength * ops.sum(ops.square(x - target))

    def get_config(self) -> dict[str, Any]:
        return {"target": self.target.tolist(), "strength": self.strength}


def _as_array(target: Any) -> np.ndarray:
    rule = "a finite number or an array of them"
    if isinstance(target, keras.Variable | keras.Layer):
        fix = (
            "Pass `weight.numpy()` to tie to a weight's present value. To follow a "
            "weight that trains, or to tie a model, use `kh.regularizers.TiedModel`."
        )
        raise checks.invalid("target", rule, target, fix)
    try:
        array = np.array(target, "float64")
    except (TypeError, ValueError):
        raise checks.invalid("target", rule, target) from None
    if not array.size or not np.isfinite(array).all():
        raise checks.invalid("target", rule, target)
    return array
