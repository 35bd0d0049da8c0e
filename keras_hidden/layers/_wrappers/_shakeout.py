"""Shakeout."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import kernel_layout, substitution
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers import _kernel_noise
from keras_hidden.layers._wrappers._kernel_noise import KernelNoise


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
        _kernel_noise.require_stock(layer, kernel_layout.LINEAR, rule)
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
        values = _kernel_noise.linear(plain, kept, kernels)
        if self.strength:
            shifts = [self.strength * _sign(kernels[0]), *kernels[1:]]
            values += _kernel_noise.linear(plain, kept - x, shifts)
        return self._activated(_kernel_noise.with_bias(plain, values))

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "strength": self.strength}


def _sign(kernel: Tensor) -> Tensor:
    """The sign, with the gradient of tanh."""
    kernel = substitution.at_least_float32(kernel)
    smooth = ops.tanh(kernel)
    return ops.stop_gradient(ops.sign(kernel)) + (smooth - ops.stop_gradient(smooth))
