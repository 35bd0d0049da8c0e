"""Writes the lines that change how a model ends."""

from typing import Any

import keras
from keras import layers

from keras_hidden._core import compat
from keras_hidden._core.model import activations, walk
from keras_hidden._core.typing import Layer
from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output


def last_layer(case: Evidence, output: Output) -> Layer | None:
    """The layer that gives an output, inside any nested models."""
    model: Any = case.model
    if not getattr(model, "outputs", None):
        rows = case.measured.layers
        return rows[-1].layer if rows and output.is_alone else None
    index = output.index
    while getattr(model, "outputs", None):
        model, index = compat.producer(model.outputs[index])
    if isinstance(model, layers.TimeDistributed):
        return model.layer
    return model if isinstance(model, keras.Layer) else None


def set_activation(case: Evidence, layer: Layer | None, name: str) -> str | None:
    # A recurrent layer's activation is part of its memory.
    if not hasattr(layer, "activation") or isinstance(layer, layers.RNN):
        return None
    found = _lines.reference(case.model, layer)
    return found and f"{found}.activation = keras.activations.{name}"


def with_activation(
    case: Evidence, output: Output, name: str, loss: str | None = None
) -> str | None:
    """Ends the output with this activation, and compiles, perhaps with another loss."""
    layer = last_layer(case, output)
    if statement := set_activation(case, layer, name):
        losses = loss and _lines.losses_with(case, output, loss)
        return _lines.join(statement, _lines.recompile(case, losses))
    if isinstance(layer, activations.ACTIVATION_LAYERS):
        return _after_input_of(case, output, f"Activation({name!r})", loss)
    return None


def with_head(
    case: Evidence, output: Output, units: int, name: str, loss: str | None = None
) -> str | None:
    """Puts a layer of so many units in place of the last one, and compiles."""
    layer, options = last_layer(case, output), f"activation={name!r}"
    if type(layer) is layers.Dense:
        return _after_input_of(case, output, f"Dense({units}, {options})", loss)
    if layer and type(layer) is layers.Conv2D and layer.strides == (1, 1):
        shape = f"{layer.kernel_size}, padding={layer.padding!r}"
        return _after_input_of(
            case, output, f"Conv2D({units}, {shape}, {options})", loss
        )
    return None


def _after_input_of(
    case: Evidence, output: Output, new: str, loss: str | None
) -> str | None:
    layer = last_layer(case, output)
    if not any(layer is one for one in getattr(case.model, "layers", ())):
        return None
    assert layer is not None
    tensor = f"keras.layers.{new}({_lines.reference(case.model, layer, 'old')}.input)"
    return with_output(case, output, tensor, loss)


def with_output(
    case: Evidence, output: Output, tensor: str, loss: str | None = None, **options: Any
) -> str | None:
    """Makes and compiles a model whose output is `tensor`, of the model `old`."""
    if not (walk.has_graph(case.model) and output.is_alone):
        return None
    inputs = (
        "old.inputs[0]" if isinstance(case.model, keras.Sequential) else "old.input"
    )
    compiling = _lines.recompile(case, loss, old="old", **options)
    return _lines.join(
        "old = model", f"model = keras.Model({inputs}, {tensor})", compiling
    )
