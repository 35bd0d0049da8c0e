"""Inputs to run a model on when only their shapes matter."""

import functools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core.data import sampling

_EXAMPLES = 4
# Tried in turn for the axes of unknown size.
_SIZES = (32, 8, 128)


def _specs(model: keras.Layer, dtype: str) -> Any:
    """Symbolic inputs, or `None`. A subclassed model records shapes but no dtypes."""
    if declared := getattr(model, "inputs", None):
        is_chain = isinstance(model, keras.Sequential) and len(declared) == 1
        return declared[0] if is_chain else getattr(model, "input", declared)
    shapes = (model.get_build_config() or {}).get("input_shape")
    if shapes is None:
        return None
    return tree.map_shape_structure(
        lambda shape: keras.KerasTensor((None, *shape[1:]), dtype), shapes
    )


def _batch_size(model: keras.Layer) -> int:
    """A few examples, unless the inputs or a stateful layer fix their number."""
    return sampling.declared_batch_size(model) or _EXAMPLES


def first_examples(model: keras.Layer, data: Any) -> Any:
    """As few inputs from `data` as the model takes."""
    data = sampling.for_model(data, model)
    if sampling.is_dataset(data):
        inputs = next(sampling.batches(data), None)
        if inputs is None:
            raise ValueError("`data` has no batches.")
    else:
        inputs = sampling.arrays(data)
    return sampling.rows_of(inputs, slice(_batch_size(model)))


def guesses(model: keras.Layer) -> Iterator[Any]:
    """Inputs of the shapes that the model was built for, the most likely first."""
    count, tried = _batch_size(model), set()
    for size in _SIZES:
        for dtype in ("float32", "int32"):
            if (specs := _specs(model, dtype)) is None:
                return
            inputs = tree.map_structure(functools.partial(_ones, count, size), specs)
            key = tuple((x.shape, x.dtype) for x in tree.flatten(inputs))
            if key not in tried:
                tried.add(key)
                yield inputs


def _ones(count: int, size: int, spec: keras.KerasTensor) -> np.ndarray:
    shape = (count, *(n or size for n in spec.shape[1:]))
    if spec.dtype == "string":
        return np.full(shape, "a")
    return np.ones(shape, spec.dtype)
