"""A learned factor for each channel of a residual branch."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.config import Configured
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization._base import channel_axis, check_axis


@keras.saving.register_keras_serializable(package="keras_hidden")
class LayerScale(Configured, keras.layers.Layer):
    """Multiplies each channel by a learned factor that starts small.

    Computes `gamma * x`. Put it at the end of a residual branch, so that each block
    starts close to the identity: `x + LayerScale()(branch(x))`.

    Args:
        initial_value: Where every factor starts. The paper has 0.1 for up to 18
            blocks, 1e-5 for 24, and 1e-6 for more.
        axis: The axis of the channels: -1 if they come last, 1 if first.

    Example:
        >>> np.array(kh.layers.LayerScale(0.5)(np.array([[2.0, 4.0]]))).tolist()
        [[1.0, 2.0]]

    Reference:
        Touvron, Cord, Sablayrolles, Synnaeve and Jégou, 2021,
        https://arxiv.org/abs/2103.17239
    """

    _ARGUMENTS = ("initial_value", "axis")

    def __init__(
        self, initial_value: float = 1e-5, *, axis: int = -1, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        # timm's layer takes the number of channels in this place.
        fix = "The number of channels is read from the input."
        self.initial_value = checks.number(
            "initial_value", initial_value, 0, 1, fix=fix
        )
        self.axis = check_axis(axis)
        self.supports_masking = True

    def build(self, input_shape: Shape) -> None:
        channels = input_shape[channel_axis(self.axis, input_shape)]
        self.gamma = self.add_weight(
            shape=(channels,),
            initializer=keras.initializers.Constant(self.initial_value),
            name="gamma",
        )
        self.input_spec = keras.InputSpec(min_ndim=2, axes={self.axis: channels})

    def call(self, inputs: Tensor) -> Tensor:
        rank = len(inputs.shape)
        later_axes = rank - 1 - self.axis % rank
        gamma = ops.reshape(self.gamma, (-1, *[1] * later_axes))
        dtype = self.compute_dtype
        return ops.cast(inputs, dtype) * ops.cast(gamma, dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
