"""Where a layer holds other layers, and what it is made from."""

import inspect
from collections.abc import Iterator
from typing import Any, TypeAlias

import keras
from keras import layers

from keras_hidden._core import compat
from keras_hidden._core.model import walk
from keras_hidden._core.typing import Layer

# An attribute, then the positions in any lists and dicts. Names would not do: Keras
# makes them up anew in each process. Saved files hold these.
Slot: TypeAlias = tuple[str | int, ...]
# The slot of a layer that Keras tracks though no attribute leads to it any more.
DETACHED = "detached"


def _held(value: Any, slot: Slot) -> Iterator[tuple[Slot, Layer]]:
    if isinstance(value, keras.Layer):
        yield slot, value
    elif isinstance(value, dict | list | tuple):
        items = value.values() if isinstance(value, dict) else value
        for index, item in enumerate(items):
            if isinstance(item, keras.Layer | dict | list | tuple):
                yield from _held(item, (*slot, index))


def of(layer: Layer) -> dict[Slot, Layer]:
    """The layers directly in a layer, each under the first slot that holds it."""
    waiting = {id(part): part for part in compat.direct_layers(layer)}
    if not waiting:
        return {}
    attributes = [("layers", layer.layers)] if walk.has_graph(layer) else []
    attributes += sorted(compat.own_attributes(layer).items())
    found = {
        slot: part
        for name, value in attributes
        for slot, part in _held(value, (name,))
        if waiting.pop(id(part), None) is not None
    }
    rest = [x for x in waiting.values() if not isinstance(x, layers.InputLayer)]
    return found | {(DETACHED, index): part for index, part in enumerate(rest)}


def original_class(value: Any) -> type:
    """Its class, or the one that it had before a retrofit edited the layers in it."""
    return vars(type(value)).get("edited_from", type(value))


def is_foreign(value: Any) -> bool:
    """Whether its class is neither Keras's nor ours."""
    package = original_class(value).__module__.partition(".")[0]
    return package not in ("keras", "keras_hidden")


def is_plain_container(layer: Layer) -> bool:
    """Whether its constructor is handed all its layers, and its config lists them."""
    if not walk.has_graph(layer):
        return type(layer) in (layers.Bidirectional, layers.TimeDistributed)
    parameters = inspect.signature(type(layer).__init__).parameters
    required = {
        name
        for name, one in parameters.items()
        if one.default is one.empty and one.kind is one.POSITIONAL_OR_KEYWORD
    }
    taken = {"layers"} if isinstance(layer, keras.Sequential) else {"inputs", "outputs"}
    passes_on = any(one.kind is one.VAR_POSITIONAL for one in parameters.values())
    return taken <= parameters.keys() or (passes_on and required == {"self"})
