"""Spectral normalization."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array
from keras_hidden._core.model.kernel_layout import Kernel
from keras_hidden._core.model.substitution import at_least_float32
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers import _singular_vector
from keras_hidden.layers._wrappers._kernel_wrapper import KernelWrapper

_ITERATIONS_AT_BUILD = 50
_FOLDING_TOLERANCE = 1e-3
_TINY = 1e-30


@keras.saving.register_keras_serializable(package="keras_hidden")
class SpectralNormalization(KernelWrapper):
    """Divides a layer's kernel by its largest singular value.

    With the kernel flattened to a matrix `W` that has a column per output unit,
    each call iterates `v = unit(W u)`, `u = unit(W^T v)`, and computes with
    `W / (v^T W u)`. The gradient passes through both uses of `W`, but not through
    `u` or `v`. Only training stores `u`. Any other call checks whether `u` still fits
    the kernel, and if not converges from it, without storing. So the bound also holds
    in a loop that never passes `training=True`.

    `u` is stale if one iteration moves it by over 0.01, as it usually is after `fit`.
    Converging then takes 32 steps of Lanczos's method in every call, which `fold()`
    avoids. `TimeDistributed` makes a call, and so iterates, for each time step.

    Unlike Keras's layer of this name, it never overwrites the kernel, and it
    normalizes at inference too. Unlike in the paper, `u` starts converged,
    so that the first calls are normalized as well.

    Args:
        layer: A Dense, EinsumDense, Embedding, convolution or recurrent layer, or
            another kernel wrapper. Each of its kernels is normalized on its own.
        power_iterations: The iterations per call.

    Attributes:
        layer: The given layer.

    Example:
        >>> start = keras.initializers.Constant([[3.0, 0.0], [0.0, 1.0]])
        >>> dense = keras.layers.Dense(2, kernel_initializer=start)
        >>> y = kh.layers.SpectralNormalization(dense)(np.array([[3.0, 3.0]]))
        >>> np.array(y).round(3).tolist()
        [[3.0, 1.0]]

    Reference:
        Miyato, Kataoka, Koyama and Yoshida, 2018, https://arxiv.org/abs/1802.05957
    """

    _ARGUMENTS = ("power_iterations",)

    def __init__(
        self, layer: keras.Layer, power_iterations: int = 1, **kwargs: Any
    ) -> None:
        iterations = checks.integer("power_iterations", power_iterations, 1, 10**4)
        super().__init__(layer, **kwargs)
        self.power_iterations = iterations
        self._vectors: list[keras.Variable] = []

    def _add_state(self, index: int, layout: Kernel) -> None:
        def converged(shape: tuple[int, ...], dtype: str) -> Tensor:
            matrix = layout.flattened(self._incoming(index))
            start = _singular_vector.any_direction(shape[0], dtype)
            # This runs eagerly, where `iterate` would take several times as long.
            u, transposed = start[None], ops.transpose(matrix)
            for _ in range(_ITERATIONS_AT_BUILD):
                u = u @ transposed @ matrix
                u = u / (ops.max(abs(u)) + _TINY)
            u = _singular_vector.unit(u[0], start)
            # A large random kernel needs more than those iterations.
            return _singular_vector.unit(_singular_vector.refreshed(matrix, u, 1)[1], u)

        groups, _, units = layout.matrix_shape
        vector = self.add_weight(
            name=f"singular_vector_{index}",
            shape=(groups * units,),
            initializer=converged,
            dtype=keras.backend.result_type(self.variable_dtype, "float32"),
            trainable=False,
            autocast=False,
        )
        self._vectors.append(vector)

    def _transform(
        self, index: int, layout: Kernel, kernel: Tensor, training: bool
    ) -> Tensor:
        kernel, vector = at_least_float32(kernel), self._vectors[index]
        u = ops.cast(vector, kernel.dtype)
        matrix, iterations = layout.flattened(kernel), self.power_iterations
        if training and self.trainable:
            u, sigma = _singular_vector.iterate(matrix, u, iterations)
            vector.assign(u)
        else:
            sigma = _singular_vector.largest_value(matrix, u, iterations)
        return kernel * (1 / ops.where(sigma > 0, sigma, 1.0))

    def _folded(self, index: int, layout: Kernel, kernel: Tensor) -> Tensor:
        kernel = self._transform(index, layout, kernel, False)
        matrix = as_array(layout.flattened(kernel))
        if not np.isfinite(matrix).all():
            return kernel
        gram = matrix.T @ matrix if len(matrix) > len(matrix.T) else matrix @ matrix.T
        norm = math.sqrt(np.linalg.eigvalsh(gram)[-1])
        # A smaller correction would only move the predictions off the wrapper's.
        return kernel / norm if norm > 1 + _FOLDING_TOLERANCE else kernel
