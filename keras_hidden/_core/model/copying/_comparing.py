"""Tells whether what a constructor has made is what the original holds."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import layers

from keras_hidden._core import compat
from keras_hidden._core.model import parts
from keras_hidden._core.model.copying import _remaking
from keras_hidden._core.typing import Layer


def build_like(old: Layer, new: Layer) -> None:
    if old.built and not new.built and (config := old.get_build_config()):
        new.build_from_config(config)


def _description(value: Any, left_out: Sequence[str]) -> Any:
    if isinstance(value, dict):
        kept = (key for key in value if key not in left_out)
        return {key: _description(value[key], left_out) for key in kept}
    if isinstance(value, list | tuple):
        return [_description(item, left_out) for item in value]
    return value


def is_alike(one: Layer, other: Layer, *left_out: str) -> bool:
    """Whether two layers have the same class and config, names aside."""
    if type(one) is not type(other):
        return False
    left_out = (*left_out, "name", "build_config", "shared_object_id")
    try:
        configs = [one.get_config(), other.get_config()]
    except _remaking.NO_CONFIG:
        return True
    first, second = _description(keras.saving.serialize_keras_object(configs), left_out)
    return bool(first == second)


def has_same_parts(old: Layer, made: Layer) -> bool:
    """Whether, once built, it holds layers and weights where the original does."""
    if compat.has_own_build(old):
        build_like(old, made)
    held, wanted = parts.of(made), parts.of(old)
    needed = {slot for slot, part in wanted.items() if part.weights}
    odd = (needed - held.keys()) | (held.keys() - wanted.keys())
    shapes = [[tuple(w.shape) for w in compat.own_weights(x)] for x in (old, made)]
    return all(slot[0] == parts.DETACHED for slot in odd) and shapes[0] == shapes[1]


def was_changed_by_hand(old: Layer, made: Layer) -> bool:
    """Whether a layer is no longer what its owner's constructor makes."""
    if parts.original_class(old) is not parts.original_class(made):
        return True
    has_state = hasattr(old, "adapt") or isinstance(old, layers.Lambda)
    if old.quantization_mode != made.quantization_mode and not parts.of(old):
        return True
    if has_state or parts.is_foreign(old) or parts.of(old):
        return not has_same_parts(old, made)
    build_like(old, made)  # Some configs change with it.
    return not is_alike(old, made, "trainable", "dtype", "seed")
