"""Datasets that know which pass over them is running, and draw from that number.

An element's draws depend on a key, the epoch and the element's index alone, so neither
threads nor prefetching can change them.
"""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

import keras
import tensorflow as tf

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import arrays, py_datasets
from keras_hidden._core.typing import Tensor

Dataset: TypeAlias = tf.data.Dataset
ENDLESS = tf.data.INFINITE_CARDINALITY


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a stream is in its epochs.

    Attributes:
        passes: Its count of passes, and those of the streams that it reads from.
        length: Its number of batches, if that is known.
    """

    passes: tuple[tensorflow_glue.Counter, ...]
    length: int | None


class Epochs:
    """Counts the passes over one stream.

    Args:
        key: The root of its draws.
        is_seeded: Whether the user gave a seed. Without that or a global one, each pass
            adds a random number. Every worker and job of a tf.data service starts the
            count anew, and would otherwise repeat the others' draws.

    Attributes:
        now: A dataset of one element: the pass's number, and two seeds, for the draws
            and for the order.
    """

    def __init__(self, key: int, is_seeded: bool = True) -> None:
        is_salted = not is_seeded and tf.compat.v1.get_seed(None)[0] is None
        # The count advances when a pass is first read from, not when its iterator is
        # made: `fit` makes one per epoch that it never reads.
        passes = tensorflow_glue.Counter("CPU")
        self._passes = [passes]

        @tensorflow_glue.without_autograph
        def begin(_: Tensor) -> tuple[Tensor, Tensor]:
            number = passes.next()
            salt = tf.random.uniform((), 0, 2**30, tf.int64) if is_salted else 0
            seed = tf.stack([tf.constant(key, tf.int64) + salt, number])
            return number, tf.random.stateless_uniform((2, 2), seed, 0, 2**30, tf.int64)

        self.now = Dataset.from_tensors(0).map(begin)

    def beside(self, data: Dataset) -> Dataset:
        """Pairs of `now` and an element."""
        self._passes += _passes_within(data)
        repeated = self.now.flat_map(lambda *now: Dataset.from_tensors(now).repeat())
        return Dataset.zip(with_length(repeated, ENDLESS), data)

    def rows(self, count: int, batch_size: int, shuffle: bool) -> Dataset:
        """Pairs of `now` and the row numbers of a batch."""
        batch_size = min(batch_size, count)

        @tensorflow_glue.without_autograph
        def batches(*now: Tensor) -> Dataset:
            order = tf.range(count)
            if shuffle:
                order = tf.random.experimental.stateless_shuffle(order, now[1][1])
            starts = Dataset.range(0, count, batch_size, output_type=tf.int32)
            return starts.map(lambda start: (now, order[start : start + batch_size]))

        return with_length(self.now.flat_map(batches), -(-count // batch_size))

    def number(self, data: Any, batch_size: int | None, shuffle: bool) -> Dataset:
        """Pairs of `now` and a batch, from whatever `fit` takes.

        Arrays come in batches of 32 by default, and a dataset as it is.
        """
        if batch_size is not None:
            batch_size = checks.batch_size(batch_size)
        shuffle = checks.flag("shuffle", shuffle)
        if isinstance(data, keras.utils.PyDataset):
            data = py_datasets.to_dataset(data)
        if isinstance(data, tf.data.Dataset):
            refuse_shuffle(shuffle)
            return self.beside(data.batch(batch_size) if batch_size else data)
        columns = _as_rows(data)
        shapes = [column.shape for column in tf.nest.flatten(columns)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0][:1] > (0,):
            raise ValueError(
                "`data` must be a dataset, or arrays with one length, of at least 1. "
                f"Received shapes: {shapes[:8]}"
            )

        @tensorflow_glue.without_autograph
        def gather(now: Tensor, rows: Tensor) -> tuple[Tensor, Any]:
            return now, arrays.take(columns, rows)

        return self.rows(shapes[0][0], batch_size or 32, shuffle).map(gather)

    def finish(self, stream: Dataset, *, training: bool = True) -> Dataset:
        """Prefetches, and lets `AugmentationScheduler` find a training stream."""
        stream = prefetched(stream)
        if training:
            length = int(stream.cardinality())
            position = Position(tuple(self._passes), length if length >= 0 else None)
            stream._augmentation_position = position
        return stream


def _passes_within(data: Dataset) -> tuple[tensorflow_glue.Counter, ...]:
    """The counts of the training streams that one pass over `data` reads once."""
    if hasattr(data, "_augmentation_position"):
        return data._augmentation_position.passes
    sources = tensorflow_glue.sources_read_once(data)
    return tuple(count for source in sources for count in _passes_within(source))


def _as_rows(data: Any) -> Any:
    """Tuples and dicts are structure, and a list is an array."""
    if isinstance(data, tuple):
        return tuple(map(_as_rows, data))
    if isinstance(data, dict):
        return {name: _as_rows(value) for name, value in data.items()}
    return arrays.Rows.of(data)


def prefetched(stream: Dataset) -> Dataset:
    """Reads ahead, but not before the first element is asked for."""
    options = tf.data.Options()
    options.experimental_warm_start = False
    return stream.prefetch(tf.data.AUTOTUNE).with_options(options)


def with_length(dataset: Dataset, length: int) -> Dataset:
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def map_seeded(numbered: Dataset, function: Callable[..., Any]) -> Dataset:
    """Maps `function(element, seed, epoch)` over pairs of `now` and an element."""

    @tensorflow_glue.without_autograph
    def call(index: Tensor, pair: tuple[Any, Any]) -> Any:
        (epoch, seeds), element = pair
        return function(element, seeds[0] + index, epoch)

    return numbered.enumerate().map(
        call, num_parallel_calls=tf.data.AUTOTUNE, deterministic=True
    )


def refuse_shuffle(shuffle: bool) -> None:
    if shuffle:
        raise ValueError(
            "`shuffle` is for arrays. Shuffle a dataset before it is batched, with "
            "`dataset.shuffle(buffer_size)`."
        )
