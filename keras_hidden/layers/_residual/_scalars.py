"""Fixup's learned scalars."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.config import Configured
from keras_hidden._core.typing import Shape, Tensor


def rate_scaled(variable: keras.Variable, start: Any, multiplier: float) -> Tensor:
    """A value that learns at `multiplier` times the optimizer's rate.

    Scaling a gradient does nothing under Adam, and scaling a weight counts twice
    under SGD. So the variable gets the unscaled gradient of the value, and the value
    moves by a fraction of whatever step the optimizer then takes.
    """
    stored = variable.value
    if multiplier == 1:
        return ops.convert_to_tensor(stored)
    held = ops.stop_gradient(stored)
    return (held - start) * multiplier + start + (stored - held)


class Scalar(Configured, keras.layers.Layer):
    """One learned number, with a learning rate of its own."""

    _start: float
    _weight_name: str
    _ARGUMENTS = ("learning_rate_multiplier",)

    def __init__(self, *, learning_rate_multiplier: float = 1.0, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.learning_rate_multiplier = checks.positive(
            "learning_rate_multiplier", learning_rate_multiplier
        )
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        self._stored = self.add_weight(
            shape=(),
            initializer=keras.initializers.Constant(self._start),
            autocast=False,
            name=self._weight_name,
        )

    @property
    def value(self) -> Tensor:
        """The number in use."""
        return rate_scaled(self._stored, self._start, self.learning_rate_multiplier)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScalarBias(Scalar):
    """Adds one learned number, which starts at 0, to all of its input.

    Fixup puts one before every convolution, dense layer and activation.

    Args:
        learning_rate_multiplier: The number learns at this multiple of the
            optimizer's rate, under SGD and Adam alike. Fixup's authors use 0.1.
            The number in use is `layer.value`: this multiple of the stored weight.
            LAMB, Adafactor and weight decay read that weight, so the rate differs.

    Example:
        >>> layer = kh.layers.ScalarBias()
        >>> layer.build((None, 2))
        >>> layer.set_weights([np.array(0.5)])
        >>> np.array(layer(np.array([[1.0, 2.0]]))).tolist()
        [[1.5, 2.5]]

    Reference:
        Zhang, Dauphin and Ma, 2019, https://arxiv.org/abs/1901.09321
    """

    _start = 0.0
    _weight_name = "bias"

    def call(self, inputs: Tensor) -> Tensor:
        dtype = self.compute_dtype
        return ops.cast(inputs, dtype) + ops.cast(self.value, dtype)


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScalarMultiplier(Scalar):
    """Multiplies all of its input by one learned number, which starts at 1.

    Fixup puts one at the end of every residual branch.

    Args:
        learning_rate_multiplier: The number learns at this multiple of the
            optimizer's rate, under SGD and Adam alike. Fixup's authors use 0.1.
            The number in use is `layer.value`: 1 plus this multiple of the stored
            weight's distance from 1.

    Example:
        >>> layer = kh.layers.ScalarMultiplier()
        >>> layer.build((None, 2))
        >>> layer.set_weights([np.array(3.0)])
        >>> np.array(layer(np.array([[1.0, 2.0]]))).tolist()
        [[3.0, 6.0]]

    Reference:
        Zhang, Dauphin and Ma, 2019, https://arxiv.org/abs/1901.09321
    """

    _start = 1.0
    _weight_name = "scale"

    def call(self, inputs: Tensor) -> Tensor:
        dtype = self.compute_dtype
        return ops.cast(inputs, dtype) * ops.cast(self.value, dtype)
