"""Turns a `PyDataset` into a `tf.data.Dataset` that loads as `fit` does."""

import collections
import functools
import itertools
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any

import keras
import numpy as np
import tensorflow as tf

# In a worker process, the dataset that it loads from.
_of_this_process: list[keras.utils.PyDataset] = []


def to_dataset(data: keras.utils.PyDataset) -> tf.data.Dataset:
    """A size counts as fixed if the first two batches and the last agree on it."""
    count = data.num_batches
    if count == 0:
        raise ValueError("`data` is empty: the PyDataset has no batches.")
    places = {0, 1} if count is None else {0, min(1, count - 1), count - 1}
    signature = tf.nest.map_structure(_spec, *(_load(data, i) for i in sorted(places)))

    def batches() -> Iterator[Any]:
        data.on_epoch_begin()
        length = data.num_batches
        yield from _in_order(
            data, itertools.count() if length is None else range(length)
        )
        data.on_epoch_end()

    dataset = tf.data.Dataset.from_generator(batches, output_signature=signature)
    length = count or tf.data.INFINITE_CARDINALITY
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def _spec(*batches: Any) -> tf.TensorSpec:
    arrays = list(map(np.asarray, batches))
    sides = zip(*(array.shape[1:] for array in arrays), strict=True)
    shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in sides]
    return tf.TensorSpec((None, *shape), tf.as_dtype(arrays[0].dtype))


def _load(data: keras.utils.PyDataset, place: int) -> Any:
    batch = data[place]
    return tuple(batch) if isinstance(batch, list) else batch


def _load_in_this_process(place: int) -> Any:
    return _load(_of_this_process[-1], place)


def _adopt(data: keras.utils.PyDataset) -> None:
    _of_this_process.append(data)
    # Forked workers would otherwise all draw the same numbers.
    np.random.seed()


def _in_order(data: keras.utils.PyDataset, places: Iterable[int]) -> Iterator[Any]:
    load: Callable[[int], Any] = functools.partial(_load, data)
    pool: futures.Executor
    if data.use_multiprocessing and data.workers > 0:
        pool = futures.ProcessPoolExecutor(data.workers, None, _adopt, (data,))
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
