"""Cuts the row numbers of one pass into batches, which workers can divide.

Workers divide the numbers of the batches. With shards by file, each keeps the rows of
its batches and shuffles those, so they need not agree on a seed.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import sharding
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

# What comes beside each element: the pass's number and seed, and the element's index.
Now = tuple[tuple[Tensor, Tensor], Tensor]
# Takes row numbers and a seed, and gives the rows to read in their places.
Arrange = Callable[[Tensor, Tensor], Tensor]

# A worker of the service shuffles this many batches at once, and no more than this
# share of them, which it takes from the other workers.
_MOST_MIXED, _MIXED_SHARE = 64, 1 / 16


class Pass(NamedTuple):
    """What is fixed when a pass begins. This worker has one of `shards` by file."""

    epoch: Tensor
    seed: Tensor
    order_seed: Tensor
    shard: Tensor
    shards: Tensor
    is_served: Tensor


class RowBatches:
    """Makes a group of batches at a time. `Epochs.rows` explains the arguments."""

    def __init__(
        self,
        count: int,
        batch_size: int,
        order: bool | Arrange,
        drop_remainder: bool,
        is_seeded: bool,
    ) -> None:
        self._count, self._order, self._is_seeded = count, order, is_seeded
        self._shuffle = order is True
        self._size = size = min(batch_size, count)
        self._length = count // size if drop_remainder else -(-count // size)
        self._group_size = max(1, min(_MOST_MIXED, int(self._length * _MIXED_SHARE)))

    def with_order(self, this: Pass) -> tuple[Pass, Tensor]:
        """The pass, and this shard's rows in the order in which it reads them."""
        rows = tf.range(self._count, dtype=tf.int64)
        own = tf.cast(rows[rows // self._size % this.shards == this.shard], tf.int32)
        if self._shuffle:
            own = tf.random.experimental.stateless_shuffle(own, this.order_seed)
        elif callable(self._order):
            own = self._order(own, this.order_seed)
        return this, own

    def dataset(self, orders: tf.data.Dataset) -> tf.data.Dataset:
        """Pairs of a batch's rows and its `Now`.

        Args:
            orders: For each group, the result of `with_order` and the group's index.
        """

        @tensorflow_glue.without_autograph
        def cut(numbers: Tensor, numbered: tuple[Any, Tensor]) -> Any:
            (this, ordered), turn = numbered
            return self._cut(numbers, this, ordered, turn)

        @tensorflow_glue.without_autograph
        def without_padding(rows: Tensor, size: Tensor, now: Now) -> Any:
            return rows[:size], now

        numbers = sharding.as_files(tf.data.Dataset.range(self._length))
        groups = tf.data.Dataset.zip(numbers.batch(self._group_size), orders)
        batches = groups.map(cut).unbatch().take(self._length).map(without_padding)
        return sharding.with_policy(batches, by_file=self._shuffle)

    def _cut(self, numbers: Tensor, this: Pass, ordered: Tensor, turn: Tensor) -> Any:
        """The padded rows, the size and the `Now` of each of these batches."""
        starts = numbers // this.shards * self._size
        places = starts[:, None] + list(range(self._size))
        is_row = places < tf.size(ordered, tf.int64)
        rows = tf.gather(ordered, places[is_row])
        if self._shuffle:
            rows = self._mixed_if_served(rows, numbers, this, turn)
        padded = tf.tensor_scatter_nd_update(
            tf.fill(tf.shape(places), -1), tf.where(is_row), rows
        )
        ones = tf.ones_like(numbers)
        now = (ones * this.epoch, ones[:, None] * this.seed), numbers
        sizes = tf.reduce_sum(tf.cast(is_row, tf.int32), 1)
        result = tf.nest.map_structure(tf.identity, (padded, sizes, now))
        # The last group may be shorter. Saying that it is not gives the dataset a
        # length, which `assert_cardinality` would demand of each worker.
        for part in tf.nest.flatten(result):
            part.set_shape((self._group_size, *part.shape[1:]))
        return result

    def _mixed_if_served(
        self, rows: Tensor, numbers: Tensor, this: Pass, turn: Tensor
    ) -> Tensor:
        """A served pass always has the first epoch's order, so each group is mixed."""
        # With a seed and no gaps, the service may be sharding by data.
        last = turn * self._group_size + tf.size(numbers, tf.int64) - 1
        is_free = (numbers[-1] != last) | (not self._is_seeded)
        mixed = tf.random.experimental.stateless_shuffle(rows, this.seed - turn)
        return tf.where(this.is_served & is_free, mixed, rows)
