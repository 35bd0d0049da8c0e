"""Makes a layer anew from its config, also with parts that no file could hold."""

import inspect
from collections.abc import Iterable
from typing import Any

import keras
from keras import layers

from keras_hidden._core.model import walk


def by_name(objects: Iterable[Any]) -> dict[str, Any]:
    """The user's own classes and functions among these, so none needs registering."""
    kinds = (one if inspect.isfunction(one) else type(one) for one in objects)
    known = ("keras", "keras_hidden", "builtins")
    return {k.__name__: k for k in kinds if k.__module__.split(".")[0] not in known}


def fresh(layer: Any, helpers: Iterable[Any] = (), /, **changes: Any) -> Any:
    """An unbuilt layer of the same config, with `changes` that may name `helpers`."""
    if isinstance(layer, layers.Lambda):
        # Through its config, the function would lose its module's globals.
        options = {"name": layer.name, "dtype": layer.dtype_policy}
        given = layer.function, layer._output_shape, layer.mask, layer.arguments
        return type(layer)(*given, **options)
    if isinstance(layer, layers.Wrapper) and hasattr(layer, "fold"):
        # One of our kernel wrappers. The changes are for the layer in it.
        options = {k: v for k, v in layer.get_config().items() if k != "layer"}
        return type(layer)(fresh(layer.layer, helpers, **changes), **options)
    parts = walk.all_layers(layer) if isinstance(layer, keras.Layer) else [layer]
    held = [value for part in parts for value in vars(part).values() if callable(value)]
    try:
        config = {**layer.get_config(), **changes}
        for key, value in vars(layer).items():
            if (
                key in config
                and key.endswith("activation")
                and inspect.isfunction(value)
            ):
                config[key] = value
        with keras.saving.custom_object_scope(by_name([*parts, *held, *helpers])):
            return type(layer).from_config(config)
    except (NotImplementedError, TypeError, ValueError) as error:
        raise ValueError(
            f"Cannot copy the {type(layer).__name__} {layer.name!r}. It needs a "
            "`get_config` and a `from_config` that work, as it does for saving."
        ) from error
