"""DropConnect."""

import functools
import statistics
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import kernel_layout, substitution
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.model.substitution import Substitutes
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._wrappers._kernel_noise import (
    KernelNoise,
    require_stock,
    with_bias,
)

# Gaussian inference holds this many copies of the layer's output at a time.
_SAMPLES_AT_ONCE = 32


@keras.saving.register_keras_serializable(package="keras_hidden")
class DropConnect(KernelNoise):
    """Drops single weights of a layer's kernels.

    In training the layer computes with `W * M / (1 - p)`, where each entry of `M`
    is 0 with the probability `p`, else 1. One mask serves a whole batch and all the
    time steps of a recurrent layer. Inference uses `W`. `p` equals `rate` until
    `CurriculumDropout` or `DropoutScheduler` moves it.

    In `Bidirectional` each direction draws its own mask. `TimeDistributed` draws one
    per step if it knows their number, and otherwise one for all.

    The paper's method is `per_example=True, inference="gaussian", rescale=False`.
    Where it draws the Gaussian's samples, this layer takes evenly spaced quantiles,
    so inference is deterministic and needs fewer of them.

    Args:
        layer: A Dense, EinsumDense, Embedding, convolution or recurrent layer, which
            may be weight- or spectral-normalized. It keeps its activation.
        rate: The share to drop, at least 0 and below 1.
        per_example: Whether each example gets a mask of its own, which covers the
            bias too. For Dense only. It holds a copy of the kernel per example.
        inference: "mean" applies the activation to the mean pre-activation.
            "gaussian", for Dense only, averages the activation over a Gaussian with
            the mean and the variance that the masks give each unit. The activation
            must be the layer's own.
        samples: How many points of that Gaussian are averaged.
        rescale: Whether to divide by `1 - p` in training. If not, inference
            multiplies by it.
        recurrent_only: Whether to spare the input kernel of a recurrent layer.
        seed: Makes the masks repeatable.

    Example:
        >>> dense = keras.layers.Dense(100, kernel_initializer="ones")
        >>> y = kh.layers.DropConnect(dense, 0.5)(np.ones((1, 1)), training=True)
        >>> np.unique(y).tolist()
        [0.0, 2.0]

    Reference:
        Wan, Zeiler, Zhang, LeCun and Fergus, 2013, https://cs.nyu.edu/~wanli/dropc/
    """

    _OPTIONS = ("per_example", "inference", "samples", "rescale", "recurrent_only")
    _ARGUMENTS = (*KernelNoise._ARGUMENTS, *_OPTIONS)

    def __init__(
        self,
        layer: keras.Layer,
        rate: float = 0.5,
        *,
        per_example: bool = False,
        inference: str = "mean",
        samples: int = 128,
        rescale: bool = True,
        recurrent_only: bool = False,
        seed: int | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, rate, seed, **kwargs)
        self.per_example = checks.flag("per_example", per_example)
        self.inference = checks.choice("inference", inference, ("mean", "gaussian"))
        self.samples = checks.integer("samples", samples, 2, 10**5)
        self.rescale = checks.flag("rescale", rescale)
        self.recurrent_only = checks.flag("recurrent_only", recurrent_only)
        if per_example or inference == "gaussian":
            option = "per_example=True" if per_example else "inference='gaussian'"
            require_stock(layer, (layers.Dense,), f"`{option}` needs a Dense layer")
        if recurrent_only and not isinstance(unwrap(layer), layers.RNN):
            rule = f"False around {type(unwrap(layer)).__name__}, which is not an RNN"
            raise checks.invalid("recurrent_only", rule, recurrent_only)

    def build(self, input_shape: Shape | None = None) -> None:
        super().build(input_shape)
        if not any(map(self._is_masked, self._layouts())):
            rule = "False for a cell with no weight named 'recurrent_kernel'"
            raise checks.invalid("recurrent_only", rule, self.recurrent_only)

    def _is_masked(self, kernel: kernel_layout.Kernel) -> bool:
        return not self.recurrent_only or kernel.variable.name == "recurrent_kernel"

    def _masked(self, value: Tensor, draws: seeds.Draws, *batch: Any) -> Tensor:
        """The value under one mask, or under one for each of `batch` examples."""
        rate = self._rate_tensor()
        if self.rescale:
            value = value * ops.cast(1 / (1 - rate), value.dtype)
        return ops.where(draws.many_chances((*batch, *value.shape), rate), 0, value)

    def _mean(self, value: Tensor) -> Tensor:
        """The mean of `_masked` over all masks."""
        if self.rescale:
            return value
        return value * ops.cast(1 - self._rate_tensor(), value.dtype)

    def _substitutes(self, kernels: list[Tensor]) -> Substitutes:
        substitutes = [
            (layout.variable, self._mean(k) if self._is_masked(layout) else k)
            for layout, k in zip(self._layouts(), kernels, strict=True)
        ]
        if self.per_example and (bias := unwrap(self).bias) is not None:
            substitutes.append((bias, self._mean(substitution.read(bias))))
        return substitutes

    def _run(
        self, kernels: list[Tensor], inputs: Tensor, training: bool, **kwargs: Any
    ) -> Any:
        if not self._drops(training):
            if self.inference == "gaussian":
                return self._gaussian_mean(kernels[0], inputs)
            return super()._run(kernels, inputs, training, **kwargs)
        draws = seeds.Draws.next(self._generator)
        if self.per_example:
            return self._with_own_masks(kernels[0], inputs, draws)
        substitutes = [
            (layout.variable, self._masked(k, draws) if self._is_masked(layout) else k)
            for layout, k in zip(self._layouts(), kernels, strict=True)
        ]
        return self._call_plain(substitutes, inputs, **kwargs)

    def _with_own_masks(self, kernel: Tensor, x: Tensor, draws: seeds.Draws) -> Tensor:
        dense, shape = unwrap(self), ops.shape(x)
        dtype, count = dense.compute_dtype, shape[0]
        kernels = self._masked(ops.cast(kernel, dtype), draws, count)
        rows = ops.reshape(ops.cast(x, dtype), (count, -1, shape[-1]))
        values = ops.matmul(rows, kernels)
        if dense.bias is not None:
            values += self._masked(ops.cast(dense.bias, dtype), draws, count, 1)
        return self._activated(ops.reshape(values, (*shape[:-1], dense.units)))

    def _gaussian_mean(self, kernel: Tensor, inputs: Tensor) -> Tensor:
        dense = unwrap(self)
        kernel = substitution.at_least_float32(kernel)
        x, rate = (ops.cast(t, kernel.dtype) for t in (inputs, self._rate_tensor()))
        mean, squares = ops.matmul(x, kernel), ops.matmul(x * x, kernel * kernel)
        scale = 1.0 if self.rescale else 1 - rate
        if self.per_example and dense.bias is not None:
            bias = ops.cast(dense.bias, x.dtype)
            mean, squares = (mean + bias) * scale, squares + bias * bias
        else:
            mean = with_bias(dense, mean * scale)
        # The floor keeps the root's gradient finite.
        deviation = scale * ops.sqrt(ops.maximum(rate / (1 - rate) * squares, 1e-30))

        shape, total = ops.shape(mean), 0.0
        points = _normal_points(self.samples, dense.units)
        for start in range(0, self.samples, _SAMPLES_AT_ONCE):
            part = points[start : start + _SAMPLES_AT_ONCE]
            part = np.expand_dims(part, tuple(range(1, len(shape))))
            values = mean + deviation * ops.convert_to_tensor(part, x.dtype)
            # The samples pose as more examples, so the activation sees its own rank.
            values = dense.activation(ops.reshape(values, (-1, *shape[1:])))
            values = ops.reshape(ops.cast(values, x.dtype), (len(part), *shape))
            total += ops.sum(values, axis=0)
        return self._penalized(ops.cast(total / self.samples, dense.compute_dtype))

    def _check_foldable(self) -> None:
        if self.inference == "gaussian":
            raise ValueError(
                f"No plain layer computes the Gaussian inference of {self.name!r}. To "
                "fold it as an ordinary Dense layer, set its `inference` to 'mean'."
            )


@functools.lru_cache(maxsize=16)
def _normal_points(count: int, units: int) -> np.ndarray:
    """A Latin hypercube: each unit has the same quantiles, in an order of its own.

    The orders matter to an activation that mixes units, such as the softmax.
    """
    normal = statistics.NormalDist()
    quantiles = np.array([normal.inv_cdf((i + 0.5) / count) for i in range(count)])
    # `RandomState` draws the same in every version of NumPy.
    orders = np.random.RandomState(0).rand(count, units).argsort(axis=0)
    return (quantiles / quantiles.std())[orders]
