"""Standardizes what a model's first layers receive."""

from typing import Any

import keras
import numpy as np
from keras import layers, tree

from keras_hidden._core.data import sampling
from keras_hidden._core.model import kernel_layout, probe, walk
from keras_hidden._core.model.walk import Layer
from keras_hidden.retrofit import _model_copy


def _members(model: Layer) -> list[Layer]:
    """The layers that this model or a nested one calls."""
    if not _model_copy.has_graph(model):
        return [model]
    return [member for layer in model.layers for member in _members(layer)]


def normalize_inputs(
    model: keras.Model, data: Any, *, where: walk.Selection = None
) -> keras.Model:
    """Gives a copy whose first layer with a kernel gets standardized inputs.

    A `Normalization` layer goes in front of it, with its name and `_input`.
    Each feature or channel has its own statistics; flattened images share theirs. The
    predictions change, so this is for a model that is still to be trained.

    Args:
        model: As for `replace_dropout`.
        data: Training data, in any form that `fit` takes. A sample is used.
        where: Other layers to do this for, as in a model with several inputs.

    Example:
        >>> dense = keras.layers.Dense(1, kernel_initializer="ones")
        >>> model = keras.Sequential([keras.Input((1,)), dense])
        >>> x = np.array([[5], [9]])
        >>> np.array(kh.retrofit.normalize_inputs(model, x)(x)).tolist()
        [[-1.0], [1.0]]
    """
    _model_copy.check(model)
    selected = set(map(id, walk.select(model, where, "where")))
    candidates = {
        id(member): (member, part)
        for member in _members(model)
        for part in reversed(walk.all_layers(member))
        if id(part) in selected
        and isinstance(part, (*kernel_layout.LINEAR, layers.RNN))
    }
    data = sampling.for_model(data, model)
    inputs = sampling.take(data, sampling.fixed_batch_size(model), 0)
    has_images = any(array.ndim > 2 for array in tree.flatten(inputs))
    fronts: dict[int, Layer] = {}

    def note(visit: probe.Visit) -> None:
        if fronts and where is None:
            return
        member, part = candidates[id(visit.layer)]
        if where is None and not member.trainable:
            raise ValueError(
                f"The first layer, {member.name!r}, is frozen, and needs its inputs as "
                "they were in its own training. To go on anyway, name it in `where`."
            )
        values = np.asarray(tree.flatten(visit.inputs)[0], "float64")
        is_first = getattr(part, "data_format", None) == "channels_first"
        axis = None if has_images and values.ndim == 2 else 1 if is_first else -1
        values = np.moveaxis(visit.unpadded(values), axis or -1, -1)
        values = values.reshape(-1, values.shape[-1] if axis else 1)
        # A constant feature is only centred.
        mean, variance = values.mean(0), np.where(np.ptp(values, 0), values.var(0), 1)
        ends = (one.tolist() if axis else one.item() for one in (mean, variance))
        options = {"dtype": "float32", "name": f"{member.name}_input"}
        fronts[id(member)] = layers.Normalization(axis, *ends, **options)

    with probe.Draft():
        probe.run(model, inputs, [member for member, _ in candidates.values()], note)
    if not fronts:
        place = "`model`" if where is None else f"`{where=}`"
        raise ValueError(f"There is no layer with a kernel in {place}.")
    return _model_copy.copy(model, fronts=fronts)
