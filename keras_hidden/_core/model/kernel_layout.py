"""A layer's kernels as matrices: the axes that feed a unit, and those of the units."""

import dataclasses
import math
import re

import keras
import numpy as np
from keras import layers, ops

from keras_hidden._core.typing import Tensor

CONVOLUTIONS = (layers.Conv1D, layers.Conv2D, layers.Conv3D)
TRANSPOSED = (layers.Conv1DTranspose, layers.Conv2DTranspose, layers.Conv3DTranspose)
DEPTHWISE = (layers.DepthwiseConv1D, layers.DepthwiseConv2D)
SEPARABLE = (layers.SeparableConv1D, layers.SeparableConv2D)
# The layers that compute `activation(linear(x) + bias)`.
LINEAR = (
    layers.Dense,
    layers.EinsumDense,
    *CONVOLUTIONS,
    *TRANSPOSED,
    *DEPTHWISE,
    *SEPARABLE,
)
# The layers whose kernels `kernels` knows.
WITH_KERNELS = (*LINEAR, layers.Embedding, layers.RNN)


@dataclasses.dataclass(frozen=True)
class Kernel:
    """A kernel as a stack of `(fan_in, units)` matrices.

    Attributes:
        variable: The weight.
        unit_axes: The axes that tell apart units with the same inputs.
        group_axes: The axes that tell apart units with different inputs, such as
            the channel of a depthwise convolution.
    """

    variable: keras.Variable
    unit_axes: tuple[int, ...]
    group_axes: tuple[int, ...] = ()

    @property
    def input_axes(self) -> tuple[int, ...]:
        others = self.group_axes + self.unit_axes
        return tuple(a for a in range(len(self.variable.shape)) if a not in others)

    @property
    def matrix_shape(self) -> tuple[int, ...]:
        """Groups, fan-in and units."""
        parts = (self.group_axes, self.input_axes, self.unit_axes)
        return tuple(math.prod(self.variable.shape[a] for a in axes) for axes in parts)

    def from_matrices(self, matrices: np.ndarray) -> np.ndarray:
        order = self.group_axes + self.input_axes + self.unit_axes
        shape = [self.variable.shape[axis] for axis in order]
        return matrices.reshape(shape).transpose(np.argsort(order))

    def flattened(self, value: Tensor) -> Tensor:
        """A value of the kernel's shape as one matrix, with a column per unit."""
        order = self.input_axes + self.group_axes + self.unit_axes
        if order != tuple(sorted(order)):
            value = ops.transpose(value, order)
        groups, fan_in, units = self.matrix_shape
        return ops.reshape(value, (fan_in, groups * units))


def has_plain_kernels(layer: layers.Layer) -> bool:
    """Whether it is neither quantized nor under LoRA, so computes with them alone."""
    return not (layer.quantization_mode or getattr(layer, "lora_enabled", False))


def kernels(layer: layers.Layer) -> list[Kernel]:
    """The kernels of a built `WITH_KERNELS` layer, in the order in which they apply."""
    if isinstance(layer, layers.RNN):
        names = ("kernel", "recurrent_kernel")
        return [_last_axis(weight) for weight in layer.weights if weight.name in names]
    if isinstance(layer, layers.Embedding):
        return [_last_axis(layer.embeddings)]
    if isinstance(layer, SEPARABLE):
        return [_depthwise(layer.depthwise_kernel), _last_axis(layer.pointwise_kernel)]
    if isinstance(layer, DEPTHWISE):
        return [_depthwise(layer.kernel)]
    if isinstance(layer, TRANSPOSED):
        return [Kernel(layer.kernel, (len(layer.kernel.shape) - 2,))]
    if isinstance(layer, layers.EinsumDense):
        inputs, kernel, outputs = subscripts(layer)
        kept = [axis for axis, letter in enumerate(kernel) if letter in outputs]
        units = tuple(axis for axis in kept if kernel[axis] not in inputs)
        return [Kernel(layer.kernel, units, tuple(a for a in kept if a not in units))]
    return [_last_axis(layer.kernel)]


def subscripts(layer: layers.EinsumDense) -> list[str]:
    """The subscripts of the inputs, the kernel and the outputs."""
    return re.split(",|->", layer.equation.replace(" ", ""))


def _last_axis(variable: keras.Variable) -> Kernel:
    return Kernel(variable, (len(variable.shape) - 1,))


def _depthwise(variable: keras.Variable) -> Kernel:
    rank = len(variable.shape)
    return Kernel(variable, (rank - 1,), (rank - 2,))


def orthonormal(
    rng: np.random.Generator, groups: int, fan_in: int, units: int
) -> np.ndarray:
    """Uniformly drawn `(groups, fan_in, units)` matrices, shorter side orthonormal."""
    shape = (groups, max(fan_in, units), min(fan_in, units))
    q, r = np.linalg.qr(rng.standard_normal(shape, "float32"))
    # QR fixes the signs by a convention of its own, which would bias the draw.
    q *= np.where(np.diagonal(r, axis1=1, axis2=2) < 0, -1, 1)[:, None]
    return q if fan_in >= units else q.transpose(0, 2, 1)
