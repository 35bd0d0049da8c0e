"""Names the activation that a layer applies, and the last one of a model.

`own` and `last_of` read the layers and the graph, so they also work while a step is
traced. `activation_trace` finds what they cannot see.
"""

import contextlib
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import layers, ops, tree

from keras_hidden._core import compat
from keras_hidden._core.arrays import as_array
from keras_hidden._core.model import walk
from keras_hidden._core.model.layer_kinds import TrainsModel, unwrap
from keras_hidden._core.typing import Layer, Tensor

# How many leading values stand for a tensor. A prime, so that repeated noise does not
# line up with the channels.
LEADING = 127
_CURVES = (
    "relu6",
    "elu",
    "selu",
    "gelu",
    "silu",
    "hard_silu",
    "mish",
    "softplus",
    "tanh",
    "sigmoid",
    "hard_sigmoid",
    "softsign",
)
ACTIVATION_LAYERS = (
    layers.Activation,
    layers.ELU,
    layers.Softmax,
    layers.ReLU,
    layers.LeakyReLU,
    layers.PReLU,
)


_TRANSPARENT = (layers.Identity, layers.Flatten, layers.Reshape)
_OPERATIONS = {"Softmax": "softmax", "LogSoftmax": "log_softmax", "Sigmoid": "sigmoid"}


class Activation(NamedTuple):
    """A name from `keras.activations`, a leaky ReLU's slope and a softmax's axis."""

    name: str
    slope: float = 0.0
    axis: Any = -1


LINEAR = Activation("linear")


def _rectifier(slope: float) -> Activation:
    slope = float(f"{slope:.3g}")
    plain = {0.0: Activation("relu"), 1.0: LINEAR}
    return plain.get(slope, Activation("leaky_relu", slope))


def own(layer: Layer) -> Activation:
    """The one that a layer applies itself, going by names alone."""
    layer = unwrap(layer)
    if isinstance(layer, layers.ReLU | layers.LeakyReLU):
        return _rectifier(layer.negative_slope)
    if isinstance(layer, layers.Softmax):
        return Activation("softmax", axis=layer.axis)
    if isinstance(layer, layers.ELU | layers.PReLU):
        return Activation("elu" if isinstance(layer, layers.ELU) else "leaky_relu")
    function = getattr(getattr(layer, "cell", layer), "activation", None)
    if isinstance(function, ACTIVATION_LAYERS):
        return own(function)
    if function is None:
        return LINEAR
    return Activation(getattr(function, "__name__", type(function).__name__.lower()))


def measured(layer: Layer) -> Activation:
    """As `own`, but it reads learned slopes, and tries out functions of the user's."""
    function, named = getattr(layer, "activation", layer), own(layer)
    if isinstance(function, layers.PReLU):
        return _rectifier(np.sqrt(np.mean(function.get_weights()[0] ** 2)))
    if isinstance(function, layers.Activation):
        return measured(function)
    is_known = function is getattr(keras.activations, named.name, None)
    if isinstance(function, ACTIVATION_LAYERS) or (
        is_known and named.name != "leaky_relu"
    ):
        return named
    grid = np.linspace(-3, 3, LEADING, dtype="float32")[None]
    # A function with weights may take only the width that it was built for.
    with contextlib.suppress(Exception):
        if found := match(grid, leading(function(ops.array(grid)))):
            return found[1]
    return named


def last_of(model: Layer, index: int = 0, is_one_of_many: bool = False) -> Activation:
    """Follows an output back through nested models and layers that change no value."""
    if isinstance(model, TrainsModel):
        model = model.model
    if getattr(model, "outputs", None):
        return _last_before(model.outputs[index])
    inner = getattr(model, "layers", None) or [getattr(model, "layer", None)]
    if isinstance(inner[-1], keras.Layer) and not is_one_of_many:
        # For a subclassed model this is a guess, which the values must bear out.
        return last_of(inner[-1])
    return own(model)


def _last_before(tensor: keras.KerasTensor) -> Activation:
    operation, index = compat.producer(tensor)
    if not isinstance(operation, keras.Layer):
        name = _OPERATIONS.get(type(operation).__name__, "linear")
        return Activation(name, axis=getattr(operation, "axis", -1))
    is_cast = isinstance(operation, layers.Activation) and own(operation) == LINEAR
    if (is_cast or isinstance(operation, _TRANSPARENT)) and operation.output is tensor:
        return _last_before(operation.input)
    return last_of(operation, index, len(tree.flatten(operation.output)) > 1)


def match(before: np.ndarray, after: np.ndarray) -> tuple[int, Activation] | None:
    """The row of `before`, and the activation of it, that gives `after`."""
    negative = np.minimum(before, 0)
    slopes = negative @ after / np.maximum(np.sum(negative**2, axis=1), 1e-12)
    results = [np.maximum(before, 0) + slopes[:, None] * negative]
    results += [as_array(keras.activations.get(name)(before)) for name in _CURVES]
    errors = np.max(np.abs(np.stack(results) - after) / (1 + np.abs(after)), axis=-1)
    curve, row = np.unravel_index(errors.argmin(), errors.shape)
    # This allows for the rounding of bfloat16.
    if not errors[curve, row] < 0.01:
        return None
    if curve:
        return int(row), Activation(_CURVES[curve - 1])
    slope = 1.0 if abs(slopes[row] - 1) < 0.01 else round(float(slopes[row]), 4)
    return int(row), _rectifier(slope)


def leading(tensor: Tensor) -> np.ndarray:
    return as_array(tensor).flat[:LEADING].astype("float32")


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
