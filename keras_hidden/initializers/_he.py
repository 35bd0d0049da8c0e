"""He initialization."""

import keras

from keras_hidden._core import checks
from keras_hidden.initializers._scaled import Axes, Scaled


@keras.saving.register_keras_serializable(package="keras_hidden")
class He(Scaled):
    """Keeps signals at one scale through ReLU or leaky ReLU layers.

    Draws values of mean 0 and variance `2 / ((1 + negative_slope**2) * fan_in)`.

    Args:
        negative_slope: The slope of the following rectifier below zero.
        mode: `"fan_in"` keeps the scale of signals, `"fan_out"` that of gradients,
            and `"fan_avg"` divides by the mean of the two.
        distribution: `"normal"` (not truncated), `"truncated_normal"` or
            `"uniform"`. All have the same variance.
        seed: With a seed every call gives the same values, as in Keras. Without one
            every call draws anew, so layers can share an instance.
        input_axes: The kernel axes whose sizes multiply to the fan-in. By default
            the kernel is taken to be `(..., inputs, outputs)`.
        output_axes: The same for the fan-out. `DepthwiseConv2D` needs `[0, 1]` and
            `[0, 1, 3]` for the two, and `Conv2DTranspose` with stride 1 needs
            `[0, 1, 3]` and `[0, 1, 2]`.

    Example:
        >>> kernel = kh.initializers.He()((200, 300))
        >>> round(float(np.std(kernel)), 2)
        0.1

    Reference:
        He et al., 2015, https://arxiv.org/abs/1502.01852
    """

    _ARGUMENTS = (*Scaled._ARGUMENTS, "negative_slope", "mode")

    def __init__(
        self,
        negative_slope: float = 0.0,
        *,
        mode: str = "fan_in",
        distribution: str = "normal",
        seed: int | None = None,
        input_axes: Axes = None,
        output_axes: Axes = None,
    ) -> None:
        self.negative_slope = checks.number("negative_slope", negative_slope, -1e6, 1e6)
        scale = 2 / (1 + self.negative_slope**2)
        super().__init__(scale, mode, distribution, seed, input_axes, output_axes)
