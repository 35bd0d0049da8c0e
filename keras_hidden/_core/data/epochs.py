"""Datasets that know which pass over them is running, and draw from that number.

An element's draws depend on a key, the epoch and the element's index alone, so neither
threads nor prefetching can change them.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import weakref
from collections.abc import Callable, Iterator
from typing import Any

from keras_hidden._core import (
    checks,
    compat,
    devices,
    processes,
    seeds,
    tensorflow_glue,
)
from keras_hidden._core.data import sharding, source, to_tf_data
from keras_hidden._core.data.row_batches import Arrange, Now, Pass, RowBatches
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

    passes: tuple[devices.Counter, ...]
    length: int | None


# The positions of each training stream, and of each layer that has made some.
_POSITIONS: weakref.WeakKeyDictionary[Any, list[Position]] = weakref.WeakKeyDictionary()


def positions(owner: Any) -> list[Position]:
    """A training stream's own, or those of a layer's streams, present and to come."""
    return _POSITIONS.setdefault(owner, [])


# For each number of rows, counts the streams that shuffle them without any seed.
_UNSEEDED: dict[int, Iterator[int]] = collections.defaultdict(itertools.count)


class Epochs:
    """Counts the passes over one stream, and pairs each element with its `Now`.

    Every worker and job of a tf.data service starts that count anew. So there, each
    pass also draws from the clock.

    Args:
        key: The root of its draws.
        is_seeded: Whether the user gave a seed.
        has_schedule: Whether it needs the true number of each pass.
    """

    def __init__(
        self, key: int, is_seeded: bool = True, has_schedule: bool = False
    ) -> None:
        processes.refuse_forked()
        self._key, self._has_schedule = key, has_schedule
        self._is_seeded = is_seeded or tf.compat.v1.get_seed(None)[0] is not None
        self._passes = [devices.Counter()]
        sharding.mark_own_devices()

    def _begin(self, numbers: Tensor, order_key: int) -> Pass:
        # The count advances when a pass is first read from, not when its iterator is
        # made: `fit` makes one per epoch that it never reads.
        epoch, is_served = self._passes[0].next(), sharding.is_served()
        if self._has_schedule:
            tensorflow_glue.require(
                ~is_served,
                "A worker of the tf.data service does not know the epoch, so it cannot "
                "follow a schedule. Serve a stream with fixed values for each phase.",
            )
        # A random op would follow the global seed, which all workers share.
        salt = tf.cond(
            is_served,
            lambda: tf.cast(tf.timestamp() * 1e6, tf.int64),
            lambda: tf.zeros((), tf.int64),
        )
        for_draws, for_order = (
            tf.random.stateless_uniform((2, 2), [key, epoch], 0, 2**30, tf.int64)
            for key in (salt + self._key, tf.constant(order_key, tf.int64))
        )
        shard, shards = numbers[0], numbers[1] - numbers[0]
        return Pass(epoch, for_draws[0], for_order[1], shard, shards, is_served)

    def _endless(
        self, state: Callable[[Pass], Any], order_key: int = 0
    ) -> tf.data.Dataset:
        """Pairs of a pass's `state`, and an index that no other shard has."""

        @tensorflow_glue.without_autograph
        def begin(numbers: Tensor) -> tuple[Any, Tensor, Tensor]:
            this = self._begin(numbers, order_key)
            return state(this), this.shard, this.shards

        @tensorflow_glue.without_autograph
        def repeat(fixed: Any, shard: Tensor, shards: Tensor) -> tf.data.Dataset:
            indices = tf.data.Dataset.range(shard, 2**62, shards)
            same = tf.data.Dataset.from_tensors(fixed).repeat()
            return tf.data.Dataset.zip(same, indices)

        # In two steps, since restoring a checkpoint calls `repeat` again.
        pairs = sharding.first_two_numbers().map(begin).flat_map(repeat)
        return with_length(pairs, source.ENDLESS)

    @devices.datasets_for_the_host()
    def beside(self, data: tf.data.Dataset) -> tf.data.Dataset:
        """Pairs of an element and its `Now`."""
        self._passes += _passes_within(data)
        # With the data first, sharding by file gives up before it changes anything.
        numbered = self._endless(lambda this: (this.epoch, this.seed))
        return tf.data.Dataset.zip(data, numbered)

    @devices.datasets_for_the_host()
    def rows(
        self,
        count: int,
        batch_size: int,
        order: bool | Arrange,
        drop_remainder: bool = False,
    ) -> tf.data.Dataset:
        """Pairs of the row numbers of a batch and its `Now`.

        Args:
            count, batch_size: The number of all rows, and of those in a batch.
            order: Whether to shuffle, or a function that gives each pass's order.
            drop_remainder: Whether to leave out a short last batch.
        """
        order_key = self._key
        if order and not self._is_seeded:
            # Workers that shard by data must agree on the order without communicating.
            order_key = seeds.make_key("order", count, next(_UNSEEDED[count]))
        batches = RowBatches(count, batch_size, order, drop_remainder, self._is_seeded)
        return batches.dataset(self._endless(batches.with_order, order_key))

    @devices.datasets_for_the_host()
    def number(
        self, data: Source, batch_size: int | None, shuffle: bool
    ) -> tf.data.Dataset:
        """Pairs of a batch and its `Now`. Arrays come in batches of 32 by default."""
        if batch_size is not None:
            batch_size = checks.batch_size(batch_size)
        shuffle = checks.flag("shuffle", shuffle)
        if not data.is_arrays:
            refuse_shuffle(shuffle)
            dataset = data.dataset()
            return self.beside(dataset.batch(batch_size) if batch_size else dataset)
        columns, count = data.rows()

        @tensorflow_glue.without_autograph
        def gather(rows: Tensor, now: Now) -> tuple[Any, Now]:
            return to_tf_data.take(columns, rows), now

        return self.rows(count, batch_size or 32, shuffle).map(gather)

    @devices.datasets_for_the_host()
    def batches(
        self, data: Source, batch_size: int | None, shuffle: bool
    ) -> tf.data.Dataset:
        """As `number`, for the batches alone."""
        return _first_of_each(self.number(data, batch_size, shuffle))

    @devices.datasets_for_the_host()
    def finish(
        self, stream: tf.data.Dataset, *, training: bool = True
    ) -> tf.data.Dataset:
        """Prefetches, and lets `AugmentationScheduler` find a training stream."""
        stream = prefetched(stream)
        length = int(stream.cardinality())
        if training:
            if length != source.ENDLESS:
                stream = _first_of_each(
                    tf.data.Dataset.zip(stream, self._saved_counts())
                )
            position = Position(tuple(self._passes), length if length >= 0 else None)
            positions(stream).append(position)
        return stream

    def _saved_counts(self) -> tf.data.Dataset:
        """Puts the counts of passes into an iterator's checkpoint, and back from it.

        A checkpoint has the input of a running `flat_map`, and restoring it calls the
        function. All before the prefetching may have ended by then.
        """

        @tensorflow_glue.without_autograph
        def read(_: Tensor) -> Tensor:
            return tf.stack([passes.upcoming() for passes in self._passes])

        @tensorflow_glue.without_autograph
        def write(counts: Tensor) -> tf.data.Dataset:
            for passes, count in zip(self._passes, tf.unstack(counts), strict=True):
                passes.set(count)
            return tf.data.Dataset.range(sharding.NO_END)

        counts = sharding.first_two_numbers().map(read).flat_map(write)
        return with_length(counts, source.ENDLESS)


