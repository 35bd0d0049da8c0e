"""Datasets that know which pass over them is running, and draw from that number.

An element's draws depend on a key, the epoch and the element's index alone, so neither
threads nor prefetching can change them.
"""

from __future__ import annotations

import contextlib
import dataclasses
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from keras_hidden._core import checks, compat, processes, tensorflow_glue
from keras_hidden._core.data import source, to_tf_data
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor


@dataclasses.dataclass(frozen=True)
class Position:
    """Where a stream is in its epochs.

    Attributes:
        passes: Its count of passes, and those of the streams that it reads from.
        length: Its number of batches, if that is known.
    """

    passes: tuple[tensorflow_glue.Counter, ...]
    length: int | None


# Of each training stream, and of each layer that has made some.
_POSITIONS: weakref.WeakKeyDictionary[Any, list[Position]] = weakref.WeakKeyDictionary()


def positions(owner: Any) -> list[Position]:
    """A training stream's own, or those of a layer's streams, present and to come."""
    return _POSITIONS.setdefault(owner, [])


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
        processes.refuse_forked()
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

        self.now = tf.data.Dataset.from_tensors(0).map(begin)

    def beside(self, data: tf.data.Dataset) -> tf.data.Dataset:
        """Pairs of `now` and an element."""
        self._passes += _passes_within(data)
        repeated = self.now.flat_map(
            lambda *now: tf.data.Dataset.from_tensors(now).repeat()
        )
        return tf.data.Dataset.zip(with_length(repeated, source.ENDLESS), data)

    def rows(self, count: int, batch_size: int, shuffle: bool) -> tf.data.Dataset:
        """Pairs of `now` and the row numbers of a batch."""
        batch_size = min(batch_size, count)

        @tensorflow_glue.without_autograph
        def batches(*now: Tensor) -> tf.data.Dataset:
            order = tf.range(count)
            if shuffle:
                order = tf.random.experimental.stateless_shuffle(order, now[1][1])
            starts = tf.data.Dataset.range(0, count, batch_size, output_type=tf.int32)
            return starts.map(lambda start: (now, order[start : start + batch_size]))

        return with_length(self.now.flat_map(batches), -(-count // batch_size))

    def number(
        self, data: Source, batch_size: int | None, shuffle: bool
    ) -> tf.data.Dataset:
        """Pairs of `now` and a batch. Arrays come in batches of 32 by default."""
        if batch_size is not None:
            batch_size = checks.batch_size(batch_size)
        shuffle = checks.flag("shuffle", shuffle)
        if not data.is_arrays:
            refuse_shuffle(shuffle)
            dataset = data.dataset()
            return self.beside(dataset.batch(batch_size) if batch_size else dataset)
        columns, count = data.rows()

        @tensorflow_glue.without_autograph
        def gather(now: Tensor, rows: Tensor) -> tuple[Tensor, Any]:
            return now, to_tf_data.take(columns, rows)

        return self.rows(count, batch_size or 32, shuffle).map(gather)

    def finish(
        self, stream: tf.data.Dataset, *, training: bool = True
    ) -> tf.data.Dataset:
        """Prefetches, and lets `AugmentationScheduler` find a training stream."""
        stream = prefetched(stream)
        if training:
            length = int(stream.cardinality())
            position = Position(tuple(self._passes), length if length >= 0 else None)
            positions(stream).append(position)
        return stream


def _passes_within(data: tf.data.Dataset) -> tuple[tensorflow_glue.Counter, ...]:
    """The counts of the training streams that one pass over `data` reads once."""
    if found := positions(data):
        return found[0].passes
    inner = compat.sources_read_once(data)
    return tuple(count for dataset in inner for count in _passes_within(dataset))


@contextlib.contextmanager
def uncounted(data: Any) -> Iterator[None]:
    """A look at the data in here leaves its streams in the epoch that they were in."""
    counts = _passes_within(data) if tensorflow_glue.is_dataset(data) else ()
    before = [(count, int(count.next())) for count in counts]

    def restore() -> None:
        for count, number in reversed(before):
            count.set(number)

    restore()
    try:
        yield
    finally:
        restore()


def prefetched(stream: tf.data.Dataset) -> tf.data.Dataset:
    """Reads ahead, but not before the first element is asked for."""
    options = tf.data.Options()
    options.experimental_warm_start = False
    return stream.prefetch(tf.data.AUTOTUNE).with_options(options)


def with_length(dataset: tf.data.Dataset, length: int) -> tf.data.Dataset:
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def map_seeded(
    numbered: tf.data.Dataset, function: Callable[..., Any]
) -> tf.data.Dataset:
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
            "`dataset.shuffle(buffer_size)`, and any other loader by its own means."
        )
