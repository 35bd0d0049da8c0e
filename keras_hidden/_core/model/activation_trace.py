"""Finds which activation follows a layer, and which layer gives a model's output.

A subclassed model has no graph, and its activations may be plain function calls. So
`trace` runs the model once, with each pre-activation swapped for noise of its own, and
recognizes by their values the tensors that later layers receive.
"""

import collections
import contextlib
import functools
import itertools
import math
from typing import Any, NamedTuple

import numpy as np
from keras import layers, ops, tree

from keras_hidden._core.arrays import as_array
from keras_hidden._core.model import kernel_layout, overrides, probe, walk
from keras_hidden._core.model.activations import (
    ACTIVATION_LAYERS,
    LEADING,
    LINEAR,
    Activation,
    has_matrix,
    is_float,
    leading,
    match,
    measured,
)
from keras_hidden._core.model.layer_kinds import WrapsKernels, unwrap
from keras_hidden._core.typing import Layer, Shape, Tensor

# How far back to look for the argument of a function, and for the terms of a sum.
_ARGUMENTS, _TERMS = 32, 6


def _has_values(value: Any) -> bool:
    """A sparse tensor has none to compare, nor has one in a compiled loop."""
    with contextlib.suppress(TypeError, ValueError, NotImplementedError):
        return not is_float(value) or as_array(value).dtype != object
    return False


class Head(NamedTuple):
    """A layer that gives an output, perhaps through a softmax or a sigmoid."""

    layer: Layer
    output_index: int
    output_count: int
    path: tuple[int | str, ...]
    gives_logits_to_activation: bool


class _Signal(NamedTuple):
    """A tensor's leading values, and the layers that it comes from unactivated.

    It is direct if nothing has changed its values since that layer.
    """

    values: np.ndarray
    sources: frozenset[int] = frozenset()
    is_direct: bool = False


