"""Which initialization fits which layer, and the values that it draws."""

import math
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers

from keras_hidden._core.model import kernel_layout
from keras_hidden._core.model.activations import Activation, measured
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
_CELLS = (layers.SimpleRNNCell, layers.GRUCell, layers.LSTMCell)
_CONV_LSTMS = (layers.ConvLSTM1D, layers.ConvLSTM2D, layers.ConvLSTM3D)


class Start(NamedTuple):
    """New values for a layer's weights, and the names of what chose them."""

    activation: str
    scheme: str
    values: list[tuple[keras.Variable, np.ndarray]]


def _for_activation(
    activation: Activation,
) -> tuple[str, keras.initializers.VarianceScaling]:
    if activation.name in _RECTIFIERS:
        slope = activation.slope
        return f"He({slope:g})" if slope else "He", He(slope)
    if activation.name == "selu":
        return "LeCun", He(1.0)
    if activation.name in ("sigmoid", "hard_sigmoid"):
        return "Xavier(sigmoid)", Xavier("sigmoid")
    return "Xavier", Xavier()


def _fans(layer: layers.Layer, kernel: kernel_layout.Kernel) -> tuple[float, float]:
    """How many values feed one output, and how many outputs one value feeds.

    Keras reads these off the kernel's shape, which misleads for depthwise, grouped
    and transposed convolutions.
    """
    _, fan_in, units = kernel.matrix_shape
    if not hasattr(layer, "kernel_size"):
        return fan_in, units
    fan_out = (
        units * math.prod(kernel.variable.shape[:-2]) / getattr(layer, "groups", 1)
    )
    if isinstance(layer, kernel_layout.TRANSPOSED):
        return fan_in / math.prod(layer.strides), fan_out
    return fan_in, fan_out


def _draw(
    initializer: keras.initializers.VarianceScaling,
    layer: layers.Layer,
    kernel: kernel_layout.Kernel,
    rng: np.random.Generator,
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


def _biases(layer: layers.Layer) -> list[tuple[keras.Variable, np.ndarray]]:
    if layer.bias is None or not layer.bias.trainable:
        return []
    value = np.array(layer.bias_initializer(layer.bias.shape, "float32"))
    if getattr(layer, "unit_forget_bias", False):
        np.split(value, 4)[1][:] = 1
    return [(layer.bias, value)]


def linear(
    layer: layers.Layer, activation: Activation, rng: np.random.Generator
) -> Start:
    """For a dense or convolution layer."""
    scheme, last = _for_activation(activation)
    roles: dict[str, keras.initializers.VarianceScaling] = {"kernel": last}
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
        values.append((kernel.variable, _draw(initializer, layer, kernel, rng)))
    return Start(activation.name, scheme, values + _biases(layer))


def known_cells(layer: layers.RNN) -> list[Any]:
    """The cells of a recurrent layer, or none if one is of a kind unknown to Keras."""
    cells = getattr(layer.cell, "cells", [layer.cell])
    known = isinstance(layer, _CONV_LSTMS) or all(isinstance(c, _CELLS) for c in cells)
    return list(cells) if known else []


def recurrent(layer: layers.RNN, rng: np.random.Generator) -> Start:
    """For a recurrent layer with `known_cells`."""
    names, schemes, values = zip(
        *(_cell(c, rng) for c in known_cells(layer)), strict=True
    )
    return Start(
        ", ".join(dict.fromkeys(names)),
        ", ".join(dict.fromkeys(schemes)),
        [pair for pairs in values for pair in pairs],
    )


def _cell(cell: Any, rng: np.random.Generator) -> Start:
    activation = measured(cell)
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
        layout = kernel_layout.Kernel(cell.kernel, (1,))
        scheme, kernel = f"{name} + Saxe", _draw(initializer, cell, layout, rng)
    values = [
        (cell.kernel, np.asarray(kernel)),
        (cell.recurrent_kernel, np.asarray(hidden(recurrent_shape))),
    ]
    return Start(activation.name, scheme, values + _biases(cell))
