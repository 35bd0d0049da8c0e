"""A dense or convolution layer as a row of units, whatever its kind or wrappers."""

import math
from collections.abc import Sequence

import keras
import numpy as np

from keras_hidden._core.arrays import as_array
from keras_hidden._core.model import kernel_layout, overrides, probe
from keras_hidden._core.typing import Layer
from keras_hidden.layers import WeightNormalization


def _axis_of(letter: str, subscript: str) -> int:
    before, _, after = subscript.partition("...")
    if letter in before:
        return before.index(letter)
    return after.index(letter) - len(after)


def unit_stddevs(values: np.ndarray) -> np.ndarray:
    """Each unit's standard deviation, or 0 where that is only rounding error."""
    stddev = values.std(axis=0, dtype="float64")
    return np.where(stddev > 1e-6 * np.abs(values[0]), stddev, 0)


class Linear:
    """Reads and sets a layer's units in a draft.

    Per-unit vectors follow the order of the last kernel's axes.

    Attributes:
        layer: The layer itself.
        outer: What the model calls: the layer, or its outermost wrapper.
        kernels: Its kernels, in the order in which they apply.
        gains: One for each kernel if it is weight-normalized, else none.
        units: The number of units.
        has_bias: Whether each unit has a trainable bias of its own.
    """

    def __init__(
        self, layer: Layer, wrappers: Sequence[Layer], draft: probe.Draft
    ) -> None:
        self.layer, self.draft = layer, draft
        self.outer = wrappers[0] if wrappers else layer
        self.kernels = kernel_layout.kernels(layer)
        normalizers = [w for w in wrappers if isinstance(w, WeightNormalization)]
        self.gains = list(normalizers[0].gains) if normalizers else []
        last = self.kernels[-1]
        self._unit_shape = [
            1 if axis in last.input_axes else size
            for axis, size in enumerate(last.variable.shape)
        ]
        self.units = math.prod(self._unit_shape)
        bias = layer.bias
        self._bias = bias if bias is not None and bias.trainable else None
        self.has_bias = self._bias is not None
        first = getattr(layer, "data_format", None) == "channels_first"
        self._output_axes = [1 if first else -1]
        self._bias_order: Sequence[int] = range(len(self._unit_shape))
        if isinstance(layer, keras.layers.EinsumDense):
            _, kernel, outputs = kernel_layout.subscripts(layer)
            letters = [letter for letter in kernel if letter in outputs]
            self._output_axes = [_axis_of(letter, outputs) for letter in letters]
            self._bias_order = np.argsort([outputs.find(c) for c in kernel]).tolist()
            self.has_bias &= set(layer.bias_axes or "") == set(letters)

    def set_kernels(self, matrices: Sequence[np.ndarray]) -> None:
        """Has the layer compute with these `(groups, fan_in, units)` matrices."""
        for index, kernel in enumerate(self.kernels):
            values = kernel.from_matrices(matrices[index])
            self.draft.write(kernel.variable, values)
            if self.gains:
                gain = self.gains[index]
                norms = np.sqrt(np.square(values).sum(kernel.input_axes))
                self.draft.write(gain, norms.reshape(gain.shape))

    def scale(self, factors: float | np.ndarray) -> None:
        """Multiplies the weights of all units, or of each, but not the bias."""
        variable = self.gains[-1] if self.gains else self.kernels[-1].variable
        if isinstance(factors, np.ndarray):
            shape = variable.shape if self.gains else self._unit_shape
            factors = factors.reshape(shape)
        self.draft.write(variable, self.draft.read(variable) * factors)

    def set_bias(self, values: float | np.ndarray) -> None:
        """Sets a bias per unit. Any other bias, if there is one, becomes zero."""
        if self._bias is None:
            return
        bias = np.zeros(self._bias.shape)
        if self.has_bias:
            each = np.broadcast_to(values, self.units).reshape(self._unit_shape)
            bias = each.transpose(self._bias_order).reshape(bias.shape)
        self.draft.write(self._bias, bias)

    def scale_bias(self, factor: float) -> None:
        if self._bias is not None:
            self.draft.write(self._bias, self.draft.read(self._bias) * factor)

    def by_unit(self, outputs: np.ndarray) -> np.ndarray:
        """Rearranges an array shaped like the output to `(*positions, units)`."""
        count = len(self._output_axes)
        moved = np.moveaxis(outputs, self._output_axes, range(-count, 0))
        return moved.reshape(*moved.shape[: moved.ndim - count], self.units)

    def pre_activation(self, visit: probe.Visit) -> np.ndarray:
        with overrides.replaced(self.layer, "activation", keras.activations.linear):
            values = as_array(visit.run())
        return values if values.itemsize >= 4 else values.astype("float32")

    def measure(self, visit: probe.Visit) -> np.ndarray:
        """The pre-activations as `(positions, units)`, with padding left out."""
        values = visit.unpadded(self.by_unit(self.pre_activation(visit)))
        if not np.isfinite(values).all():
            raise self.unusable("not finite")
        return values.reshape(-1, self.units)

    def normalize(
        self, stddevs: np.ndarray, offsets: np.ndarray, shift: float = 0.0
    ) -> None:
        """Turns outputs `z`, at zero bias, into `(z - offsets) / stddevs + shift`.

        A constant unit keeps its scale.
        """
        if not stddevs.any():
            raise self.unusable("constant")
        factors = 1 / np.where(stddevs > 0, stddevs, 1)
        self.scale(factors)
        self.set_bias(shift - offsets * factors)

    def standardize(self, visit: probe.Visit, mean: float = 0.0) -> None:
        """Gives each unit this mean and a standard deviation of 1."""
        self.set_bias(0.0)
        values = self.measure(visit)
        self.normalize(unit_stddevs(values), values.mean(axis=0, dtype="float64"), mean)

    def has_patches(self) -> bool:
        """Whether each output position is one kernel matrix times one patch."""
        if not isinstance(self.layer, keras.layers.EinsumDense):
            return not isinstance(self.layer, kernel_layout.TRANSPOSED)
        inputs, kernel, outputs = kernel_layout.subscripts(self.layer)
        positions = [letter for letter in inputs if letter not in kernel]
        return positions == [letter for letter in outputs if letter not in kernel]

    def patches(
        self, visit: probe.Visit, most: int, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Draws up to `most` of the output positions that are not padding.

        Returns:
            Their patches as `(groups, count, fan_in)`, and their flat indices.
        """
        layer, inputs = self.layer, as_array(visit.inputs)
        if isinstance(layer, keras.layers.Dense):
            view, rank, window, groups = inputs, inputs.ndim - 1, 1, 1
        elif isinstance(layer, keras.layers.EinsumDense):
            view, rank = _contracted_last(layer, inputs)
            window, groups = 1, self.kernels[0].matrix_shape[0]
        else:
            view, rank = _windows(layer, inputs), inputs.ndim - 1
            window = math.prod(layer.kernel_size)
            is_plain = isinstance(layer, kernel_layout.CONVOLUTIONS)
            groups = layer.groups if is_plain else view.shape[rank]
        positions = view.shape[:rank]
        indices = np.arange(math.prod(positions)).reshape(positions)
        rows = visit.unpadded(indices).ravel()
        if len(rows) > most:
            rows = np.sort(rng.choice(rows, most, replace=False))
        picked = view[np.unravel_index(rows, positions)].astype("float64")
        if not np.isfinite(picked).all():
            raise self.unusable("not finite")
        # A kernel has its window before its channels.
        patches = picked.reshape(len(rows), groups, -1, window).transpose(1, 0, 3, 2)
        return patches.reshape(groups, len(rows), -1), rows

    def unusable(self, fault: str) -> ValueError:
        return ValueError(
            f"The output of layer {self.layer.name!r} is {fault} on `data`, so it "
            "cannot be scaled. Check the data and the layers before it, or leave it "
            "out with `layers=`."
        )


def _contracted_last(layer: Layer, inputs: np.ndarray) -> tuple[np.ndarray, int]:
    subscript, kernel, outputs = kernel_layout.subscripts(layer)
    shared = [letter for letter in kernel if letter in subscript]
    shared.sort(key=lambda letter: letter not in outputs)
    axes = [_axis_of(letter, subscript) for letter in shared]
    return np.moveaxis(inputs, axes, range(-len(axes), 0)), inputs.ndim - len(axes)


def _windows(layer: Layer, inputs: np.ndarray) -> np.ndarray:
    """A view shaped `(batch, *output_size, channels, *kernel_size)`."""
    if layer.data_format == "channels_first":
        inputs = np.moveaxis(inputs, 1, -1)
    spans, margins = [], []
    for axis, size in enumerate(inputs.shape[1:-1]):
        stride = layer.strides[axis]
        span = (layer.kernel_size[axis] - 1) * layer.dilation_rate[axis] + 1
        total = max((size - 1) // stride * stride + span - size, 0)
        margin = {"same": (total // 2, total - total // 2), "causal": (span - 1, 0)}
        spans.append(span)
        margins.append(margin.get(layer.padding, (0, 0)))
    padded = np.pad(inputs, [(0, 0), *margins, (0, 0)])
    axes = tuple(range(1, inputs.ndim - 1))
    view = np.lib.stride_tricks.sliding_window_view(padded, spans, axes)
    steps = (1, *layer.strides, 1, *layer.dilation_rate)
    return view[tuple(slice(None, None, step) for step in steps)]
