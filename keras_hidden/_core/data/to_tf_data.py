"""Hands tf.data what only Python can read: large arrays, and sources of batches."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

import keras
import numpy as np

from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

# A smaller array becomes a tensor, which needs no Python to read.
_MOST_BYTES_TO_COPY = 2**25


@dataclasses.dataclass(frozen=True)
class Rows:
    """A tensor, or an array that stays where it is: in memory, mapped, or in HDF5."""

    values: Any

    @classmethod
    def of(cls, value: Any) -> Rows:
        if tf.is_tensor(value):
            return cls(value)
        is_on_disk = isinstance(value, np.memmap) or _is_chunked(value)
        value = value if is_on_disk else np.asarray(value)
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


# In a worker process, the dataset that it loads from.
_of_this_process: list[keras.utils.PyDataset] = []


def specs_of(samples: list[Any]) -> Any:
    """The specs of batches. A size counts as fixed if these samples agree on it."""
    return tf.nest.map_structure(_spec, *samples)


def load_epoch(data: keras.utils.PyDataset) -> Iterator[Any]:
    """Its batches in order, from as many workers as `fit` would use."""
    data.on_epoch_begin()
    length = data.num_batches
    yield from _in_order(data, itertools.count() if length is None else range(length))
    data.on_epoch_end()


def _spec(*batches: Any) -> tf.TensorSpec:
    arrays = list(map(np.asarray, batches))
    sides = zip(*(array.shape[1:] for array in arrays), strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in sides]
    return tf.TensorSpec((None, *shape), tf.as_dtype(arrays[0].dtype))


def _load_in_this_process(place: int) -> Any:
    return _of_this_process[-1][place]


def _start_worker(data: keras.utils.PyDataset) -> None:
    _of_this_process.append(data)
    # Forked workers would otherwise all draw the same numbers.
    np.random.seed()


def _in_order(data: keras.utils.PyDataset, places: Iterable[int]) -> Iterator[Any]:
    load: Callable[[int], Any] = data.__getitem__
    pool: futures.Executor
    if data.use_multiprocessing and data.workers > 0:
        pool = futures.ProcessPoolExecutor(data.workers, None, _start_worker, (data,))
        load = _load_in_this_process
    elif data.workers > 1:
        pool = futures.ThreadPoolExecutor(data.workers)
    else:
        yield from map(load, places)
        return
    waiting: collections.deque[futures.Future[Any]] = collections.deque()
    try:
        for place in places:
            waiting.append(pool.submit(load, place))
            if len(waiting) >= max(data.max_queue_size, data.workers):
                yield waiting.popleft().result()
        while waiting:
            yield waiting.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
