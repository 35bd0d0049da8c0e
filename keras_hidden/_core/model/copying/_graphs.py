"""Puts a graph or a stock container together again from other layers."""

from collections.abc import Callable
from typing import Any, TypeAlias

import keras
from keras import layers, tree

from keras_hidden._core import compat
from keras_hidden._core.model import walk
from keras_hidden._core.model.copying import _remaking
from keras_hidden._core.model.copying._surrounded import Insertion
from keras_hidden._core.typing import Layer

Copy: TypeAlias = Callable[[Any], Any]


def _inputs_like(model: keras.Model) -> list[keras.KerasTensor]:
    """Keras's own clone would lose the input layers' names."""
    inputs = getattr(model, "inputs", None) or []
    return [_remaking.fresh(compat.producer(x)[0]).output for x in inputs]


def _sequential(model: Layer, bare: Copy, insertions: dict[int, Insertion]) -> Layer:
    stages = _inputs_like(model)
    for layer in model.layers:
        before, after, _ = insertions.get(id(layer), Insertion())
        stages += [*before, bare(layer), *after]
    return keras.Sequential(stages, name=model.name)


def _through(stages: Any, tensor: Any) -> Any:
    for stage in stages:
        tensor = stage(tensor)
    return tensor


def _functional(model: Layer, bare: Copy, insertions: dict[int, Insertion]) -> Layer:
    shared: dict[int, Any] = {}

    def call(old: Any, *args: Any, **kwargs: Any) -> Any:
        before, after, is_shared = insertions.get(id(old), Insertion())
        first = tree.flatten([args, list(kwargs.values())])[0]
        passed = dict(shared)
        if before and not (is_shared and id(first) in shared):
            passed[id(first)] = _through(before, shared.get(id(first), first))
        if is_shared:
            shared.update(passed)
        args, kwargs = tree.map_structure(
            lambda x: passed.get(id(x), x), (args, kwargs)
        )
        new = bare(old)
        if isinstance(new, keras.Layer):
            kwargs = compat.arguments_for(new, old, kwargs)
        return _through(after, new(*args, **kwargs))

    inputs = tree.pack_sequence_as(model.input, _inputs_like(model))
    return keras.Model(inputs, compat.run_graph(model, inputs, call), name=model.name)


def _bidirectional(layer: Layer, bare: Copy) -> Layer:
    forward, backward = bare(layer.forward_layer), bare(layer.backward_layer)
    options = _remaking.settings(layer)
    known = _remaking.custom_objects(walk.all_layers(forward))
    with keras.saving.custom_object_scope(known):
        new = layers.Bidirectional(
            forward, layer.merge_mode, backward_layer=backward, **options
        )
    # It has made a copy of the forward layer, under another name.
    compat.become(new.forward_layer, forward)
    new.supports_masking = layer.supports_masking
    return new


def put_together(
    container: Layer, bare: Copy, as_one: Copy, insertions: dict[int, Insertion]
) -> Layer:
    """`bare` gives a layer's counterpart, and `as_one` that with its insertions."""
    if isinstance(container, layers.TimeDistributed):
        options = _remaking.settings(container)
        return layers.TimeDistributed(as_one(container.layer), **options)
    if isinstance(container, layers.Bidirectional):
        return _bidirectional(container, bare)
    rebuild = _sequential if isinstance(container, keras.Sequential) else _functional
    return rebuild(container, bare, insertions)
