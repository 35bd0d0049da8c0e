"""Finds out what happens to each linear layer's output, in any kind of model.

A subclassed model has no graph to read. So one pass replaces every pre-activation
with a tag, a random pattern of its own, and watches where the tags turn up:
rectified on the way into a layer, or as the model's output.
"""

import contextlib
import dataclasses
import functools
import math
from collections.abc import Callable, Iterator
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core.model import kernel_layout, probe, walk
from keras_hidden._core.typing import Tensor
from keras_hidden.prefit._shared._linear import tapped

Layer: TypeAlias = keras.layers.Layer

# A prime, so that a repeated tag does not line up with the channels.
_TAG_LENGTH = 61
# Covers the rounding of bfloat16.
_close = functools.partial(np.allclose, rtol=0.03, atol=1e-4)


@dataclasses.dataclass(frozen=True)
class Head:
    """A layer that gives a model's output, perhaps through a softmax or sigmoid."""

    layer: Layer
    output_index: int
    gives_logits_to_activation: bool


@dataclasses.dataclass
class Trace:
    """What a pass has found, by the `id` of the layer.

    Attributes:
        slopes: For a layer that feeds a ReLU 0, or the slope of a leaky one.
        heads: The output layers.
        outputs: The structure of the model's outputs, with their indices as leaves.
    """

    slopes: dict[int, float] = dataclasses.field(default_factory=dict)
    heads: dict[int, Head] = dataclasses.field(default_factory=dict)
    outputs: Any = None


def trace(model: Layer, inputs: Any, draft: probe.Draft) -> Trace:
    found = Trace()
    rng = np.random.default_rng(0)
    # By its positive part, which no rectifier changes.
    tags: dict[bytes, tuple[Layer, np.ndarray, tuple[int, ...]]] = {}

    def tag(layer: Layer, z: Tensor) -> Tensor:
        # Sixteenths are exact in every float type, and 4 is below ReLU6's cap.
        size = min(_TAG_LENGTH, math.prod(z.shape))
        signs = np.resize([-1, 1], size)
        values = (rng.integers(8, 65, size) * signs / 16).astype("float32")
        tags[_key(values)] = layer, values, tuple(z.shape)
        return ops.cast(_repeated(values, z.shape), z.dtype)

    def watch(call: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        outputs = call(*args, **kwargs)
        for array in _arrays((args, kwargs, outputs)):
            start = _start(array)
            if match := tags.get(_key(start)):
                layer, values, _ = match
                slope = float(start[0] / values[0])
                if 0 <= slope < 0.9 and _close(start[::2], slope * values[::2]):
                    found.slopes[id(layer)] = slope
        return outputs

    with contextlib.ExitStack() as stack:
        stack.enter_context(draft.aside())
        for layer in walk.all_layers(model):
            # The probe has a stand-in for this one, and watches the layer in it.
            if not isinstance(layer, keras.layers.TimeDistributed):
                stack.enter_context(probe.intercepted(layer, watch))
            if isinstance(layer, kernel_layout.LINEAR):
                stack.enter_context(tapped(layer, functools.partial(tag, layer)))
        outputs = probe.run(model, inputs)

    flat = tree.flatten(outputs)
    found.outputs = tree.pack_sequence_as(outputs, list(range(len(flat))))
    for index, output in enumerate(flat):
        for array in _arrays(output):
            for layer, values, shape in reversed(tags.values()):
                if math.prod(shape) == array.size and (
                    link := _link(values, shape, _start(array))
                ):
                    head = Head(layer, index, link != "identity")
                    found.heads.setdefault(id(layer), head)
                    break
    return found


def _repeated(values: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    size = math.prod(shape)
    return np.tile(values, -(-size // len(values)))[:size].reshape(shape)


def _key(values: np.ndarray) -> bytes:
    return bytes([len(values)]) + values[1::2].tobytes()


def _start(array: np.ndarray) -> np.ndarray:
    return array.flat[:_TAG_LENGTH].astype("float32")


def _arrays(structure: Any) -> Iterator[np.ndarray]:
    for value in tree.flatten(structure):
        if ops.is_tensor(value) and hasattr(value, "__array__"):
            try:
                array = np.asarray(value)
            except (TypeError, NotImplementedError):
                continue  # The body of a compiled loop has no values.
            if "float" in array.dtype.name and array.size:
                yield array


def _link(values: np.ndarray, shape: tuple[int, ...], start: np.ndarray) -> str | None:
    """The function that leads from a tag to the start of an output."""
    if _close(start, values):
        return "identity"
    if _close(start, 1 / (1 + np.exp(-values))):
        return "sigmoid"
    examples = -(-len(values) // math.prod(shape[1:]))
    powers = np.exp(_repeated(values, (examples, *shape[1:])))
    for axis in {-1, min(1, len(shape) - 1)}:
        shares = _start(powers / powers.sum(axis, keepdims=True))[: len(values)]
        if np.allclose(start, shares, 0.03, 1e-7) or _close(start, np.log(shares)):
            return "softmax"
    return None
