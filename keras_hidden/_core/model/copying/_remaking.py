"""Makes a layer again, unbuilt, from what its constructor was given."""

import inspect
import types
from collections.abc import Callable, Iterable
from typing import Any

import keras
from keras import layers, tree

from keras_hidden._core import compat
from keras_hidden._core.model import parts, walk
from keras_hidden._core.model.layer_kinds import WrapsKernels
from keras_hidden._core.typing import Layer

# What a missing or broken `get_config` or `from_config` raises.
NO_CONFIG = (NotImplementedError, TypeError, ValueError, AttributeError, KeyError)


def custom_objects(objects: Iterable[Any]) -> dict[str, Any]:
    """The user's own classes and functions among these, so none needs registering."""
    kinds = (x if inspect.isfunction(x) else parts.original_class(x) for x in objects)
    known = ("keras", "keras_hidden", "builtins")
    return {k.__name__: k for k in kinds if k.__module__.split(".")[0] not in known}


def input_shape(layer: Layer) -> Any:
    """The shape of its first argument, when it was built."""
    config = layer.get_build_config()
    shape = config.get("input_shape") or next(iter(config["shapes_dict"].values()))
    return tree.lists_to_tuples(shape)


def float_policy(layer: Layer) -> Any:
    """The dtype policy for a new layer beside this one, which may be quantized."""
    policy = layer.dtype_policy
    return policy.name.rpartition("_from_")[2] if layer.quantization_mode else policy


def settings(layer: Layer) -> dict[str, Any]:
    """What a layer that takes this one's place keeps."""
    return {
        "name": layer.name,
        "dtype": layer.dtype_policy,
        "trainable": layer.trainable,
    }


def accepted(kind: type, config: dict[str, Any]) -> dict[str, Any]:
    """Without Keras's own entries, if the constructor has no `**kwargs` for them."""
    parameters = inspect.signature(kind.__init__).parameters  # type: ignore[misc]
    if any(one.kind is one.VAR_KEYWORD for one in parameters.values()):
        return config
    refused = {"name", "trainable", "dtype"} - parameters.keys()
    return {key: value for key, value in config.items() if key not in refused}


def _from_config(
    layer: Any, kind: Any, config: dict[str, Any], known: dict[str, Any]
) -> Any:
    for key, value in vars(layer).items():
        is_activation = config.get(key) and key.endswith("activation")
        if is_activation and inspect.isfunction(value):
            config[key] = value
    if not isinstance(layer, keras.Layer):
        return kind.from_config(config)
    inside = walk.all_layers(layer)
    held = [x for part in inside for x in vars(part).values() if callable(x)]
    with keras.saving.custom_object_scope(custom_objects([*inside, *held]) | known):
        return kind.from_config(accepted(kind, config))


def fresh(layer: Any, helpers: Iterable[Any] = (), /, **changes: Any) -> Any:
    """An unbuilt layer of the same config, with `changes` that may name `helpers`."""
    if isinstance(layer, layers.Lambda):
        # Through its config, the function would lose its module's globals.
        options = {"name": layer.name, "dtype": layer.dtype_policy}
        shape, kind = compat.lambda_output_shape(layer), type(layer)
        return kind(layer.function, shape, layer.mask, layer.arguments, **options)
    if isinstance(layer, WrapsKernels):
        # The changes are for the layer in it.
        options = {k: v for k, v in layer.get_config().items() if k != "layer"}
        return type(layer)(fresh(layer.layer, helpers, **changes), **options)
    try:
        config = {**layer.get_config(), **changes}
        return _from_config(layer, type(layer), config, custom_objects(helpers))
    except NO_CONFIG as error:
        raise ValueError(
            f"Cannot copy the {type(layer).__name__} {layer.name!r}. It needs a "
            "`get_config` and a `from_config` that work, as it does for saving."
        ) from error


class _Substituter:
    """Puts copies into a constructor's arguments, in place of the layers there."""

    def __init__(self, owner: Layer, copy: Callable[[Layer], Layer]) -> None:
        self._inside, self._copy = list(parts.of(owner).values()), copy
        # Stand-ins for classes, each of which is deserialized as one of the copies.
        self.stand_ins: dict[str, Any] = {}

    def _described(self, entry: dict[str, Any]) -> Layer | None:
        """The layer in the owner that a serialized one stands for."""
        if not isinstance(config := entry.get("config"), dict):
            return None
        found = [
            part
            for part in self._inside
            if type(part).__name__ == entry.get("class_name")
            and config.get("name", part.name) == part.name
        ]
        return found[0] if len(found) == 1 else None

    def __call__(self, value: Any) -> Any:
        if isinstance(value, keras.Layer):
            return self._copy(value)
        if isinstance(value, keras.Variable):
            raise ValueError(f"A copy would share the weight {value.path!r}.")
        if isinstance(value, dict) and (part := self._described(value)) is not None:
            name, copied = f"copy_{len(self.stand_ins)}", self._copy(part)
            self.stand_ins[name] = types.SimpleNamespace(from_config=lambda _: copied)
            kind = {"module": __name__, "class_name": name, "registered_name": name}
            return {**kind, "config": {}}
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list) or type(value) is tuple:
            return (list if isinstance(value, list) else tuple)(map(self, value))
        return value


def _has_true_config(layer: Layer, kind: Any) -> bool:
    """Keras notes a layer's arguments, but gives a model's defaults in their place."""
    if isinstance(layer, keras.Sequential):
        return False  # Its layers would be added to those that its constructor makes.
    if not isinstance(layer, keras.Model):
        return True
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    named = {one.name for one in parameters if one.kind is not one.VAR_KEYWORD}
    is_inherited = kind.get_config.__module__.startswith("keras.")
    return not is_inherited or (named <= {"name"} and not walk.has_graph(layer))


def may_load(layer: Layer) -> bool:
    """False where it is plain that Keras could not load it from its config."""
    kind: Any = parts.original_class(layer)
    try:
        config = kind.get_config(layer)
    except NO_CONFIG:
        return False
    parameters = list(inspect.signature(kind.__init__).parameters.values())[1:]
    named = (one for one in parameters if one.kind is one.POSITIONAL_OR_KEYWORD)
    required = {one.name for one in named if one.default is one.empty}
    return required <= config.keys() or not kind.from_config.__module__.startswith(
        "keras."
    )


def construct(layer: Layer, copy: Callable[[Layer], Layer]) -> Layer | None:
    """What its config makes, with `copy` of each layer in it. `None` if that fails."""
    kind: Any = parts.original_class(layer)
    if not _has_true_config(layer, kind):
        return None
    substitute = _Substituter(layer, copy)
    try:
        config = substitute(kind.get_config(layer))
        return _from_config(layer, kind, config, substitute.stand_ins)
    except NO_CONFIG:
        return None
