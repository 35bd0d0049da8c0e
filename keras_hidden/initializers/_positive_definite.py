"""The recurrent kernel of the np-RNN."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.typing import Tensor


@keras.saving.register_keras_serializable(package="keras_hidden")
class PositiveDefinite(keras.initializers.Initializer):
    """Draws a symmetric matrix with one eigenvalue of 1 and the rest in (0, 1).

    It is the `recurrent_initializer` of a `SimpleRNN` with ReLU, whose state then
    neither explodes nor oscillates. With `R` an `n` by `n` standard normal matrix,
    it gives `R.T @ R / n + I`, divided by its largest eigenvalue.

    Args:
        seed: With a seed every call gives the same values, as in Keras. Without one
            every call draws anew, so layers can share an instance.

    Example:
        >>> kernel = kh.initializers.PositiveDefinite()((16, 16))
        >>> round(float(np.linalg.eigvalsh(kernel).max()), 4)
        1.0

    Reference:
        Talathi and Vartak, 2015, https://arxiv.org/abs/1511.03771
    """

    def __init__(self, *, seed: int | None = None) -> None:
        self.seed = checks.seed(seed)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        shape = tuple(shape)
        if len(shape) != 2 or shape[0] != shape[1] or not shape[0]:
            rule = "that of a square matrix that is not empty"
            fix = (
                "`PositiveDefinite` is the `recurrent_initializer` of a `SimpleRNN`. "
                "For an LSTM or a GRU use `kh.initializers.Saxe`."
            )
            raise checks.invalid("shape", rule, shape, fix)
        rng = seeds.generator("PositiveDefinite", self.seed)
        noise = rng.standard_normal(shape)
        matrix = noise.T @ noise / len(noise) + np.eye(len(noise))
        matrix /= np.linalg.eigvalsh(matrix)[-1]
        return ops.cast(matrix, dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {"seed": self.seed}