def _first_of_each(pairs: tf.data.Dataset) -> tf.data.Dataset:
    return pairs.map(tensorflow_glue.without_autograph(lambda first, _: first))


def _passes_within(data: tf.data.Dataset) -> tuple[devices.Counter, ...]:
    """The counts of the training streams that one pass over `data` reads once."""
    if found := positions(data):
        return found[0].passes
    inner = compat.sources_read_once(data)
    return tuple(count for dataset in inner for count in _passes_within(dataset))


@contextlib.contextmanager
def uncounted(data: Any) -> Iterator[None]:
    """Reading the data in this block does not advance its streams' epochs."""
    counts = _passes_within(data) if tensorflow_glue.is_dataset(data) else ()
    before = [(count, int(count.upcoming())) for count in counts]
    try:
        yield
    finally:
        for count, number in before:
            count.set(number)


def prefetched(stream: tf.data.Dataset) -> tf.data.Dataset:
    """Reads ahead, but not before the first element is asked for."""
    options = tf.data.Options()
    options.experimental_warm_start = False
    if stream.options().experimental_external_state_policy is None:
        # Or the count of passes would keep an iterator from being saved.
        ignore = tf.data.experimental.ExternalStatePolicy.IGNORE
        options.experimental_external_state_policy = ignore
    return stream.prefetch(tf.data.AUTOTUNE).with_options(options)


def with_length(dataset: tf.data.Dataset, length: int) -> tf.data.Dataset:
    return dataset.apply(tf.data.experimental.assert_cardinality(length))


def map_seeded(
    numbered: tf.data.Dataset, function: Callable[..., Any]
) -> tf.data.Dataset:
    """Maps `function(element, seed, epoch)` over pairs of an element and its `Now`."""

    @tensorflow_glue.without_autograph
    def call(element: Any, now: Now) -> Any:
        (epoch, seed), index = now
        return function(element, seed + index, epoch)

    return numbered.map(call, tf.data.AUTOTUNE, deterministic=True)


def refuse_shuffle(shuffle: bool) -> None:
    if shuffle:
        raise ValueError(
            "`shuffle` is for arrays. Shuffle a dataset before it is batched, with "
            "`dataset.shuffle(buffer_size)`, and any other loader by its own means."
        )
