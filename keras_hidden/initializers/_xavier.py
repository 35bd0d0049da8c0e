"""Xavier initialization."""

from collections.abc import Callable
from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden.initializers._scaled import Axes, Scaled

# One over the activation's slope at zero.
_GAINS = {"tanh": 1.0, "sigmoid": 4.0, "linear": 1.0, "softmax": 1.0}


@keras.saving.register_keras_serializable(package="keras_hidden")
class Xavier(Scaled):
    """Keeps signals and gradients at one scale through tanh or sigmoid layers.

    Draws from `U(-a, a)` with `a = sqrt(6 / (fan_in + fan_out))`, or four times that
    for the sigmoid, whose slope at zero is a quarter.

    Args:
        activation: What follows the layer: `"tanh"`, `"sigmoid"`, `"linear"` or
            `"softmax"`.
        distribution: `"uniform"`, `"normal"` or `"truncated_normal"`. All have the
            same variance.
        seed: With a seed every call gives the same values, as in Keras. Without one
            every call draws anew, so layers can share an instance.
        input_axes: The kernel axes whose sizes multiply to the fan-in. By default
            the kernel is taken to be `(..., inputs, outputs)`.
        output_axes: The same for the fan-out.

    Example:
        >>> kernel = kh.initializers.Xavier("sigmoid")((100, 300))
        >>> round(float(np.max(kernel)), 2)
        0.49

    Reference:
        Glorot and Bengio, 2010, https://proceedings.mlr.press/v9/glorot10a.html
    """

    _ARGUMENTS = (*Scaled._ARGUMENTS, "activation")

    def __init__(
        self,
        activation: str | Callable[..., Any] = "tanh",
        *,
        distribution: str = "uniform",
        seed: int | None = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        name = getattr(activation, "__name__", activation)
        if isinstance(name, str) and name.endswith(("relu", "gelu", "silu", "swish")):
            fix = "Use `kh.initializers.He` before a rectifier."
            raise checks.invalid("activation", "tanh, sigmoid or linear", name, fix)
        self.activation = checks.choice("activation", name, _GAINS)
        scale = _GAINS[self.activation] ** 2
        super().__init__(scale, "fan_avg", distribution, seed, input_axes, output_axes)
