"""Finds and selects the layers of a model.

Keras has no public way to list a layer's sublayers, or to tell whether a call is
the outermost one. This module alone uses the protected methods that do.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras

from keras_hidden._core import checks

Layer: TypeAlias = keras.layers.Layer
Selector: TypeAlias = str | Layer | type | Callable[[Layer], bool]
Selection: TypeAlias = Selector | Sequence[Selector] | None


def inside_layer(layer: Layer) -> bool:
    """Whether another layer or a model is running, at the start of `layer`'s call."""
    entry = layer._get_call_context().entry_layer
    layer._maybe_reset_call_context()
    return entry is not layer


def all_layers(root: Layer) -> list[Layer]:
    """`root` and every layer in it, at any depth, each once."""
    return list(root._flatten_layers())


def generators(layer: Layer) -> list[keras.random.SeedGenerator]:
    """The layer's own, without those of the layers in it."""
    values = vars(layer).values()
    return [value for value in values if isinstance(value, keras.random.SeedGenerator)]


def check_model(model: Any) -> None:
    if not isinstance(model, keras.Layer):
        raise TypeError(f"`model` must be a Keras model. Received: model={model!r}")


def check_selection(
    selection: Selection, name: str = "layers"
) -> list[Selector] | None:
    if selection is None:
        return None
    selectors = list(selection) if isinstance(selection, list | tuple) else [selection]
    if not selectors or not all(isinstance(s, str) or callable(s) for s in selectors):
        rule = "a layer, a name, a class or a predicate, or a list of them"
        raise checks.invalid(name, rule, selection)
    return selectors


def select(model: Layer, selection: Selection, name: str = "layers") -> list[Layer]:
    """The layers that a `layers=` argument means. Each selector must match.

    A name, a class or a layer stands for all that it contains. A predicate is asked
    about every layer.
    """
    layers = all_layers(model)
    selectors = check_selection(selection, name)
    if selectors is None:
        return layers
    chosen: set[int] = set()
    for selector in selectors:
        if isinstance(selector, str):
            checks.choice(name, selector, dict.fromkeys(x.name for x in layers))
            found = [layer for layer in layers if layer.name == selector]
        elif isinstance(selector, type):
            found = [layer for layer in layers if isinstance(layer, selector)]
        elif isinstance(selector, keras.Layer):
            found = [layer for layer in layers if layer is selector]
        else:
            found = [layer for layer in layers if selector(layer)]
        if not found:
            raise ValueError(f"`{name}` matches no layer of the model: {selector!r}")
        if isinstance(selector, str | type | keras.Layer):
            found = [inner for layer in found for inner in all_layers(layer)]
        chosen.update(map(id, found))
    return [layer for layer in layers if id(layer) in chosen]
