"""Finds the activation that follows each dense or convolution layer.

A subclassed model has no graph to read, and its activations may be plain function
calls. So the model runs once, with the output of each such layer swapped for noise of
its own, and the tensors that later layers receive are recognized by their values.
"""

import collections
import contextlib
import functools
import itertools
from typing import Any, NamedTuple, TypeAlias

import keras
import numpy as np
from keras import layers, ops, tree

from keras_hidden._core.model import kernel_layout, probe, walk
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers._kernel_wrapper import KernelWrapper, unwrap

Layer: TypeAlias = keras.layers.Layer

# How many leading values stand for a tensor.
_HEAD = 128
# How far back to look for the argument of a function, and for the terms of a sum.
_ARGUMENTS, _TERMS = 32, 6
_CURVES = (
    *("relu6", "elu", "selu", "gelu", "silu", "hard_silu", "mish", "softplus"),
    *("tanh", "sigmoid", "hard_sigmoid", "softsign"),
)
_ACTIVATION_LAYERS = (
    *(layers.Activation, layers.ELU, layers.Softmax),
    *(layers.ReLU, layers.LeakyReLU, layers.PReLU),
)


class Activation(NamedTuple):
    """A name from `keras.activations`, and the slope below zero of a leaky ReLU."""

    name: str
    slope: float = 0.0


LINEAR = Activation("linear")


def _rectifier(slope: float) -> Activation:
    slope = float(f"{slope:.3g}")
    plain = {0.0: Activation("relu"), 1.0: LINEAR}
    return plain.get(slope, Activation("leaky_relu", slope))


def describe(function: Any) -> Activation:
    """Names an activation function or layer."""
    if isinstance(function, layers.Activation):
        return describe(function.activation)
    if isinstance(function, layers.ReLU | layers.LeakyReLU):
        return _rectifier(function.negative_slope)
    if isinstance(function, layers.PReLU):
        return _rectifier(np.sqrt(np.mean(function.get_weights()[0] ** 2)))
    name = getattr(function, "__name__", type(function).__name__.lower())
    if isinstance(function, _ACTIVATION_LAYERS) or (
        name != "leaky_relu" and function is getattr(keras.activations, name, None)
    ):
        return Activation(name)
    grid = np.linspace(-3, 3, _HEAD, dtype="float32")[None]
    # A function with weights may take only the width that it was built for.
    with contextlib.suppress(Exception):
        if match := _match(grid, _head(function(ops.array(grid)))):
            return match[1]
    return Activation(name)


def _match(before: np.ndarray, after: np.ndarray) -> tuple[int, Activation] | None:
    """The row of `before`, and the activation of it, that gives `after`."""
    negative = np.minimum(before, 0)
    slopes = negative @ after / np.maximum(np.sum(negative**2, axis=1), 1e-12)
    results = [np.maximum(before, 0) + slopes[:, None] * negative]
    results += [np.asarray(keras.activations.get(name)(before)) for name in _CURVES]
    errors = np.max(np.abs(np.stack(results) - after) / (1 + np.abs(after)), axis=-1)
    curve, row = np.unravel_index(errors.argmin(), errors.shape)
    # This allows for the rounding of bfloat16.
    if not errors[curve, row] < 0.01:
        return None
    if curve:
        return int(row), Activation(_CURVES[curve - 1])
    slope = 1.0 if abs(slopes[row] - 1) < 0.01 else round(float(slopes[row]), 4)
    return int(row), _rectifier(slope)


def _head(tensor: Tensor) -> np.ndarray:
    return np.asarray(ops.cast(ops.reshape(tensor, (-1,))[:_HEAD], "float32"))


def is_float(value: Any) -> bool:
    return ops.is_tensor(value) and keras.backend.is_float_dtype(ops.dtype(value))


def has_matrix(layer: Layer) -> bool:
    """Whether a layer without sublayers mixes its inputs by weights."""
    name = type(layer).__name__
    is_elementwise = "Norm" in name or isinstance(layer, layers.PReLU)
    return (
        len(walk.all_layers(layer)) == 1
        and not is_elementwise
        and any(len(weight.shape) > 1 for weight in layer.weights)
    )


