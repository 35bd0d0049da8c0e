"""The input vectors that a layer's units see: patches, for a convolution."""

import math

import keras
import numpy as np

from keras_hidden._core.model import kernel_layout, probe
from keras_hidden._core.typing import Layer
from keras_hidden.prefit._shared._linear import axis_of


def available(layer: Layer) -> bool:
    """Whether each output position is one kernel matrix times one patch."""
    if not isinstance(layer, keras.layers.EinsumDense):
        return not isinstance(layer, kernel_layout.TRANSPOSED)
    inputs, kernel, outputs = kernel_layout.subscripts(layer)
    positions = [[c for c in side if c not in kernel] for side in (inputs, outputs)]
    return positions[0] == positions[1]


def take(
    layer: Layer, visit: probe.Visit, most: int, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Draws up to `most` of the output positions that are not padding.

    Returns:
        Their patches as `(groups, count, fan_in)`, and their flat indices.
    """
    inputs = np.asarray(visit.inputs)
    if isinstance(layer, keras.layers.Dense):
        view, rank, window, groups = inputs, inputs.ndim - 1, 1, 1
    elif isinstance(layer, keras.layers.EinsumDense):
        view, rank = _contracted_last(layer, inputs)
        window, groups = 1, kernel_layout.kernels(layer)[0].matrix_shape[0]
    else:
        view, rank = _windows(layer, inputs), inputs.ndim - 1
        window = math.prod(layer.kernel_size)
        is_plain = isinstance(layer, kernel_layout.CONVOLUTIONS)
        groups = layer.groups if is_plain else view.shape[rank]
    positions = view.shape[:rank]
    rows = visit.unpadded(np.arange(math.prod(positions)).reshape(positions)).ravel()
    if len(rows) > most:
        rows = np.sort(rng.choice(rows, most, replace=False))
    picked = view[np.unravel_index(rows, positions)].astype("float64")
    # A kernel has its window before its channels.
    patches = picked.reshape(len(rows), groups, -1, window).transpose(1, 0, 3, 2)
    return patches.reshape(groups, len(rows), -1), rows


def _contracted_last(layer: Layer, inputs: np.ndarray) -> tuple[np.ndarray, int]:
    subscript, kernel, outputs = kernel_layout.subscripts(layer)
    shared = [letter for letter in kernel if letter in subscript]
    shared.sort(key=lambda letter: letter not in outputs)
    axes = [axis_of(letter, subscript) for letter in shared]
    return np.moveaxis(inputs, axes, range(-len(axes), 0)), inputs.ndim - len(axes)


def _windows(layer: Layer, inputs: np.ndarray) -> np.ndarray:
    """A view shaped `(batch, *output_size, channels, *kernel_size)`."""
    if layer.data_format == "channels_first":
        inputs = np.moveaxis(inputs, 1, -1)
    spans, margins = [], []
    for size, width, stride, dilation in zip(
        inputs.shape[1:-1],
        layer.kernel_size,
        layer.strides,
        layer.dilation_rate,
        strict=True,
    ):
        span = (width - 1) * dilation + 1
        total = max((size - 1) // stride * stride + span - size, 0)
        margin = {"same": (total // 2, total - total // 2), "causal": (span - 1, 0)}
        spans.append(span)
        margins.append(margin.get(layer.padding, (0, 0)))
    padded = np.pad(inputs, [(0, 0), *margins, (0, 0)])
    axes = tuple(range(1, inputs.ndim - 1))
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, axes)
    steps = (1, *layer.strides, 1, *layer.dilation_rate)
    return view[tuple(slice(None, None, step) for step in steps)]
