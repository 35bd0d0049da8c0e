"""Weight normalization."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model.kernel_layout import Kernel
from keras_hidden._core.model.substitution import at_least_float32
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._wrappers._kernel_wrapper import KernelWrapper


@keras.saving.register_keras_serializable(package="keras_hidden")
class WeightNormalization(KernelWrapper):
    """Learns the length of each unit's weights apart from their direction.

    The layer computes with `w = g * v / ||v||`, per output unit. `v` is its stored
    kernel, which is never overwritten, and the gain `g` is a new weight. `g` starts
    at `||v||`, so wrapping a layer does not change its output. The paper's
    data-dependent start is `kh.prefit.weight_norm`.

    An all-zero `v` has no direction. It gives `w = g * v`, with `g` starting at 1.

    Args:
        layer: A Dense, EinsumDense, Embedding, convolution or recurrent layer, or
            another kernel wrapper. All of its kernels are normalized. The wrapper takes
            over its `dtype` and `trainable`, or passes on those that you give.
        data_init: TensorFlow Addons' argument. Only `False` is accepted.

    Attributes:
        layer: The given layer.
        gains: A weight per kernel, shaped as the kernel without its input axes.

    Example:
        >>> layer = kh.layers.WeightNormalization(keras.layers.Dense(1))
        >>> layer.build((None, 2))
        >>> _ = layer.layer.kernel.assign([[3.0], [4.0]])
        >>> _ = layer.gains[0].assign([10.0])
        >>> layer.fold().get_weights()[0].round(3).tolist()
        [[6.0], [8.0]]

    Reference:
        Salimans and Kingma, 2016, https://arxiv.org/abs/1602.07868
    """

    def __init__(
        self, layer: keras.Layer, *, data_init: bool = False, **kwargs: Any
    ) -> None:
        if checks.flag("data_init", data_init):
            fix = (
                "Leave it out, and call `kh.prefit.weight_norm(model, data)` once "
                "before training."
            )
            raise checks.invalid("data_init", "False", data_init, fix)
        super().__init__(layer, **kwargs)
        self.gains: list[keras.Variable] = []

    def _add_state(self, index: int, layout: Kernel) -> None:
        def lengths(shape: Shape, dtype: str) -> Tensor:
            squares = _squared_lengths(layout, self._incoming(index))
            return ops.cast(ops.reshape(ops.sqrt(squares), shape), dtype)

        sizes = enumerate(layout.variable.shape)
        gain = self.add_weight(
            name=f"gain_{index}",
            shape=tuple(size for axis, size in sizes if axis not in layout.input_axes),
            initializer=lengths,
            autocast=False,
        )
        self.gains.append(gain)

    def _transform(
        self, index: int, layout: Kernel, kernel: Tensor, training: bool
    ) -> Tensor:
        direction = at_least_float32(kernel)
        squares = _squared_lengths(layout, direction)
        length = ops.reshape(at_least_float32(self.gains[index]), squares.shape)
        return direction * (length * ops.rsqrt(squares))


def _squared_lengths(layout: Kernel, kernel: Tensor) -> Tensor:
    """Per unit, broadcastable to the kernel; 1 for a unit without weights."""
    squares = ops.sum(kernel * kernel, axis=layout.input_axes, keepdims=True)
    # The gradient holds the length to the power of -3, which must fit float32.
    return ops.where(squares < 1e-24, 1.0, squares)