class _Signal(NamedTuple):
    """A tensor, and the ids of the layers that it comes from with no activation."""

    head: np.ndarray
    sources: frozenset[int]


class _Tracer:
    def __init__(self) -> None:
        self.found: dict[int, Activation] = {}
        # By a tensor's size, then by the bytes of its head.
        self._signals: dict[int, dict[bytes, _Signal]] = collections.defaultdict(dict)
        self._rng = np.random.default_rng(0)
        self._inside = False

    def observe(self, layer: Layer, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._inside:
            return call(*args, **kwargs)
        sources = self.read((args, kwargs))
        self._inside = True
        outputs = call(*args, **kwargs)
        plain = unwrap(layer)
        if isinstance(plain, kernel_layout.LINEAR):
            activation = self.found.setdefault(id(plain), describe(plain.activation))
            sources = frozenset([id(plain)] if activation == LINEAR else [])
        elif isinstance(plain, layers.RNN) or has_matrix(plain):
            self.found[id(plain)], sources = LINEAR, frozenset()
        elif isinstance(layer, _ACTIVATION_LAYERS):
            self._settle(sources, describe(layer))
        elif sources:
            # It may be an activation in a `Lambda`, or in a class of the user's.
            self.read(outputs)
        self._inside = False
        sources = frozenset(s for s in sources if self.found[s] == LINEAR)
        return self._emit(outputs, sources) if is_float(outputs) else outputs

    def read(self, tensors: Any) -> frozenset[int]:
        """The sources of these tensors. Notes the activations that gave them."""
        sources: frozenset[int] = frozenset()
        for tensor in filter(is_float, tree.flatten(tensors)):
            head, known = _head(tensor), self._signals[int(ops.size(tensor))]
            if head.tobytes() not in known:
                origin = self._explain(head, list(known.values())[-_ARGUMENTS:])
                known[head.tobytes()] = _Signal(head, origin)
            sources |= known[head.tobytes()].sources
        return sources

    def _explain(self, head: np.ndarray, recent: list[_Signal]) -> frozenset[int]:
        """Tries each activation on each recent tensor, and on each sum of two."""
        pairs = itertools.combinations(recent[-_TERMS:], 2)
        sums = [_Signal(a.head + b.head, a.sources | b.sources) for a, b in pairs]
        guesses = [g for g in recent + sums if g.sources and np.isfinite(g.head).all()]
        if not (guesses and head.size and np.isfinite(head).all()):
            return frozenset()
        match = _match(np.stack([guess.head for guess in guesses]), head)
        if match is None:
            return frozenset()
        row, activation = match
        self._settle(guesses[row].sources, activation)
        return guesses[row].sources if activation == LINEAR else frozenset()

    def _settle(self, sources: frozenset[int], activation: Activation) -> None:
        for source in sources:
            if self.found[source] == LINEAR:
                self.found[source] = activation

    def _emit(self, outputs: Tensor, sources: frozenset[int]) -> Tensor:
        if sources:
            # Both signs, in values that every float dtype holds exactly.
            noise = self._rng.integers(8, 96, _HEAD) / 32 * np.resize([-1, 1], _HEAD)
            noise = np.resize(noise.astype("float32"), tuple(outputs.shape))
            outputs = ops.cast(noise, ops.dtype(outputs))
        head = _head(outputs)
        self._signals[int(ops.size(outputs))][head.tobytes()] = _Signal(head, sources)
        return outputs


def find(model: Layer, inputs: Any) -> dict[int, Activation]:
    """By `id` and in execution order, the first activation after each kernel layer.

    The search passes normalization, dropout, pooling, merging and any other layer
    without a kernel. It gives `LINEAR` if it ends at a kernel or at the output.
    """
    tracer = _Tracer()
    whole = (KernelWrapper, layers.RNN, *kernel_layout.LINEAR, *_ACTIVATION_LAYERS)
    with probe.Draft(), contextlib.ExitStack() as stack:
        for layer in walk.all_layers(model):
            if isinstance(layer, whole) or len(walk.all_layers(layer)) == 1:
                observe = functools.partial(tracer.observe, layer)
                stack.enter_context(probe.intercepted(layer, observe))
        tracer.read(probe.run(model, inputs))
    return tracer.found
