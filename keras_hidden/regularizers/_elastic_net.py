"""The elastic net."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model.substitution import at_least_float32
from keras_hidden._core.typing import Tensor


@keras.saving.register_keras_serializable(package="keras_hidden")
class ElasticNet(keras.regularizers.Regularizer):
    """A blend of the L1 and L2 penalties under one strength.

    Computes `strength * (l1_ratio * sum(|w|) + (1 - l1_ratio) / 2 * sum(w**2))`.
    With `l1_ratio=0` this is the textbook L2 penalty, with its half, and so equals
    `keras.regularizers.L2(strength / 2)`. The paper's final rescaling of the weights
    belongs to linear regression, and is left out.

    Args:
        strength: The factor on the whole penalty, at least 0.
        l1_ratio: The share of L1, from 0 to 1.

    Example:
        >>> penalty = kh.regularizers.ElasticNet(0.1, 0.5)
        >>> round(float(penalty(np.array([3.0, -4.0]))), 4)
        0.975

    Reference:
        Zou and Hastie, 2005, Regularization and variable selection via the elastic
        net, Journal of the Royal Statistical Society B 67, 301-320
    """

    def __init__(self, strength: float = 0.01, l1_ratio: float = 0.5) -> None:
        self.strength = checks.number("strength", strength, 0)
        self.l1_ratio = checks.number("l1_ratio", l1_ratio, 0, 1)

    def __call__(self, x: Tensor) -> Tensor:
        x = at_least_float32(ops.convert_to_tensor(x))
        l1, l2 = ops.sum(ops.abs(x)), ops.sum(ops.square(x)) / 2
        return self.strength * (self.l1_ratio * l1 + (1 - self.l1_ratio) * l2)

    def get_config(self) -> dict[str, Any]:
        return {"strength": self.strength, "l1_ratio": self.l1_ratio}