class Trace:
    """What one run has found, by the `id` of a layer and in execution order.

    Attributes:
        following: The first activation after each layer with a kernel. The search
            passes normalization, dropout, pooling, merging and any other layer without
            a kernel. It gives `LINEAR` if it ends at a kernel or at the output.
        slopes: For a layer that feeds a ReLU directly 0, or the slope of a leaky one.
        heads: The output layers.
    """

    def __init__(self) -> None:
        self.following: dict[int, Activation] = {}
        self.slopes: dict[int, float] = {}
        self.heads: dict[int, Head] = {}
        # By a tensor's size, then by the bytes of its leading values.
        self._signals: dict[int, dict[bytes, _Signal]] = collections.defaultdict(dict)
        self._pre_activations: list[tuple[Layer, np.ndarray, Shape]] = []
        self._rng = np.random.default_rng(0)
        self._inside = False

    def _observe(self, layer: Layer, call: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._inside or not all(map(_has_values, tree.flatten((args, kwargs)))):
            return call(*args, **kwargs)
        inputs, plain = self._read((args, kwargs)), unwrap(layer)
        is_linear = isinstance(plain, kernel_layout.LINEAR)
        self._inside = True
        with contextlib.ExitStack() as stack:
            if is_linear:
                tap = functools.partial(self._swap_pre_activation, plain)
                stack.enter_context(probe.tapped(plain, tap))
            outputs = call(*args, **kwargs)
        self._inside = False
        if is_linear:
            self.following.setdefault(id(plain), LINEAR)
            signal = _Signal(leading(outputs), frozenset([id(plain)]), True)
            self._record(outputs, self._activate(signal, measured(plain)))
        elif isinstance(plain, layers.RNN) or has_matrix(plain):
            self.following[id(plain)] = LINEAR
        elif isinstance(layer, ACTIVATION_LAYERS):
            for signal in inputs:
                self._record(outputs, self._activate(signal, measured(layer)))
        elif any(signal.sources for signal in inputs):
            return self._pass_through(inputs, outputs)
        return outputs

    def _pass_through(self, inputs: list[_Signal], outputs: Any) -> Any:
        # It may be an activation in a `Lambda`, or in a class of the user's.
        if any(signal.is_direct for signal in self._read(outputs)):
            return outputs
        sources = {source for signal in inputs for source in signal.sources}
        waiting = frozenset(s for s in sources if self.following[s] == LINEAR)
        if not (waiting and is_float(outputs) and _has_values(outputs)):
            return outputs
        outputs = self._noise_like(outputs)
        self._record(outputs, _Signal(leading(outputs), waiting))
        return outputs

    def _noise_like(self, tensor: Tensor) -> Tensor:
        # Both signs, in values that every float dtype holds exactly.
        noise = self._rng.integers(8, 96, LEADING) / 32 * np.resize([-1, 1], LEADING)
        noise = np.resize(noise.astype("float32"), tuple(tensor.shape))
        return ops.cast(noise, ops.dtype(tensor))

    def _swap_pre_activation(self, layer: Layer, z: Tensor) -> Tensor:
        z = self._noise_like(z)
        self._pre_activations.append((layer, leading(z), tuple(z.shape)))
        return z

    def _record(self, tensor: Tensor, signal: _Signal) -> None:
        values, known = leading(tensor), self._signals[math.prod(tensor.shape)]
        known[values.tobytes()] = signal._replace(values=values)

    def _read(self, tensors: Any) -> list[_Signal]:
        """What these tensors are. Notes the activations that gave them."""
        found = []
        for tensor in filter(_has_values, filter(is_float, tree.flatten(tensors))):
            values, known = leading(tensor), self._signals[math.prod(tensor.shape)]
            if values.tobytes() not in known:
                recent = list(known.values())[-_ARGUMENTS:]
                self._record(tensor, self._explain(values, recent))
            found.append(known[values.tobytes()])
        return found

    def _explain(self, values: np.ndarray, recent: list[_Signal]) -> _Signal:
        """Tries each activation on each recent tensor, and on each sum of two."""
        pairs = itertools.combinations(recent[-_TERMS:], 2)
        sums = [_Signal(a.values + b.values, a.sources | b.sources) for a, b in pairs]
        guesses = [
            guess
            for guess in recent + sums
            if guess.sources and np.isfinite(guess.values).all()
        ]
        is_usable = guesses and values.size and np.isfinite(values).all()
        if is_usable and (
            found := match(np.stack([g.values for g in guesses]), values)
        ):
            return self._activate(guesses[found[0]], found[1])
        return _Signal(values)

    def _activate(self, signal: _Signal, activation: Activation) -> _Signal:
        """Notes what follows the signal's sources, and gives what is left of it."""
        if activation == LINEAR:
            return signal
        is_rectifier = activation.name in ("relu", "relu6", "leaky_relu")
        for source in signal.sources:
            if self.following[source] == LINEAR:
                self.following[source] = activation
            if signal.is_direct and is_rectifier and 0 <= activation.slope < 0.9:
                self.slopes[source] = activation.slope
        return _Signal(signal.values)

    def _find_heads(self, outputs: Any) -> None:
        leaves = tree.flatten_with_path(outputs)
        for index, (path, output) in enumerate(leaves):
            for layer, values, shape in reversed(self._pre_activations):
                fits = is_float(output) and math.prod(shape) == math.prod(output.shape)
                if fits and (link := _link(values, shape, leading(output))):
                    head = Head(layer, index, len(leaves), path, link != "linear")
                    self.heads.setdefault(id(layer), head)
                    break


def _link(values: np.ndarray, shape: Any, output: np.ndarray) -> str | None:
    """The function that leads from a pre-activation to an output, if any does."""
    # This allows for the rounding of bfloat16.
    close = functools.partial(np.allclose, output, rtol=0.03, atol=1e-4)
    if close(values):
        return "linear"
    if close(1 / (1 + np.exp(-values))):
        return "sigmoid"
    examples = -(-len(values) // math.prod(shape[1:]))
    powers = np.exp(np.resize(values, (examples, *shape[1:])))
    for axis in {-1, min(1, len(shape) - 1)}:
        shares = (powers / powers.sum(axis, keepdims=True)).flat[: len(values)]
        if close(shares, atol=1e-7) or close(np.log(shares)):
            return "softmax"
    return None


def trace(model: Layer, inputs: Any) -> Trace:
    """Runs a built model once, and changes nothing."""
    found = Trace()
    whole = (WrapsKernels, layers.RNN, *kernel_layout.LINEAR, *ACTIVATION_LAYERS)
    watched = [
        layer
        for layer in walk.all_layers(model)
        if isinstance(layer, whole) or len(walk.all_layers(layer)) == 1
    ]
    with probe.Draft(), overrides.each_intercepted(watched, found._observe):
        outputs = probe.run(model, inputs)
    found._read(outputs)
    found._find_heads(outputs)
    return found
