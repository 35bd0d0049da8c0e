"""Copies a layer attribute by attribute, where its constructor cannot be run again."""

import functools
import inspect
import types
from collections.abc import Callable
from typing import Any

import keras

from keras_hidden._core import compat
from keras_hidden._core.model import parts, walk
from keras_hidden._core.model.copying import _edits
from keras_hidden._core.typing import Layer


def _without_state(value: Any) -> Any:
    """An optimizer, a metric or a sampler as if new; anything else as it is."""
    if isinstance(value, keras.random.SeedGenerator):
        return keras.random.SeedGenerator(value.get_config()["seed"])
    if isinstance(value, keras.losses.Loss | type) or not hasattr(value, "from_config"):
        return value
    return type(value).from_config(value.get_config())


def blank(layer: Layer) -> Layer:
    """An object of the same class, on which only Keras's own constructor has run."""
    kind: Any = parts.original_class(layer)
    base = keras.Model if isinstance(layer, keras.Model) else keras.Layer
    new = kind.__new__(kind)
    base.__init__(new, name=layer.name, dtype=layer.dtype_policy)
    for name in ("autocast", "supports_masking", "supports_jit", "input_spec"):
        setattr(new, name, getattr(layer, name))
    new.activity_regularizer = layer.activity_regularizer
    return new


class _Mapper:
    """Gives for an attribute's value the one that belongs in the copy."""

    def __init__(self, old: Layer, new: Layer, copy: Callable[[Layer], Layer]) -> None:
        self._copy, self._inside = copy, walk.all_layers(old)
        self.known: dict[int, Any] = {id(old): new}

    def __call__(self, value: Any) -> Any:
        if id(value) not in self.known:
            # A function that calls itself finds this meanwhile.
            self.known[id(value)] = value
            self.known[id(value)] = self._map(value)
        return self.known[id(value)]

    def _map(self, value: Any) -> Any:
        if isinstance(value, keras.Layer):
            return self._copy(value) if value in self._inside else value
        if isinstance(value, dict):
            return {key: self(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self, value))
        if isinstance(value, tuple):
            return getattr(value, "_make", tuple)(map(self, value))
        if isinstance(value, types.MethodType):
            return types.MethodType(value.__func__, self(value.__self__))
        if isinstance(value, functools.partial):
            function, args = self(value.func), map(self, value.args)
            return functools.partial(function, *args, **self(value.keywords))
        if isinstance(value, types.FunctionType) and value.__closure__:
            return self._function(value)
        return _without_state(value)

    def _function(self, old: types.FunctionType) -> types.FunctionType:
        """A closure may hold the layer, or layers in it."""
        contents = [cell.cell_contents for cell in old.__closure__ or ()]
        cells = tuple(types.CellType(self(value)) for value in contents)
        new = types.FunctionType(
            old.__code__, old.__globals__, old.__name__, old.__defaults__, cells
        )
        new.__kwdefaults__ = old.__kwdefaults__
        return new


def fill(old: Layer, new: Layer, copy: Callable[[Layer], Layer]) -> None:
    """Gives a blank layer, or a plain graph, what the original's class has added."""
    new.__class__ = parts.original_class(old)
    mapper = _Mapper(old, new, copy)
    # First of all, so that the weights are listed in the same order.
    for weight in compat.own_weights(old):
        mapper.known[id(weight)] = new.add_weight(
            shape=weight.shape,
            initializer="zeros",
            dtype=weight.dtype,
            trainable=any(weight is one for one in compat.own_parameters(old)),
            regularizer=weight.regularizer,
            constraint=weight.constraint,
            aggregation=weight.aggregation,
            name=weight.name,
        )
    if not walk.has_graph(old):
        for part in compat.direct_layers(old):
            compat.track(new, mapper(part))
    compat.copy_records(old, new)
    of_keras = set(vars(new))
    for name, value in compat.own_attributes(old).items():
        if name not in of_keras and name != _edits.KEY:
            setattr(new, name, mapper(value))


def fill_from_compile(old: Layer, new: Layer, copy: Callable[[Layer], Layer]) -> None:
    """Gives a copy what a class's own `compile` has set, such as a second optimizer."""
    if type(old).compile is keras.Model.compile:
        return
    mapper, arguments = _Mapper(old, new, copy), inspect.signature(old.compile)
    with compat.unlocked(new):
        for name, value in compat.own_attributes(old).items():
            is_missing = name not in vars(new) and not name.startswith(
                ("_", _edits.KEY)
            )
            if is_missing or name in arguments.parameters:
                setattr(new, name, mapper(value))
