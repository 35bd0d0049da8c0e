"""The initialization scheme that fits a layer, and new weights drawn by it."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras.initializers import VarianceScaling

from keras_hidden._core.arrays import as_array
from keras_hidden._core.model import activations, kernel_layout
from keras_hidden._core.model.kernel_layout import Kernel
from keras_hidden._core.typing import Layer
from keras_hidden.initializers import Fixup, He, PositiveDefinite, Saxe, Xavier

_RECTIFIERS = (
    "relu",
    "relu6",
    "leaky_relu",
    "elu",
    "celu",
    "gelu",
    "silu",
    "hard_silu",
    "mish",
    "softplus",
    "squareplus",
    "sparse_plus",
)
_CELLS = (keras.layers.SimpleRNNCell, keras.layers.GRUCell, keras.layers.LSTMCell)
_CONV_LSTMS = (
    keras.layers.ConvLSTM1D,
    keras.layers.ConvLSTM2D,
    keras.layers.ConvLSTM3D,
)


class Drawn(NamedTuple):
    """New values for a layer's weights, and the names of what chose them."""

    activation: str
    scheme: str
    values: list[tuple[keras.Variable, np.ndarray]]


def _for_activation(activation: activations.Activation) -> tuple[str, VarianceScaling]:
    if activation.name in _RECTIFIERS:
        slope = activation.slope
        return f"He({slope:g})" if slope else "He", He(slope)
    if activation.name == "selu":
        return "LeCun", He(1.0)
    if activation.name in ("sigmoid", "hard_sigmoid"):
        return "Xavier(sigmoid)", Xavier("sigmoid")
    return "Xavier", Xavier()


def _fans(layer: Layer, kernel: Kernel) -> tuple[float, float]:
    """How many values feed one output, and how many outputs one value feeds.

    Keras reads these off the kernel's shape, which misleads for depthwise, grouped
    and transposed convolutions.
    """
    _, fan_in, units = kernel.matrix_shape
    if not hasattr(layer, "kernel_size"):
        return fan_in, units
    window = math.prod(kernel.variable.shape[:-2])
    fan_out = units * window / getattr(layer, "groups", 1)
    if isinstance(layer, kernel_layout.TRANSPOSED):
        return fan_in / math.prod(layer.strides), fan_out
    return fan_in, fan_out


def _draw_kernel(
    initializer: VarianceScaling, layer: Layer, kernel: Kernel, rng: np.random.Generator
) -> np.ndarray:
    shape = tuple(kernel.variable.shape)
    if isinstance(initializer, Fixup) and initializer.zero:
        return np.zeros(shape)
    fan_in, fan_out = _fans(layer, kernel)
    fans = {"fan_in": fan_in, "fan_out": fan_out, "fan_avg": (fan_in + fan_out) / 2}
    std = math.sqrt(initializer.scale / fans[initializer.mode])
    if initializer.distribution == "uniform":
        return std * math.sqrt(3) * (2 * rng.random(shape, "float32") - 1)
    return std * rng.standard_normal(shape, "float32")


def _biases(layer: Layer) -> list[tuple[keras.Variable, np.ndarray]]:
    if layer.bias is None or not layer.bias.trainable:
        return []
    value = as_array(layer.bias_initializer(layer.bias.shape, "float32")).copy()
    if getattr(layer, "unit_forget_bias", False):
        np.split(value, 4)[1][:] = 1
    return [(layer.bias, value)]


def draw_linear(
    layer: Layer, activation: activations.Activation, rng: np.random.Generator
) -> Drawn:
    """For a dense or convolution layer."""
    scheme, last = _for_activation(activation)
    roles: dict[str, VarianceScaling] = {"kernel": last}
    if isinstance(layer, kernel_layout.DEPTHWISE):
        roles = {"depthwise": last}
    elif isinstance(layer, kernel_layout.SEPARABLE):
        # No activation comes between the two, so the first just keeps the variance.
        roles = {"depthwise": He(1.0), "pointwise": last}
    values = []
    for role, kernel in zip(roles, kernel_layout.kernels(layer), strict=True):
        initializer = roles[role]
        if isinstance(own := getattr(layer, f"{role}_initializer", None), Fixup):
            scheme, initializer = "Fixup", own
        values.append((kernel.variable, _draw_kernel(initializer, layer, kernel, rng)))
    return Drawn(activation.name, scheme, values + _biases(layer))


def known_cells(layer: keras.layers.RNN) -> list[Any]:
    """The cells of a recurrent layer, or none if one is of a kind unknown to Keras."""
    cells = getattr(layer.cell, "cells", [layer.cell])
    known = isinstance(layer, _CONV_LSTMS) or all(isinstance(c, _CELLS) for c in cells)
    return list(cells) if known else []


def draw_recurrent(layer: keras.layers.RNN, rng: np.random.Generator) -> Drawn:
    """For a recurrent layer with `known_cells`."""
    cells = [_draw_cell(cell, rng) for cell in known_cells(layer)]
    activation = ", ".join(dict.fromkeys(cell.activation for cell in cells))
    scheme = ", ".join(dict.fromkeys(cell.scheme for cell in cells))
    return Drawn(activation, scheme, [pair for cell in cells for pair in cell.values])


def _draw_cell(cell: Any, rng: np.random.Generator) -> Drawn:
    activation = activations.measured(cell)
    shape, recurrent_shape = cell.kernel.shape, cell.recurrent_kernel.shape
    units, width = recurrent_shape[-2:]
    first, second = (int(seed) for seed in rng.integers(2**31, size=2))
    hidden: keras.Initializer = Saxe(gates=width // units, seed=first)
    if width > units:
        scheme, kernel = "Saxe", Saxe(gates=width // units, seed=second)(shape)
    elif activation.name in _RECTIFIERS:
        scheme, hidden = "PositiveDefinite", PositiveDefinite(seed=first)
        gain = math.sqrt(2) * math.exp(1.2 / (max(units, 6) - 2.4))
        kernel = gain * rng.normal(0, units**-0.5, shape)
    else:
        name, initializer = _for_activation(activation)
        layout = Kernel(cell.kernel, (1,))
        scheme, kernel = f"{name} + Saxe", _draw_kernel(initializer, cell, layout, rng)
    values = [
        (cell.kernel, as_array(kernel)),
        (cell.recurrent_kernel, as_array(hidden(recurrent_shape))),
    ]
    return Drawn(activation.name, scheme, values + _biases(cell))
