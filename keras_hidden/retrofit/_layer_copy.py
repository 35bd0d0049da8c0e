"""Carries over what one layer has learned to another."""

from typing import Any

from keras import layers, tree

from keras_hidden._core.model import walk
from keras_hidden._core.model.copying import fresh
from keras_hidden._core.model.walk import Layer


def transfer(source: Layer, target: Layer) -> None:
    """Copies weights, vocabularies and what is frozen, between layers of one make."""
    for old, new in zip(walk.all_layers(source), walk.all_layers(target), strict=True):
        new.trainable = old.trainable
        is_lookup = isinstance(old, layers.StringLookup | layers.IntegerLookup)
        if is_lookup and old.get_config()["vocabulary"] is None:
            weights = old.idf_weights.numpy() if old.output_mode == "tf_idf" else None
            new.set_vocabulary(old.get_vocabulary(), idf_weights=weights)
    for old, new in zip(source.weights, target.weights, strict=True):
        new.assign(old.numpy())
        new.trainable = old.trainable
    for part in walk.all_layers(target):
        if isinstance(part, layers.Normalization) and part.built:
            part.finalize_state()


def input_shape(layer: Layer) -> Any:
    """That of its first argument, when it was built."""
    config = layer.get_build_config()
    shape = config.get("input_shape") or next(iter(config["shapes_dict"].values()))
    return tree.lists_to_tuples(shape)


def built_copy(layer: Layer) -> Layer:
    copy = fresh(layer)
    copy.build_from_config(layer.get_build_config())
    transfer(layer, copy)
    return copy


def settings(layer: Layer) -> dict[str, Any]:
    """What a layer that takes this one's place keeps."""
    return {
        "name": layer.name,
        "dtype": layer.dtype_policy,
        "trainable": layer.trainable,
    }
