"""Describes how a model is made, without the names and seeds that Keras makes up."""

import contextlib
import inspect
from collections.abc import Mapping
from typing import Any

import keras

from keras_hidden._core import compat
from keras_hidden._core.model import optimizers
from keras_hidden._core.store import fingerprint

# Sublayers are described one by one.
_LEFT_OUT = {
    *("name", "seed", "layers", "input_layers", "output_layers"),
    *("module", "registered_name", "shared_object_id", "build_config"),
    "build_input_shape",  # Only some releases of Keras have it in a Sequential.
}
# What `get_config` raises for an object that cannot be saved.
_NO_CONFIG = (NotImplementedError, TypeError, ValueError, AttributeError)


def of_layers(root: keras.Layer) -> dict[str, Any]:
    """A layer or a model, with all in it, and the weights that training leaves."""
    describer, layers = _Describer(), compat.all_layers(root)
    found = {f"layer {i}": describer.describe(one) for i, one in enumerate(layers)}
    fixed = {
        id(weight): weight
        for layer in layers
        if not layer.trainable_weights
        for weight in layer.weights
    }
    values = list(map(fingerprint.of_array, fixed.values()))
    shapes = [(tuple(weight.shape), weight.dtype) for weight in root.weights]
    found["frozen weights"] = fingerprint.digest(values)
    return found | {"shapes of weights": fingerprint.digest(shapes)}


def of_model(model: keras.Model) -> dict[str, Any]:
    """A compiled model that has not been trained."""
    optimizer, describe = model.optimizer, _Describer().describe
    found = {"loss": describe(model.loss), "optimizer": describe(optimizer)}
    if optimizer is not None:
        inner = optimizers.inner(optimizer)
        if callable(schedule := compat.learning_rate_source(inner)):
            found["optimizer"].pop("learning_rate", None)
            found["schedule"] = describe(schedule)
        found["spared from decay"] = compat.weight_decay_exclusions(inner)
    with contextlib.suppress(*_NO_CONFIG):
        found["loss_weights"] = describe(model.get_compile_config().get("loss_weights"))
    return found | of_layers(model)


def of_arguments(value: Any) -> dict[str, Any]:
    """An object such as a callback, by the attributes named as its arguments are."""
    names = _defaults(type(value)).keys() - {"self", "verbose"} - _LEFT_OUT
    arguments = {name: getattr(value, name, None) for name in sorted(names)}
    return {"class": type(value).__name__, **_Describer().describe(arguments)}


class _Describer(fingerprint.Describer):
    def _object(self, value: Any, depth: int, method: Any) -> Any:
        kind = type(value)
        if not hasattr(kind, "get_config"):
            return super()._object(value, depth, method)
        config = _config(value)
        if isinstance(value, keras.Layer):
            config["dtype"] = value.dtype_policy.name
        for base in kind.__mro__:
            if not fingerprint.is_from_library(base):
                methods = filter(inspect.isfunction, vars(base).values())
                config[f"code of {base.__name__}"] = list(methods)
        if isinstance(value, keras.Function):
            config["wiring"] = _wiring(value)
        return {"class": kind.__name__, **self.describe(config, depth - 1)}


def _defaults(kind: type) -> dict[str, Any]:
    found: dict[str, Any] = {}
    for base in reversed(kind.__mro__):
        if inspect.isfunction(start := vars(base).get("__init__")):
            parameters = inspect.signature(start).parameters
            found |= {name: one.default for name, one in parameters.items()}
    return found


def _config(value: Any) -> dict[str, Any]:
    """Leaves out defaults, so that a release with one more option describes alike."""
    defaults = _defaults(type(value))
    try:
        config = value.get_config()
    except _NO_CONFIG:
        config = {name: getattr(value, name, None) for name in defaults}
    if not fingerprint.is_from_library(type(value)):
        # The config of a user's class may lack some of its settings.
        plain = bool | int | float | str | tuple
        config = config | {
            name: item
            for name, item in vars(value).items()
            if isinstance(item, plain) and name[0] != "_" and name != "built"
        }
    found = {}
    for name, item in config.items():
        # The config has a function as its name alone, or with its line number.
        attribute = getattr(value, name, None)
        # A method may share a setting's name, as in `TextVectorization`.
        if callable(attribute) and getattr(attribute, "__self__", None) is not value:
            item = attribute
        is_plain = isinstance(item, bool | int | float | str)
        is_default = is_plain and name in defaults and item == defaults[name]
        if not is_default:
            found[name] = item
    return _cleaned(found)


def _cleaned(config: Any) -> Any:
    if isinstance(config, list | tuple):
        return list(map(_cleaned, config))
    if not isinstance(config, Mapping):
        return config
    if config.get("class_name") == "__lambda__":
        return "lambda"
    return {
        name: _cleaned(item)
        for name, item in config.items()
        if name not in _LEFT_OUT and item is not None
    }


def _wiring(model: keras.Model) -> str | None:
    """What a Functional model connects to what, with numbers in place of names."""
    try:
        config = model.get_config()
    except _NO_CONFIG:
        return str([type(operation).__name__ for operation in model.operations])
    entries = config.get("layers", [])
    numbers = {entry.get("name"): number for number, entry in enumerate(entries)}
    layer_names = {layer.name for layer in model.layers}
    parts = [config.get("input_layers"), config.get("output_layers")]
    for entry in entries:
        parts += [entry["class_name"], entry.get("inbound_nodes")]
        if entry.get("name") not in layer_names:  # An op, such as `ops.relu`.
            parts.append(entry["config"])
    numbered = keras.tree.map_structure(
        lambda part: numbers.get(part, part) if isinstance(part, str) else part,
        _cleaned(parts),
    )
    return fingerprint.digest(fingerprint.Describer().describe(numbered))
