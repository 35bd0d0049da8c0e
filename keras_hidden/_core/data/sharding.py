"""Lets a stream be divided among workers, by auto-sharding or the tf.data service.

Both rewrite a dataset's graph, and tell it nothing. Sharding by file walks up through
maps, batches and zips, and needs a file reader at the end of every branch. The
service's `distributed_epoch` deals out the elements of every source.
"""

from __future__ import annotations

import contextlib

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

NO_END = 2**63 - 1


def as_files(numbers: tf.data.Dataset) -> tf.data.Dataset:
    """Has sharding by file divide these: it looks for a reader in a map's function."""

    @tensorflow_glue.without_autograph
    def with_reader(number: Tensor) -> Tensor:
        none = tf.constant([], tf.string)
        tf.raw_ops.TextLineDataset(filenames=none, compression_type="", buffer_size=0)
        return number

    return numbers.map(with_reader)


def first_two_numbers() -> tf.data.Dataset:
    """One element for every worker: `[index, index + count]` of its shard by file.

    Without such sharding that is `[0, 1]`.
    """
    with tf.device("CPU:0"):
        numbers = tf.raw_ops.RangeDataset(
            start=0,
            stop=NO_END,
            step=1,
            output_types=[tf.int64],
            output_shapes=[()],
            replicate_on_split=True,
        )
    numbers = tf.data.experimental.from_variant(numbers, tf.TensorSpec((), tf.int64))
    return as_files(numbers).batch(2, drop_remainder=True).take(1)


def with_policy(dataset: tf.data.Dataset, *, by_file: bool) -> tf.data.Dataset:
    """For a dataset that comes from `as_files`, whose policy must not stay `AUTO`.

    Where only one input of a zip can be sharded by file, `AUTO` shards that one and
    then all by data, and so loses examples.
    """
    options, policies = tf.data.Options(), tf.data.experimental.AutoShardPolicy
    policy = policies.FILE if by_file else policies.DATA
    options.experimental_distribute.auto_shard_policy = policy
    return dataset.with_options(options)


def _mark() -> Tensor:
    """A variable that is found by its name, and so does not travel with a graph."""
    return tf.raw_ops.VarHandleOp(dtype=tf.bool, shape=(), shared_name="keras_hidden")


def mark_own_devices() -> None:
    """Tells `is_served` which devices belong to this program."""
    with tf.init_scope():
        for device in tf.config.list_logical_devices("CPU"):
            # Another worker of a strategy is out of reach, and marks its own.
            with tf.device(device.name), contextlib.suppress(tf.errors.InternalError):
                tf.raw_ops.AssignVariableOp(resource=_mark(), value=True)


def is_served() -> Tensor:
    """Whether this graph runs on a worker of the tf.data service."""
    return ~tf.raw_ops.VarIsInitializedOp(resource=_mark())
