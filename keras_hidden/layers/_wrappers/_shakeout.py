"""Shakeout."""

from typing import Any

import keras
from keras import layers, ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import kernel_layout, substitution
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers._kernel_noise import (
    KernelNoise,
    require_stock,
    with_bias,
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class Shakeout(KernelNoise):
    """Reverses the contribution of random input units, and strengthens the others'.

    In training the pre-activation is `(x * r) W + c * (x * (r - 1)) sign(W) + b`.
    For each example and input value, `r` is 0 with the probability `p`, else
    `1 / (1 - p)`. So a dropped unit acts through `-c * sign(W)`, and the mean is
    `x W + b`, which inference computes. As in the paper, the gradient of `sign(W)`
    is taken to be that of `tanh(W)`. `p` equals `rate` until `CurriculumDropout` or
    `DropoutScheduler` moves it.

    Args:
        layer: A Dense, EinsumDense or convolution layer, which may be weight- or
            spectral-normalized. It keeps its activation. Of a separable convolution,
            `W` is the depthwise kernel.
        rate: The share of input units to reverse, at least 0 and below 1.
        strength: The paper's `c`, in the units of the weights. 0 gives dropout on
            the layer's inputs; more gives sparser weights.
        seed: Makes the masks repeatable.

    Example:
        >>> dense = keras.layers.Dense(1, kernel_initializer="ones")
        >>> layer = kh.layers.Shakeout(dense, 0.5, strength=0.25)
        >>> np.unique(layer(np.ones((100, 1)), training=True)).tolist()
        [-0.25, 2.25]

    Reference:
        Kang, Li and Tao, 2019, https://arxiv.org/abs/1904.06593
    """

    _ARGUMENTS = (*KernelNoise._ARGUMENTS, "strength")

    def __init__(
        self,
        layer: keras.Layer,
        rate: float = 0.5,
        *,
        strength: float = 0.1,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, rate, seed, **kwargs)
        rule = "Shakeout's `layer` must be a Dense, EinsumDense or convolution layer"
        require_stock(layer, kernel_layout.LINEAR, rule)
        self.strength = checks.number("strength", strength, 0)

    def _run(
        self, kernels: list[Tensor], inputs: Tensor, training: bool, **kwargs: Any
    ) -> Any:
        if not self._drops(training):
            return super()._run(kernels, inputs, training, **kwargs)
        plain, rate = unwrap(self), self._rate_tensor()
        x = ops.cast(inputs, plain.compute_dtype)
        dropped = seeds.Draws.next(self._generator).many_chances(ops.shape(x), rate)
        kept = ops.where(dropped, 0, x * ops.cast(1 / (1 - rate), x.dtype))
        values = _linear(plain, kept, kernels)
        if self.strength:
            shifts = [self.strength * _sign(kernels[0]), *kernels[1:]]
            values += _linear(plain, kept - x, shifts)
        return self._activated(with_bias(plain, values))


def _linear(layer: keras.Layer, inputs: Tensor, kernels: list[Tensor]) -> Tensor:
    """What a `LINEAR` layer computes with these kernels, before its bias."""
    kernels = [ops.cast(kernel, inputs.dtype) for kernel in kernels]
    if isinstance(layer, layers.Dense):
        return ops.matmul(inputs, *kernels)
    if isinstance(layer, layers.EinsumDense):
        return ops.einsum(layer.equation, inputs, *kernels)
    names = ("strides", "padding", "dilation_rate", "data_format")
    options = {name: getattr(layer, name) for name in names}
    if isinstance(layer, layers.Conv1D) and layer.padding == "causal":
        padding = [(0, 0)] * 3
        steps = 1 if layer.data_format == "channels_last" else 2
        padding[steps] = (layer.dilation_rate[0] * (layer.kernel_size[0] - 1), 0)
        inputs = ops.pad(inputs, padding)
        return ops.conv(inputs, *kernels, **{**options, "padding": "valid"})
    if isinstance(layer, kernel_layout.CONVOLUTIONS):
        return layer.convolution_op(inputs, *kernels)
    if isinstance(layer, kernel_layout.DEPTHWISE):
        return ops.depthwise_conv(inputs, *kernels, **options)
    if isinstance(layer, kernel_layout.SEPARABLE):
        return ops.separable_conv(inputs, *kernels, **options)
    options["output_padding"] = layer.output_padding
    return ops.conv_transpose(inputs, *kernels, **options)


def _sign(kernel: Tensor) -> Tensor:
    """The sign, with the gradient of tanh."""
    kernel = substitution.at_least_float32(kernel)
    smooth = ops.tanh(kernel)
    return ops.stop_gradient(ops.sign(kernel)) + (smooth - ops.stop_gradient(smooth))
