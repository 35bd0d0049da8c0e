"""An augmentation as a layer of a model."""

from __future__ import annotations

import contextlib
import warnings
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import compat, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.seeds import Draws
from keras_hidden.augment._engine import _element
from keras_hidden.augment._engine._inputs import InputAdapter
from keras_hidden.augment._engine._options import LayerWithOptions
from keras_hidden.augment._engine._roles import IMAGES, Fields
from keras_hidden.augment._engine._signature import Signature
from keras_hidden.augment._engine._traits import Trait

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation


def call(
    layer: Augmentation, through_keras: Callable[..., Any], element: Any, kwargs: Any
) -> Any:
    """Saved models hold what Keras is given here, and the order of what it gives."""
    roles = layer._roles
    fields = roles.split(element)
    used = Signature(layer, fields, True).used
    if keras.backend.is_keras_tensor(fields[IMAGES]):
        _warn_if_rescaled(layer, fields[IMAGES])
    if roles.is_given:
        return through_keras(roles.join(element, fields | used), **kwargs)
    inputs = _element.as_keras_dict(used) if len(used) > 1 else used[IMAGES]
    return roles.join(element, fields | roles.split(through_keras(inputs, **kwargs)))


def run(layer: Augmentation, inputs: Any, training: bool) -> Any:
    adapter = InputAdapter(layer, layer._roles.split(inputs), True)
    if training and not tensorflow_glue.in_graph():
        adapter.warn_of_wrong_range()
    draws = Draws.next(layer._generator) if training else None
    return _in_form_of(layer, inputs, adapter.run(adapter.used, draws, None))


def specs(layer: Augmentation, inputs: Any) -> Any:
    inputs = tree.map_structure(
        lambda one: one if one is None else keras.KerasTensor(one.shape, one.dtype),
        inputs,
    )
    signature = Signature(layer, layer._roles.split(inputs), True)
    return _in_form_of(layer, inputs, signature.specs)


def _in_form_of(layer: Augmentation, inputs: Any, results: Fields) -> Any:
    if isinstance(inputs, Mapping) and not layer._roles.is_given:
        return _element.as_keras_dict(results)
    return layer._roles.join(inputs, layer._roles.split(inputs) | results)


def _warn_if_rescaled(layer: Augmentation, images: keras.KerasTensor) -> None:
    """A compiled model cannot check its pixels, but its layers show where they are."""
    if layer._given_range is not None or not layer._reads_range(layer._roles.kind):
        return
    # A tensor may come from no layer, and a layer may have several inputs.
    with contextlib.suppress(AttributeError, ValueError):
        before = compat.producer(images)[0]
        while not _rescales(before):
            is_ours = isinstance(before, LayerWithOptions)
            if not (is_ours or hasattr(before, "transform_images")):
                return
            before = compat.producer(before.input)[0]
        warnings.warn(
            f"{layer._label()} takes pixels from 0 to 255, but comes after "
            f"{before.name!r}, which rescales them. Put it first, or pass the range "
            "that it gets, such as `value_range=(0, 1)`.",
            stacklevel=4,
        )


def _rescales(layer: Any) -> bool:
    if isinstance(layer, keras.Sequential):
        return any(map(_rescales, layer.layers[-1:]))
    if isinstance(layer, keras.layers.Rescaling):
        ends = np.array([[0], [255]]) * np.ravel(layer.scale) + np.ravel(layer.offset)
        is_wider = ends.max() > 255
        is_off = ranges.contradicts(ends.min(), ends.max(), ranges.UINT8_RANGE)
        return bool(is_off and not is_wider)
    if isinstance(layer, LayerWithOptions):
        return any(Trait.LEAVES_RANGE in one._traits() for one in layer._walk())
    return isinstance(layer, keras.layers.Normalization)
