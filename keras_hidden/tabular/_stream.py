"""SMOTE in tf.data, with new rows in every epoch."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.tabular import _labels
from keras_hidden.tabular._plan import Plan, Ratio
from keras_hidden.tabular._sparse import is_sparse
from keras_hidden.tabular._table import Columns, Table


@tensorflow_glue.without_autograph
def smote_stream(
    x: Any,
    y: Any = None,
    ratio: Ratio = 1.0,
    k: int = 5,
    seed: int | None = None,
    *,
    batch_size: int = 32,
    categorical: Columns = None,
) -> tf.data.Dataset:
    """What `smote` gives, as a dataset that draws new rows for every epoch.

    An epoch has each original row once. The classes are spread evenly over it, so every
    batch has the balance of the whole.

    Args:
        x, y, ratio, k, seed, categorical: As for `smote`.
        batch_size: The rows per batch.

    Returns:
        Batches of `(x, y)`. A table of numbers comes as a matrix, and one with text as
        a dict of its columns. Dates and durations come as seconds, dates since 1970.

    Example:
        >>> x, y = np.arange(22.0).reshape(11, 2), [0] * 8 + [1] * 3
        >>> stream = kh.tabular.smote_stream(x, y, k=2, batch_size=4)
        >>> [int(np.sum(labels)) for _, labels in stream]
        [2, 2, 2, 2]
    """
    key = seeds.make_key("smote_stream", checks.seed(seed))
    passes = epochs.Epochs(key, seed is not None)
    batch_size = checks.batch_size(batch_size)
    x, y = _labels.unpack(x, y)
    if is_sparse(x):
        raise TypeError("`x` of a stream must be dense. Pass `x.toarray()`.")
    plan = Plan(x, y, ratio, k, categorical, is_stream=True)
    table, classes = plan.table, plan.classes
    needs = {group.class_id: group.needed for group in plan.groups}

    # A slot of an epoch is an original row, or -1 - c for a new row of the c-th class
    # in `needs`. Those classes' rows stand one class after another in `members`.
    counts = np.array(list(needs.values()), "int64")
    slots = np.r_[
        np.arange(len(classes.ids)), -1 - np.arange(len(needs)).repeat(counts)
    ]
    ids = np.r_[classes.ids, np.array(list(needs), "int64").repeat(counts)]
    sizes = np.bincount(ids)
    ranks = np.concatenate([np.arange(size) for size in sizes])
    groups = [group.rows for group in plan.groups]
    nearest = [group.neighbours for group in plan.groups]
    # A last, unused group keeps these from being empty.
    members = np.concatenate([*groups, [0]])
    neighbours = np.concatenate([*nearest, np.zeros((1, k), "int64")])
    lengths = np.array([*map(len, groups), 1])
    with tf.device("CPU"):
        values = _tensors(table)
        labels = tf.constant(_without_objects(np.asarray(y))[plan.origins])
        starts = tf.constant(lengths.cumsum() - lengths)
        ranks = tf.constant(ranks.astype("float64"))
        sizes = tf.constant(sizes.repeat(sizes).astype("float64"))
        slots, ids, members, neighbours, lengths = map(
            tf.constant, (slots, ids, members, neighbours, lengths)
        )
    total = len(slots)

    def balanced_order(places: Tensor, seed: Tensor) -> Tensor:
        """Shuffles each class, and puts its r-th of n slots r / n into the epoch."""
        jitter = tf.random.stateless_uniform((2, total), seed, dtype=tf.float64)
        by_class = tf.argsort(tf.cast(ids, tf.float64) + jitter[0] / 2)
        order = tf.gather(by_class, tf.argsort((ranks + jitter[1]) / sizes))
        return tf.gather(order, places)

    def fill(places: Tensor, seed: Tensor, epoch: Tensor) -> tuple[Any, Tensor]:
        slot = tf.gather(slots, places)
        draws = tf.random.stateless_uniform((3, tf.size(slot)), seed, dtype=tf.float64)
        is_new, group = slot < 0, tf.maximum(-1 - slot, 0)
        member = tf.cast(tf.gather(lengths, group), tf.float64) * draws[0]
        member = tf.gather(starts, group) + tf.cast(member, tf.int64)
        pair = tf.stack([member, tf.cast(draws[1] * int(k), tf.int64)], axis=1)
        a = tf.where(is_new, tf.gather(members, member), slot)
        b = tf.where(is_new, tf.gather_nd(neighbours, pair), slot)
        u = draws[2]
        first, second = tf.where(u < 0.5, a, b), tf.where(u < 0.5, b, a)
        share = tf.minimum(u, 1 - u) * tf.cast(is_new, tf.float64)
        return _between(table, values, first, second, share), tf.gather(labels, first)

    numbered = passes.rows(total, batch_size, balanced_order)
    return passes.finish(epochs.map_seeded(numbered, fill))


def _without_objects(values: np.ndarray) -> np.ndarray:
    """Objects in a dtype that TensorFlow has."""
    return np.array(values.tolist()) if values.dtype.kind == "O" else values


def _tensors(table: Table) -> Tensor | list[Tensor]:
    """One matrix, or else the columns."""
    if table.is_plain:
        return tf.constant(table.data)
    columns = [column.for_tensor() for column in table.columns]
    if all(column.dtype.kind in "biuf" for column in columns):
        return tf.constant(np.stack(columns, axis=1))
    if len(set(map(str, table.names))) < len(table.names):
        raise ValueError(
            "A table with text is streamed as a dict, so the columns of `x` need "
            f"different names. Received: {table.names[:30]}"
        )
    return list(map(tf.constant, columns))


def _between(
    table: Table, values: Any, first: Tensor, second: Tensor, share: Tensor
) -> Any:
    """`Table.between`, in a graph."""

    def blend(tensor: Tensor, share: Tensor, step: np.ndarray) -> Tensor:
        """Moves by whole steps, or freely where the step is 0."""
        a, b = tf.gather(tensor, first), tf.gather(tensor, second)
        if a.dtype == tf.bool:
            return a
        offset = (tf.cast(b, tf.float64) - tf.cast(a, tf.float64)) * share
        if a.dtype.is_integer:
            return a + tf.cast(tf.cast(tf.round(offset), tf.int64), a.dtype)
        stepped = tf.round(tf.math.divide_no_nan(offset, step)) * step
        moved = tf.cast(a, tf.float64) + tf.where(step > 0, stepped, offset)
        # What is only copied may be infinite, and that times a share of 0 is NaN.
        return tf.where(share > 0, tf.cast(moved, a.dtype), a)

    if table.is_plain:
        steps = np.zeros(len(table.names))
    else:
        steps = np.array([column.step for column in table.columns], "float64")
    if isinstance(values, list):
        result = {}
        for index, column in enumerate(values):
            name = str(table.names[index])
            if index in table.copied:
                result[name] = tf.gather(column, first)
            else:
                result[name] = blend(column, share, steps[index])
        return result
    moves = np.isin(range(len(steps)), table.measured).astype("float64")
    return tf.reshape(blend(values, share[:, None] * moves, steps), (-1, *table.shape))
