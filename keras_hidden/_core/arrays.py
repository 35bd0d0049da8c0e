"""Converts between NumPy arrays and a backend's tensors."""

from typing import Any

import keras
import numpy as np

from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor


def as_array(value: Any) -> np.ndarray:
    """Without a copy, where the backend allows that."""
    # PyTorch keeps NumPy from a tensor that has a gradient.
    is_torch = keras.backend.backend() == "torch" and keras.ops.is_tensor(value)
    return keras.ops.convert_to_numpy(value) if is_torch else np.asarray(value)


def is_text(value: Any) -> bool:
    """Whether an array or a tensor holds strings."""
    dtype = getattr(value, "dtype", None)
    if isinstance(dtype, np.dtype):
        return dtype.kind in "OSTU"
    return getattr(dtype, "name", None) == "string"


def has_text(structure: Any) -> bool:
    return any(map(is_text, keras.tree.flatten(structure)))


def as_tensor(array: np.ndarray | None) -> Tensor:
    """As `fit` converts it. Only TensorFlow has tensors of strings."""
    if array is None:
        return None
    if is_text(array):
        return tf.constant(np.asarray(array, object))
    is_double = array.dtype == np.float64
    floatx = keras.config.floatx() if is_double else None
    return keras.ops.convert_to_tensor(array, floatx)


def as_tensors(arrays: Any) -> Any:
    return keras.tree.map_structure(as_tensor, arrays)
