"""Measures each layer's activations and gradients on one batch, and changes nothing."""

import collections
import contextlib
import dataclasses
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_hidden._core import compat
from keras_hidden._core.arrays import as_array, as_tensors
from keras_hidden._core.data.labels import checked_ids
from keras_hidden._core.data.source import Examples, length
from keras_hidden._core.model import (
    activations,
    kernel_layout,
    overrides,
    probe,
    substitution,
    tasks,
    walk,
)
from keras_hidden._core.model.activations import has_matrix, is_float
from keras_hidden._core.model.layer_kinds import WrapsKernels, unwrap
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.typing import Layer, Tensor

# Layers that are measured as a whole, without those in them.
_WHOLE = (
    WrapsKernels,
    layers.RNN,
    layers.MultiHeadAttention,
    layers.GroupQueryAttention,
)
# The middle of a squashing function's range, and half its width.
_SQUASHED = {"tanh": (0, 1), "sigmoid": (0.5, 0.5), "hard_sigmoid": (0.5, 0.5)}
_SATURATED = 0.99
# The values per example that statistics are taken of, and those kept for a histogram.
_MEASURED, _KEPT = 2**13, 2**12


@dataclasses.dataclass(frozen=True)
class Statistics:
    """The size of a tensor's values.

    Attributes:
        mean, deviation: The mean and the standard deviation of all values.
        between: The standard deviation of one place's value from example to example.
        largest: The largest absolute value.
        sample: Some of the values.
        columns: For a table or a series, each feature's mean and standard deviation.
    """

    mean: float
    deviation: float
    between: float
    largest: float
    sample: np.ndarray = dataclasses.field(repr=False)
    columns: np.ndarray | None = dataclasses.field(default=None, repr=False)

    @property
    def size(self) -> float:
        return math.hypot(self.mean, self.deviation)


