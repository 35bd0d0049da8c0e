"""Edits to the layers that a constructor has made, and how they are saved.

The config of a keras-hub backbone, or of a user's block, says how to construct it and
not what it holds. So an edited one gets a subclass of the same name, whose config has
one more entry: the original class and the edits. Loading constructs the original, and
replays them. Version 1 of that entry is

    {"version": 1, "class": serialized class, "name": name, **record}

where a record has up to three keys:

    "build": the layer's build config, if `build` is what makes its layers
    "parts": [{"slot": slot, "layer": its replacement} or {"slot": slot, **record}]
    "regularizers": one for each of the layer's own parameters
"""

import dataclasses
import functools
from typing import Any

import keras
from keras.saving import deserialize_keras_object, serialize_keras_object

from keras_hidden._core import compat
from keras_hidden._core.model import parts, walk
from keras_hidden._core.model.copying._remaking import accepted
from keras_hidden._core.typing import Layer

KEY, _VERSION = "keras_hidden_edits", 1
_register = keras.saving.register_keras_serializable("keras_hidden", "Retrofitted")


@dataclasses.dataclass
class Edits:
    """How a layer differs from what its constructor makes.

    Attributes:
        replaced: The slots that hold another layer.
        entered: The slots whose layers have edits of their own.
        is_penalized: Whether its own parameters have other regularizers.
    """

    replaced: set[parts.Slot] = dataclasses.field(default_factory=set)
    entered: set[parts.Slot] = dataclasses.field(default_factory=set)
    is_penalized: bool = False

    def __bool__(self) -> bool:
        return bool(self.replaced or self.entered or self.is_penalized)


def edits_of(layer: Layer) -> Edits:
    return vars(layer).get(KEY) or Edits()


def is_edited(layer: Layer) -> bool:
    """Whether it, or any layer in it, differs from what its constructor makes."""
    return any(map(edits_of, walk.all_layers(layer)))


def keep(layer: Layer, edits: Edits) -> None:
    """Has a layer remember edits that were made to it, and save them."""
    if not edits:
        return
    vars(layer)[KEY] = edits
    if not parts.is_plain_container(layer):
        layer.__class__ = _edited_class(parts.original_class(layer))


def _record(layer: Layer) -> dict[str, Any]:
    edits, record = edits_of(layer), dict[str, Any]()
    if compat.has_own_build(layer) and not walk.has_graph(layer):
        record["build"] = layer.get_build_config()
    record["parts"] = [
        {"slot": list(slot), "layer": serialize_keras_object(part)}
        if slot in edits.replaced
        else {"slot": list(slot), **_record(part)}
        for slot, part in parts.of(layer).items()
        if slot in edits.replaced or slot in edits.entered
    ]
    if edits.is_penalized:
        regularizers = [one.regularizer for one in compat.own_parameters(layer)]
        record["regularizers"] = serialize_keras_object(regularizers)
    return record


def _take_over(made: Layer, saved: Layer) -> None:
    # The layers beside it follow the dtype policy of this process, and so must it.
    policy = made.dtype_policy
    for part in walk.all_layers(saved):
        is_plain = not (part.quantization_mode or policy.quantization_mode)
        if is_plain and part.variable_dtype == policy.variable_dtype:
            part.dtype_policy = policy
    compat.become(made, saved)


def _replay(layer: Layer, record: dict[str, Any]) -> None:
    if record.get("build") and not layer.built:
        layer.build_from_config(record["build"])
    edits, held = Edits(is_penalized="regularizers" in record), parts.of(layer)
    for entry in record["parts"]:
        slot = tuple(entry["slot"])
        if slot not in held:
            raise ValueError(
                f"The saved {type(layer).__name__} was retrofitted at {list(slot)}, "
                "but its class makes no layer there. Load it with the version of the "
                "class that saved it."
            )
        if "layer" in entry:
            _take_over(held[slot], deserialize_keras_object(entry["layer"]))
            edits.replaced.add(slot)
        else:
            _replay(held[slot], entry)
            edits.entered.add(slot)
    if edits.is_penalized:
        regularizers = deserialize_keras_object(record["regularizers"])
        for weight, one in zip(compat.own_parameters(layer), regularizers, strict=True):
            weight.regularizer = one
    keep(layer, edits)


@_register
class Retrofitted:
    """Loads an edited layer or model of any class."""

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Layer:
        config = dict(config)
        record = config.pop(KEY)
        if record["version"] != _VERSION:
            raise ValueError(
                "This model was retrofitted by a later keras_hidden. Upgrade it."
            )
        original = {**record["class"], "config": config}
        layer = deserialize_keras_object(original, custom_objects)
        layer.name = record["name"]
        with keras.saving.custom_object_scope(custom_objects or {}):
            _replay(layer, record)
        return layer

    def get_config(self) -> dict[str, Any]:
        raise NotImplementedError("Keras registers only classes with this method.")


def _serialized_class(kind: type) -> dict[str, Any]:
    """The names by which Keras finds a class, as it writes them for an instance."""
    blank: Any = object.__new__(kind)
    for method in ("get_config", "get_build_config", "get_compile_config"):
        vars(blank)[method] = dict
    entry = serialize_keras_object(blank)
    return {key: entry[key] for key in ("module", "class_name", "registered_name")}


def _refuse_preset(task: Layer, *args: Any, **kwargs: Any) -> None:
    raise ValueError(
        f"A preset cannot hold the retrofitted layers of {task.name!r}. Use "
        '`model.save("model.keras")`.'
    )


@functools.cache
def _edited_class(kind: Any) -> type:
    # Keras fills in the constructor's arguments only if this looks like its own method.
    @functools.wraps(kind.get_config)
    def get_config(self: Layer) -> dict[str, Any]:
        header = {"version": _VERSION, "class": _serialized_class(kind)}
        record = {**header, "name": self.name, **_record(self)}
        return {**accepted(kind, kind.get_config(self)), KEY: record}

    members = {
        "__doc__": kind.__doc__,
        "__module__": __name__,
        "edited_from": kind,
        "get_config": get_config,
        "from_config": Retrofitted.from_config,
    }
    if hasattr(kind, "save_to_preset") and hasattr(kind, "preprocess_samples"):
        members["save_to_preset"] = _refuse_preset
    edited = _register(type(kind)(kind.__name__, (kind,), members))
    # The subclass keeps that name for saving, and the name goes back to the loader.
    _register(Retrofitted)
    return edited
