"""Finds and selects the layers of a model, and reads what it declares."""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import keras
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.compat import all_layers as all_layers
from keras_hidden._core.typing import Layer

Selector: TypeAlias = str | Layer | type | Callable[[Layer], bool]
Selection: TypeAlias = Selector | Sequence[Selector] | None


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


def fixed_batch_size(model: keras.Layer) -> int | None:
    """The one that a stateful recurrent layer demands, if there is any."""
    for layer in all_layers(model):
        if isinstance(layer, keras.layers.RNN) and layer.stateful and layer.built:
            return tree.flatten(layer.states)[0].shape[0]
    return None


def declared_batch_size(model: keras.Layer) -> int | None:
    """The one that the model's inputs declare, or else its `fixed_batch_size`."""
    declared = (x.shape[0] for x in getattr(model, "inputs", None) or ())
    return next(filter(None, declared), None) or fixed_batch_size(model)


def has_graph(model: Any) -> bool:
    """Whether it is a Sequential or Functional model."""
    is_graph = isinstance(model, keras.Sequential | keras.Function)
    return is_graph and isinstance(model, keras.Model)


def image_size(model: Layer, channels: int) -> tuple[int, int] | None:
    """The height and width that a model takes, if it says. It must take `channels`."""
    inputs, config = getattr(model, "inputs", None), model.get_build_config() or {}
    shape = inputs[0].shape if inputs else config.get("input_shape")
    if not isinstance(shape, tuple | list) or len(shape) != 4:
        return None
    is_first = checks.data_format(None) == "channels_first"
    taken, height, width = shape[1:] if is_first else (shape[3], *shape[1:3])
    if taken not in (None, channels):
        raise ValueError(
            f"The model takes images with {taken} channel(s), but the files give "
            f"{channels}. Make them with `channels={taken}`."
        )
    return (height, width) if height and width else None