@dataclasses.dataclass
class Signals:
    """One layer, at its first call.

    Attributes:
        name, kind: Its name, and that of its class.
        has_kernel: Whether it mixes its inputs by weights.
        received: Its input, if that holds numbers and the layer has a kernel.
        output: Its output.
        units: The number of its units or channels.
        inactive: For a ReLU, the share of units that are 0 on the whole batch.
        saturated: For a tanh or a sigmoid, the share of values at the ends.
        gradient: For a layer with a kernel, that of an example's loss by its output,
            before any activation of its own.
        label: Its name, with those of the layers around it if others share it.
        multiplications: About how many its kernels take for one example.
    """

    name: str
    kind: str
    has_kernel: bool
    received: Statistics | None
    output: Statistics
    units: int
    inactive: float | None
    saturated: float | None
    gradient: Statistics | None = None
    layer: Layer = dataclasses.field(default=None, repr=False)
    label: str = dataclasses.field(default="", repr=False)
    multiplications: int = dataclasses.field(default=0, repr=False)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the measurements, without the layer and its weights."""
        return vars(self) | {"layer": None}


def statistics_of(
    tensor: Tensor, mask: Tensor = None, by_column: bool = False
) -> Statistics:
    """Large tensors are sampled, but a NaN anywhere shows in `largest`."""
    values = as_array(tensor)
    largest = float(np.maximum(values.max(), -float(values.min())))
    rows = values.reshape(len(values) if values.ndim else 1, -1)
    random = np.random.default_rng(0)
    if rows.shape[1] > _MEASURED:
        rows = rows[:, random.integers(0, rows.shape[1], _MEASURED)]
    rows = real = rows.astype("float64")
    fits = mask is not None and values.shape[: mask.ndim] == tuple(mask.shape)
    if fits and as_array(mask).any():
        real = values = values[as_array(mask).astype(bool)]
        if real.size > rows.size:
            real = random.choice(real.ravel(), rows.size)
        real = real.astype("float64")
    columns = None
    with np.errstate(all="ignore"):
        moments = real.mean(), real.std(), np.sqrt(rows.var(0).mean())
        if by_column and values.ndim in (2, 3):
            table = values.reshape(-1, values.shape[-1]).astype("float64")
            columns = np.stack([table.mean(0), table.std(0)], 1)
    kept = random.choice(real.ravel(), min(real.size, _KEPT), replace=False)
    mean, deviation, between = map(float, moments)
    return Statistics(mean, deviation, between, largest, kept, columns)


def _has_kernel(layer: Layer) -> bool:
    return isinstance(layer, _WHOLE) or has_matrix(layer)


def _watched(model: Layer) -> list[Layer]:
    everything = walk.all_layers(model)
    wholes = [layer for layer in everything if isinstance(layer, _WHOLE)]
    inside = {id(part) for whole in wholes for part in walk.all_layers(whole)[1:]}
    return [
        layer
        for layer in everything
        if id(layer) not in inside
        and (isinstance(layer, _WHOLE) or len(walk.all_layers(layer)) == 1)
    ]


class _Recorder:
    def __init__(self) -> None:
        self.found: dict[int, Signals] = {}
        self.zeros: dict[int, Tensor] = {}
        self.is_on = True
        self._masks, self._axis = probe.MaskReader(), -1

    def record(self, layer: Layer, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        output: Tensor = next(iter(tree.flatten(result)), None)
        is_new = self.is_on and id(layer) not in self.found
        if not is_new or not is_float(output) or 0 in output.shape:
            return result
        inputs = tree.flatten([*args, *kwargs.values()])[0]
        is_sequence = len(getattr(inputs, "shape", ())) == 3
        mask = self._masks.read(inputs) if is_sequence else None
        # An activation layer has the layout of the convolution before it.
        if form := getattr(unwrap(layer), "data_format", None):
            self._axis = 1 if form == "channels_first" else -1
        values, activation = statistics_of(output, mask), activations.own(layer).name
        shape = tuple(output.shape) or (1,)
        units = shape[self._axis if len(shape) > 2 else -1]
        inactive = saturated = received = None
        if activation in ("relu", "relu6"):
            axis = self._axis % len(output.shape)
            others = tuple(a for a in range(len(output.shape)) if a != axis)
            inactive = float(np.mean(as_array(ops.max(output, others)) <= 0))
        elif activation in _SQUASHED:
            middle, half_range = _SQUASHED[activation]
            saturated = float(
                np.mean(abs(values.sample - middle) > _SATURATED * half_range)
            )
        if has_kernel := _has_kernel(layer):
            self.zeros[id(layer)] = ops.zeros_like(output)
            if is_float(inputs) and not isinstance(unwrap(layer), layers.Embedding):
                received = statistics_of(inputs, mask, by_column=True)
        names = layer.name, type(layer).__name__, has_kernel
        row = Signals(*names, received, values, units, inactive, saturated, layer=layer)
        if has_kernel:
            is_recurrent = isinstance(unwrap(layer), layers.RNN) and is_sequence
            places = inputs.shape[1] if is_recurrent else math.prod(shape[1:]) // units
            size = layer.count_params() if received else units
            row.multiplications = size * max(places, 1)
        self.found[id(layer)] = row
        return result


def _label(rows: list[Signals], model: Layer) -> None:
    """The blocks of a transformer repeat the names of their layers."""
    counts = collections.Counter(row.name for row in rows)
    around: dict[int, list[str]] = collections.defaultdict(list)
    if max(counts.values(), default=0) > 1:
        for block in walk.all_layers(model)[1:]:
            for part in walk.all_layers(block)[1:]:
                around[id(part)].append(block.name)
    for row in rows:
        blocks = around[id(row.layer)] if counts[row.name] > 1 else []
        row.label = "/".join([*blocks, row.name])


def _with_zero_added(layer: Layer, zero: Tensor) -> overrides.Override:
    """Adds a zero in the layer's first call, for the sake of the gradient by it."""
    unused = [zero]

    def add(tensor: Tensor) -> Tensor:
        fits = unused and tuple(tensor.shape) == tuple(zero.shape)
        return tensor + ops.cast(unused.pop(), tensor.dtype) if fits else tensor

    def call_and_add(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        first, *others = tree.flatten(result := call(*args, **kwargs))
        return tree.pack_sequence_as(result, [add(first), *others])

    if isinstance(unwrap(layer), kernel_layout.LINEAR):
        return probe.tapped(unwrap(layer), add)
    return overrides.intercepted(layer, call_and_add)


def _check_class_ids(loss: Any, labels: Any, outputs: Any) -> None:
    known = describe_loss(loss)
    if known and known.takes_ids and not any(map(tree.is_nested, (labels, outputs))):
        ids = labels[labels != known.config.get("ignore_class")]
        classes = outputs.shape[known.config.get("axis", -1)]
        checked_ids("labels", ids, classes, "Renumber them, or add units.")


def _loss(model: keras.Model, examples: Examples, outputs: Any) -> Tensor:
    """The mean loss; without one, that of a fixed random direction for each output."""

    def as_in_fit() -> Tensor:
        x, y, weights = as_tensors(examples)
        for weight in model.trainable_weights:
            # Keras gives a regularizer only a value that the stateless scope holds.
            if weight.regularizer is not None:
                weight.assign(substitution.read(weight))
        return tasks.compute_loss(model, x, y, outputs, weights, training=False)

    has_labels = examples.labels is not None
    if getattr(model, "compiled", False) and tasks.has_own(model, "compute_loss"):
        if has_labels:
            return as_in_fit()
        # Only a try tells whether it does without labels, as an autoencoder's does.
        with contextlib.suppress(Exception):
            return as_in_fit()
    elif has_labels and getattr(model, "loss", None) is not None:
        _check_class_ids(model.loss, examples.labels, outputs)
        return as_in_fit()
    random, floats = np.random.default_rng(0), filter(is_float, tree.flatten(outputs))
    return sum(
        ops.sum(
            ops.cast(y, "float32") * ops.array(random.normal(size=y.shape), "float32")
        )
        / math.sqrt(math.prod(y.shape) * y.shape[0])
        for y in floats
    )


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The layers in the order of their calls, and the model's outputs and loss."""

    layers: list[Signals]
    outputs: Any
    loss: float


def measure(model: keras.Model, examples: Examples) -> Measurement:
    """With dropout off, and with batch normalization by the batch, as in training."""
    inputs, recorder = examples.inputs, _Recorder()
    probe.build(model, inputs)

    def with_loss(outputs: Any) -> tuple[Any, Tensor]:
        recorder.is_on = False  # A loss may call layers of its own.
        return outputs, _loss(model, examples, outputs)

    recording = overrides.each_intercepted(_watched(model), recorder.record)
    with probe.Draft(collect_losses=True), recording:
        outputs, loss = probe.run(model, inputs, finish=with_loss)
    with_kernels = [recorder.found[key] for key in recorder.zeros]

    def total(zeros: list[Tensor]) -> Tensor:
        with probe.Draft(collect_losses=True), contextlib.ExitStack() as stack:
            for signals, zero in zip(with_kernels, zeros, strict=True):
                stack.enter_context(_with_zero_added(signals.layer, zero))
            mean = probe.run(model, inputs, finish=with_loss)[1]
        return mean * length(inputs)

    gradients = (
        compat.gradient(total, list(recorder.zeros.values())) if with_kernels else []
    )
    for signals, gradient in zip(with_kernels, gradients, strict=True):
        signals.gradient = statistics_of(gradient)
    rows = list(recorder.found.values())
    _label(rows, model)
    return Measurement(rows, tree.map_structure(as_array, outputs), float(loss))
