"""Lets tf.data take rows of the user's arrays, without a copy of a large one."""

import dataclasses
from typing import Any

import numpy as np
import tensorflow as tf

from keras_hidden._core.typing import Tensor

# A smaller array becomes a tensor, which needs no Python to read.
_MOST_BYTES_TO_COPY = 2**25


@dataclasses.dataclass(frozen=True)
class Rows:
    """A tensor, or an array that stays where it is: in memory, mapped, or in HDF5."""

    values: Any

    @classmethod
    def of(cls, value: Any) -> "Rows":
        is_on_disk = isinstance(value, np.memmap) or _is_chunked(value)
        if not (is_on_disk or tf.is_tensor(value)):
            # NumPy would pad every text to the length of the longest.
            is_text = (
                isinstance(value, list) and value and isinstance(value[0], str | bytes)
            )
            value = tf.constant(value) if is_text else np.asarray(value)
        if tf.is_tensor(value):
            return cls(value)
        is_large = is_on_disk or value.nbytes > _MOST_BYTES_TO_COPY
        if is_large and value.dtype.kind in "biuf":
            return cls(value)
        with tf.device("CPU"):
            return cls(tf.constant(np.asarray(value)))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.values.shape)

    def take(self, rows: Tensor) -> Tensor:
        if tf.is_tensor(self.values):
            return tf.gather(self.values, rows)
        dtype = tf.as_dtype(self.values.dtype.name)
        taken = tf.numpy_function(self._read, [rows], dtype, stateful=False)
        return tf.ensure_shape(taken, (None, *self.shape[1:]))

    def _read(self, rows: np.ndarray) -> np.ndarray:
        if isinstance(self.values, np.ndarray):
            return np.asarray(self.values[rows], self.values.dtype.name)
        # HDF5 reads rows in rising order only.
        rising, places = np.unique(rows, return_inverse=True)
        return np.asarray(self.values[rising], self.values.dtype.name)[places]


def _is_chunked(value: Any) -> bool:
    """Whether it is a dataset of HDF5, or an array of Zarr or Dask."""
    return hasattr(type(value), "chunks") and hasattr(value, "dtype")


def take(structure: Any, rows: Tensor) -> Any:
    """The same rows of each `Rows` in a structure."""
    return tf.nest.map_structure(lambda one: one and one.take(rows), structure)
