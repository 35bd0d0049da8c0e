"""Orthogonal initialization, gate by gate."""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.model.kernel_layout import orthonormal
from keras_hidden._core.typing import Tensor


@keras.saving.register_keras_serializable(package="keras_hidden")
class Saxe(keras.initializers.Initializer):
    """Draws a random orthogonal matrix, one for each gate of a recurrent kernel.

    Keras keeps the gates of an LSTM or a GRU side by side in one kernel, and its
    `Orthogonal` treats that as one matrix, so that no gate is orthogonal. Here each
    gate is flattened to `(fan_in, units)`, and the Gram matrix of its shorter side
    is `gain**2` times the identity.

    Args:
        gain: The factor on the matrix: 1, or `sqrt(2)` before a ReLU.
        gates: The number of gates along the last axis: 4 for an LSTM, 3 for a GRU,
            1 for other layers. By default a shape `(n, 4 * n)` has 4 and
            `(n, 3 * n)` has 3, as recurrent kernels do, and any other has 1. So give
            it for the input kernel of an LSTM or a GRU, and for a dense layer that
            widens by 3 or 4.
        seed: With a seed every call gives the same values, as in Keras. Without one
            every call draws anew, so layers can share an instance.

    Example:
        >>> kernel = np.array(kh.initializers.Saxe()((8, 32)))
        >>> [np.allclose(g.T @ g, np.eye(8), atol=1e-5) for g in np.hsplit(kernel, 4)]
        [True, True, True, True]

    Reference:
        Saxe, McClelland and Ganguli, 2013, https://arxiv.org/abs/1312.6120
    """

    def __init__(
        self, gain: float = 1.0, *, gates: int | None = None, seed: int | None = None
    ) -> None:
        self.gain = checks.positive("gain", gain)
        self.gates = None if gates is None else checks.integer("gates", gates, 1)
        self.seed = checks.seed(seed)

    def __call__(self, shape: Sequence[int], dtype: Any = None) -> Tensor:
        shape = tuple(shape)
        if len(shape) < 2:
            fix = "`Saxe` is for kernels, not for biases."
            raise checks.invalid("shape", "of rank 2 or more", shape, fix)
        fan_in, width = math.prod(shape[:-1]), shape[-1]
        is_fused = shape in ((fan_in, 3 * fan_in), (fan_in, 4 * fan_in))
        gates = self.gates or (width // fan_in if is_fused else 1)
        if width % gates:
            rule = f"a divisor of the last axis of the kernel's shape {shape}"
            raise checks.invalid("gates", rule, gates, "An LSTM has 4, a GRU 3.")
        rng = seeds.generator("Saxe", self.seed)
        blocks = orthonormal(rng, gates, fan_in, width // gates)
        kernel = self.gain * np.concatenate(blocks, axis=1).reshape(shape)
        return ops.cast(kernel, dtype or keras.config.floatx())

    def get_config(self) -> dict[str, Any]:
        return {"gain": self.gain, "gates": self.gates, "seed": self.seed}
