"""Standardizes what a model's first layers receive."""

import warnings
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core.arrays import as_array
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Source
from keras_hidden._core.model import copying, kernel_layout, parts, probe, walk
from keras_hidden._core.typing import Layer
from keras_hidden.retrofit import _selection

_WHOLE = (keras.layers.RNN, keras.layers.Bidirectional, keras.layers.Wrapper)


def _members(layer: Layer) -> list[Layer]:
    """The layers that another can go in front of. A plain graph's blocks stay whole."""
    if isinstance(layer, (*_WHOLE, *kernel_layout.LINEAR)):
        return [layer]
    is_plain = parts.is_plain_container(layer)
    return [
        member
        for part in parts.of(layer).values()
        for member in (
            _members(part) if walk.has_graph(part) or not is_plain else [part]
        )
    ] or [layer]


def normalize_inputs(
    model: keras.Model,
    data: Any,
    *,
    layers: walk.Selection = None,
    where: walk.Selection = None,
) -> keras.Model:
    """Gives a copy whose first layer with a kernel gets standardized inputs.

    A `Normalization` layer goes in front of it, with its name and `_input`.
    Each feature or channel has its own statistics; flattened images share theirs. The
    predictions change, so this is for a model that is still to be trained.

    Args:
        model: As for `replace_dropout`.
        data: Training data, in any form that `fit` takes. A sample is used.
        layers: Other layers to do this for, as in a model with several inputs.
        where: Another name for `layers`.

    Example:
        >>> dense = keras.layers.Dense(1, kernel_initializer="ones")
        >>> model = keras.Sequential([keras.Input((1,)), dense])
        >>> x = np.array([[5], [9]])
        >>> np.array(kh.retrofit.normalize_inputs(model, x)(x)).tolist()
        [[-1.0], [1.0]]
    """
    where = _selection.either(layers, where)
    _selection.check(model)
    selected = set(map(id, walk.select(model, where)))
    candidates = {
        id(member): (member, part)
        for member in _members(model)
        for part in reversed(walk.all_layers(member))
        if id(part) in selected
        and isinstance(part, (*kernel_layout.LINEAR, keras.layers.RNN))
    }
    inputs = sampling.take(Source(data, model), walk.fixed_batch_size(model), 0).inputs
    has_images = any(array.ndim > 2 for array in tree.flatten(inputs))
    fronts: dict[int, Layer] = {}

    def record_statistics(visit: probe.Visit) -> None:
        if fronts and where is None:
            return
        member, part = candidates[id(visit.layer)]
        if where is None and not member.trainable:
            raise ValueError(
                f"The first layer, {member.name!r}, is frozen, and needs its inputs as "
                "they were in its own training. To go on anyway, name it in `layers=`."
            )
        values = as_array(tree.flatten(visit.inputs)[0]).astype("float64")
        is_first = getattr(part, "data_format", None) == "channels_first"
        axis: int | None = 1 if is_first else -1
        if has_images and values.ndim == 2:
            axis = None
        values = np.moveaxis(visit.unpadded(values), axis or -1, -1)
        values = values.reshape(-1, values.shape[-1] if axis else 1)
        # A constant feature is only centred.
        mean, variance = values.mean(0), np.where(np.ptp(values, 0), values.var(0), 1)
        moments = (one.tolist() if axis else one.item() for one in (mean, variance))
        options = {"dtype": "float32", "name": f"{member.name}_input"}
        fronts[id(member)] = keras.layers.Normalization(axis, *moments, **options)

    members = [member for member, _ in candidates.values()]
    with probe.Draft():
        probe.run(model, inputs, members, record_statistics)
    if not fronts:
        place = _selection.place_of(where)
        raise ValueError(f"There is no layer with a kernel in {place}.")
    count = sum(array.dtype.kind == "f" for array in tree.flatten(inputs))
    if where is None and count > 1:
        (name,) = (candidates[key][0].name for key in fronts)
        warnings.warn(
            f"The model has {count} inputs of floats, and only what {name!r} receives "
            "is standardized. Name the first layer of each branch in `layers=`.",
            stacklevel=2,
        )
    insertions = {
        key: copying.Insertion([front], is_shared=True) for key, front in fronts.items()
    }
    return copying.copy(model, insertions=insertions)
