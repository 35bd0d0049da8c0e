"""ScaleNorm."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.config import Configured
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization._base import (
    channel_axis,
    check_axis,
    working_dtype,
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScaleNorm(Configured, keras.layers.Layer):
    """Rescales each feature vector to one learned length.

    Computes `scale * x / max(||x||, epsilon)`, in training and at inference alike.

    A vector of zeros stays zero. Its gradient is that of `scale * x`: the formula's,
    `scale / epsilon`, would overflow in float16.

    Args:
        axis: The axis of the features: -1 if they come last, 1 if first.
        epsilon: The floor of the norm.
        scale_initializer: The start of `scale`. By default it is the square root of
            the number of features.

    Attributes:
        scale: The scalar weight.

    Example:
        >>> y = kh.layers.ScaleNorm()(np.array([[0.0, 3.0, 0.0, 0.0]]))
        >>> np.round(y, 3).tolist()
        [[0.0, 2.0, 0.0, 0.0]]

    Reference:
        Nguyen and Salazar, 2019, https://arxiv.org/abs/1910.05895
    """

    _ARGUMENTS = ("axis", "epsilon")
    _PARTS = ("scale_initializer",)

    def __init__(
        self,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
        scale_initializer: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis = check_axis(axis)
        self.epsilon = checks.positive("epsilon", epsilon)
        self.scale_initializer = keras.initializers.get(scale_initializer)
        self.supports_masking = True
        self.autocast = False

    def build(self, input_shape: Shape) -> None:
        features: Any = input_shape[channel_axis(self.axis, input_shape)]
        root = keras.initializers.Constant(features**0.5)
        self.scale = self.add_weight(
            name="scale",
            shape=(),
            initializer=self.scale_initializer or root,
            dtype=working_dtype(self),
            autocast=False,
        )

    def call(self, inputs: Tensor) -> Tensor:
        values = ops.cast(inputs, working_dtype(self))
        squared = ops.sum(ops.square(values), axis=self.axis, keepdims=True)
        # The floor comes before the root, whose gradient at zero is infinite.
        squared = ops.where(squared == 0, 1.0, ops.maximum(squared, self.epsilon**2))
        return ops.cast(values * (self.scale * ops.rsqrt(squared)), self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return input_shape
