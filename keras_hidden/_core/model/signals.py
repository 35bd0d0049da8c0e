"""Measures each layer's activations and gradients on one batch, and changes nothing."""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any

import keras
import numpy as np
from keras import layers, ops, tree

from keras_hidden._core.data import sampling
from keras_hidden._core.model import kernel_layout, probe, walk
from keras_hidden._core.model.activations import has_matrix, is_float
from keras_hidden._core.model.walk import Layer
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers._kernel_wrapper import KernelWrapper, unwrap
from keras_hidden.prefit._shared._linear import tapped

# Layers that are measured as a whole, without those in them.
_WHOLE = (
    KernelWrapper,
    layers.RNN,
    layers.MultiHeadAttention,
    layers.GroupQueryAttention,
)
# The middle of a squashing function's range, and how far it reaches.
_SQUASHED = {"tanh": (0, 1), "sigmoid": (0.5, 0.5), "hard_sigmoid": (0.5, 0.5)}
_SATURATED = 0.99
# The values per example that statistics are taken of, and those kept for a histogram.
_MEASURED, _KEPT = 2**13, 2**12


@dataclasses.dataclass(frozen=True)
class Spread:
    """The size of a tensor's values.

    Attributes:
        mean, deviation: Over all values.
        between: The deviation of one place's value from example to example.
        largest: The largest absolute value.
        sample: Some of the values.
    """

    mean: float
    deviation: float
    between: float
    largest: float
    sample: np.ndarray = dataclasses.field(repr=False)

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
    """

    name: str
    kind: str
    has_kernel: bool
    received: Spread | None
    output: Spread
    units: int
    inactive: float | None
    saturated: float | None
    gradient: Spread | None = None
    layer: Layer = dataclasses.field(default=None, repr=False)


def spread(tensor: Tensor, mask: Tensor = None) -> Spread:
    """Large tensors are sampled, but a NaN anywhere shows in `largest`."""
    values = np.asarray(tensor)
    largest = float(np.maximum(values.max(), -float(values.min())))
    rows = values.reshape(len(values) if values.ndim else 1, -1)
    random = np.random.default_rng(0)
    if rows.shape[1] > _MEASURED and mask is None:
        rows = rows[:, random.integers(0, rows.shape[1], _MEASURED)]
    rows = real = rows.astype("float64")
    if (
        mask is not None
        and values.shape[: mask.ndim] == tuple(mask.shape)
        and np.any(mask)
    ):
        real = values[np.asarray(mask, bool)].astype("float64")
    with np.errstate(all="ignore"):
        moments = real.mean(), real.std(), np.sqrt(rows.var(0).mean())
    kept = random.choice(real.ravel(), min(real.size, _KEPT), replace=False)
    mean, deviation, between = map(float, moments)
    return Spread(mean, deviation, between, largest, kept)


def _has_kernel(layer: Layer) -> bool:
    return isinstance(layer, _WHOLE) or has_matrix(layer)


def _activation(layer: Layer) -> str | None:
    if isinstance(layer, layers.ReLU):
        return None if layer.negative_slope else "relu"
    plain = unwrap(layer)
    name = getattr(
        getattr(getattr(plain, "cell", plain), "activation", None), "__name__", None
    )
    return "relu" if name == "relu6" else name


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


class _Forward:
    def __init__(self) -> None:
        self.found: dict[int, Signals] = {}
        self.zeros: dict[int, Tensor] = {}
        self._masks, self._axis = probe.MaskReader(), -1

    def hear(self, layer: Layer, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = call(*args, **kwargs)
        output: Tensor = next(iter(tree.flatten(result)), None)
        if id(layer) in self.found or not is_float(output) or 0 in output.shape:
            return result
        inputs = tree.flatten([*args, *kwargs.values()])[0]
        mask = (
            self._masks.read(inputs) if len(getattr(inputs, "shape", ())) == 3 else None
        )
        # An activation layer has the layout of the convolution before it.
        if form := getattr(unwrap(layer), "data_format", None):
            self._axis = 1 if form == "channels_first" else -1
        values, activation = spread(output, mask), _activation(layer)
        units = (
            output.shape[self._axis if len(output.shape) > 2 else -1]
            if output.shape
            else 1
        )
        inactive = saturated = received = None
        if activation == "relu":
            axis = self._axis % len(output.shape)
            others = tuple(a for a in range(len(output.shape)) if a != axis)
            inactive = float(np.mean(np.asarray(ops.max(output, others)) <= 0))
        elif activation in _SQUASHED:
            middle, reach = _SQUASHED[activation]
            saturated = float(np.mean(abs(values.sample - middle) > _SATURATED * reach))
        if has_kernel := _has_kernel(layer):
            self.zeros[id(layer)] = ops.zeros_like(output)
            if is_float(inputs) and not isinstance(unwrap(layer), layers.Embedding):
                received = spread(inputs, mask)
        names = layer.name, type(layer).__name__, has_kernel
        self.found[id(layer)] = Signals(
            *names, received, values, units, inactive, saturated, layer=layer
        )
        return result


@contextlib.contextmanager
def _nudged(layer: Layer, zero: Tensor) -> Iterator[None]:
    """Adds a zero in the layer's first call, for the sake of the gradient by it."""
    unused = [zero]

    def add(tensor: Tensor) -> Tensor:
        fits = unused and tuple(tensor.shape) == tuple(zero.shape)
        return tensor + ops.cast(unused.pop(), tensor.dtype) if fits else tensor

    def call_and_add(call: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
        first, *others = tree.flatten(result := call(*args, **kwargs))
        return tree.pack_sequence_as(result, [add(first), *others])

    is_linear = isinstance(unwrap(layer), kernel_layout.LINEAR)
    with (
        tapped(unwrap(layer), add)
        if is_linear
        else probe.intercepted(layer, call_and_add)
    ):
        yield


def _check_class_ids(loss: Any, labels: Any, outputs: Any) -> None:
    name = getattr(loss, "name", None) or getattr(loss, "__name__", loss)
    if (
        "sparse" in str(name)
        and not tree.is_nested(outputs)
        and not tree.is_nested(labels)
    ):
        config = loss.get_config() if isinstance(loss, keras.Loss) else {}
        ids, classes = (
            labels[labels != config.get("ignore_class")],
            outputs.shape[config.get("axis", -1)],
        )
        if ids.size and (ids.min() < 0 or ids.max() >= classes):
            raise ValueError(
                f"The labels run from {ids.min()} to {ids.max()}, but the model has "
                f"{classes} classes, with the ids 0 to {classes - 1}. Renumber them, "
                "or add units."
            )


def _loss(model: keras.Model, inputs: Any, labels: Any, outputs: Any) -> Tensor:
    """The mean loss; without one, that of a fixed random direction for each output."""
    if labels is not None and getattr(model, "loss", None) is not None:
        _check_class_ids(model.loss, labels, outputs)
        labels = tree.map_structure(ops.array, labels)
        return model.compute_loss(inputs, labels, outputs, training=False)
    random, floats = np.random.default_rng(0), filter(is_float, tree.flatten(outputs))
    return sum(
        ops.sum(ops.cast(y, "float32") * random.normal(size=y.shape).astype("float32"))
        / math.sqrt(math.prod(y.shape) * y.shape[0])
        for y in floats
    )


@dataclasses.dataclass(frozen=True)
class Measurement:
    """The layers in the order of their calls, and the model's outputs and loss."""

    layers: list[Signals]
    outputs: Any
    loss: float


def measure(model: keras.Model, inputs: Any, labels: Any) -> Measurement:
    """With dropout off, and with batch normalization by the batch, as in training."""
    probe.build(model, inputs)
    forward = _Forward()
    with probe.Draft(), contextlib.ExitStack() as stack:
        for layer in _watched(model):
            hear = functools.partial(forward.hear, layer)
            stack.enter_context(probe.intercepted(layer, hear))
        outputs = probe.run(model, inputs)
        loss = float(_loss(model, inputs, labels, outputs))
    nudged = [forward.found[key] for key in forward.zeros]

    def total(zeros: list[Tensor]) -> Tensor:
        with probe.Draft(), contextlib.ExitStack() as stack:
            for signals, zero in zip(nudged, zeros, strict=True):
                stack.enter_context(_nudged(signals.layer, zero))
            mean = _loss(model, inputs, labels, probe.run(model, inputs))
        return mean * sampling.length(inputs)

    gradients = ops.grad(total)(list(forward.zeros.values())) if nudged else []
    for signals, gradient in zip(nudged, gradients, strict=True):
        signals.gradient = spread(gradient)
    arrays = tree.map_structure(np.asarray, outputs)
    return Measurement(list(forward.found.values()), arrays, loss)
