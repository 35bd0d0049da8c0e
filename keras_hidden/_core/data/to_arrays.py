"""Turns frames, lists, tensors and sparse matrices into NumPy arrays."""

from collections.abc import Mapping
from typing import Any

import keras
import numpy as np

from keras_hidden._core.lazy import has_tensorflow, tf


def with_arrays(value: Any, name: str) -> Any:
    """The same structure, with frames and lists of numbers or texts as arrays."""
    if isinstance(value, Mapping):
        return {key: with_arrays(part, name) for key, part in value.items()}
    if isinstance(value, tuple):
        return tuple(with_arrays(part, name) for part in value)
    if hasattr(value, "detach"):  # PyTorch's.
        return value.detach().cpu().numpy()
    if hasattr(value, "to_numpy"):
        array = value.to_numpy()
        # A frame whose columns differ in dtype gives objects.
        is_mixed = array.dtype == object and array.size and not _is_text(array.flat[0])
        return _as_floats(array, value, name) if is_mixed else array
    if isinstance(value, np.ndarray) and value.dtype.kind == "T":
        return value.astype(object)  # TensorFlow does not know NumPy's `StringDType`.
    if not isinstance(value, list):
        return value
    first: Any = value
    while isinstance(first, list | tuple) and first:
        first = first[0]
    if len(getattr(first, "shape", ())) > 0 or isinstance(first, Mapping):
        return [with_arrays(part, name) for part in value]
    try:
        # NumPy would pad every text to the length of the longest.
        return np.array(value, object if _is_text(first) else None)
    except ValueError:
        message = f"The rows of a list in `{name}` differ in length. Pad them."
        raise ValueError(message) from None


def _as_floats(array: np.ndarray, frame: Any, name: str) -> np.ndarray:
    """The values of a frame, whose columns an error names."""
    try:
        return array.astype(keras.config.floatx())
    except ValueError as error:
        if array.ndim != 2:
            raise
        texts = [i for i, column in enumerate(array.T) if any(map(_is_text, column))]
        names = [frame.columns[i] for i in texts]
        raise ValueError(
            f"`{name}` has both numbers and texts. Encode the columns {names}, as by "
            "`pd.get_dummies`."
        ) from error


def _is_text(value: Any) -> bool:
    return isinstance(value, str | bytes)


def to_numpy(value: Any) -> np.ndarray:
    if has_tensorflow() and isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)
