"""SMOTE: fills small classes with points between neighbours, at once or in tf.data."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from keras_hidden._core import checks, seeds, tensorflow_glue
from keras_hidden._core.data import epochs
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.tabular import _labels
from keras_hidden.tabular._table import Columns, Table


def _shortfalls(classes: _labels.Classes, ratio: float, k: int) -> dict[int, int]:
    """How many rows each class needs, for those that need any."""
    if not (checks.is_number(ratio) and 0 < ratio <= 1):
        rule = "a share of the largest class's size, above 0 and at most 1"
        raise checks.invalid("ratio", rule, ratio, "For 1:10, pass 0.1.")
    k = checks.integer("k", k, 1)
    present = np.flatnonzero(classes.sizes)
    if len(present) < 2:
        raise ValueError(
            "SMOTE needs two classes or more, but `y` has only "
            f"{classes.names[present[0]]!r}."
        )
    target = int(round(ratio * classes.sizes.max(), 6))
    needs = {int(i): target - int(classes.sizes[i]) for i in present}
    needs = {index: count for index, count in needs.items() if count > 0}
    for index in needs:
        classes.require_neighbours(index, k)
    if not needs:
        warnings.warn(
            f"SMOTE adds nothing: with {ratio=} a class is filled up to {target} rows, "
            f"and the smallest has {classes.sizes[present].min()}.",
            stacklevel=3,
        )
    return needs


def smote(
    x: Any,
    y: Any = None,
    ratio: float = 1.0,
    k: int = 5,
    seed: int | None = None,
    *,
    categorical: Columns = None,
) -> tuple[Any, Any]:
    """Adds synthetic rows to the small classes, and shuffles them among the originals.

    A new row is `a + u * (b - a)`, where `a` is a row of the class, `b` one of its `k`
    nearest neighbours in the class, and `u` one number from [0, 1). Split off the
    validation data first: `validation_split` would score synthetic rows.

    Args:
        x: An array or a data frame. Scale the columns alike, since neighbours are
            Euclidean. Integer columns are rounded.
        y: Class ids, names or one-hot rows. Or leave it out, and pass `(x, y)` as `x`.
        ratio: Each class is filled up to this share of the largest.
        k: The number of neighbours.
        seed: Makes the result repeatable.
        categorical: The names or positions of columns to copy from the nearer of `a`
            and `b`. Those of pandas's dtype `category` need not be listed.

    Returns:
        `(x, y)`, in the forms and dtypes that were given.

    Example:
        >>> x, y = np.arange(20.0).reshape(10, 2), ["common"] * 7 + ["rare"] * 3
        >>> x, y = kh.tabular.smote(x, y, k=2, seed=0)
        >>> x.shape, y.tolist().count("rare")
        ((14, 2), 7)

    Reference:
        Chawla, Bowyer, Hall and Kegelmeyer, 2002, https://arxiv.org/abs/1106.1813
    """
    random = seeds.generator("smote", seed)
    x, y = _labels.unpack(x, y)
    table = Table(x, categorical)
    classes = _labels.Classes(y, len(table))
    needs = _shortfalls(classes, ratio, k)

    total = len(table) + sum(needs.values())
    places = random.permutation(total)
    first, second = np.zeros((2, total), np.min_scalar_type(-total))
    share = np.zeros(total, "float32")
    first[places[: len(table)]] = np.arange(len(table))
    start = len(table)
    for index, count in needs.items():
        rows, at = classes.rows(index), places[start : start + count]
        pairs = random.integers(0, len(rows) * k, count)
        a, b = rows[pairs // k], table.neighbours(rows, k).ravel()[pairs]
        u = random.random(count, "float32")
        # The nearer row comes first: its categories are the ones copied.
        first[at], second[at] = np.where(u < 0.5, a, b), np.where(u < 0.5, b, a)
        share[at] = np.minimum(u, 1 - u)
        start += count
    del places
    return table.between(first, second, share), _labels.take(y, first)


@tensorflow_glue.without_autograph
def smote_stream(
    x: Any,
    y: Any = None,
    ratio: float = 1.0,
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
        a dict of its columns.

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
    table = Table(x, categorical)
    classes = _labels.Classes(y, len(table))
    needs = _shortfalls(classes, ratio, k)

    # A slot of an epoch is an original row, or -1 - c for a new row of the c-th class
    # in `needs`. Those classes' rows stand one class after another in `members`.
    counts = np.array(list(needs.values()), "int64")
    slots = np.r_[np.arange(len(table)), -1 - np.arange(len(needs)).repeat(counts)]
    ids = np.r_[classes.ids, np.array(list(needs), "int64").repeat(counts)]
    sizes = np.bincount(ids)
    ranks = np.concatenate([np.arange(size) for size in sizes])
    groups = [classes.rows(index) for index in needs]
    nearest = [table.neighbours(rows, k) for rows in groups]
    # A last, unused group keeps these from being empty.
    members = np.concatenate([*groups, [0]])
    neighbours = np.concatenate([*nearest, np.zeros((1, k), "int64")])
    lengths = np.array([*map(len, groups), 1])
    with tf.device("CPU"):
        values, labels = _tensors(table), tf.constant(_without_objects(np.asarray(y)))
        starts = tf.constant(lengths.cumsum() - lengths)
        ranks = tf.constant(ranks.astype("float64"))
        sizes = tf.constant(sizes.repeat(sizes).astype("float64"))
        slots, ids, members, neighbours, lengths = map(
            tf.constant, (slots, ids, members, neighbours, lengths)
        )
    total = len(slots)
    batch_size = min(batch_size, total)

    def balanced_order(*now: Tensor) -> tf.data.Dataset:
        """Shuffles each class, and puts its r-th of n slots r / n into the epoch."""
        jitter = tf.random.stateless_uniform((2, total), now[1][1], dtype=tf.float64)
        by_class = tf.argsort(tf.cast(ids, tf.float64) + jitter[0] / 2)
        order = tf.gather(by_class, tf.argsort((ranks + jitter[1]) / sizes))
        ordered = tf.gather(slots, order)
        offsets = tf.data.Dataset.range(0, total, batch_size)
        return offsets.map(lambda start: (now, ordered[start : start + batch_size]))

    def fill(slot: Tensor, seed: Tensor, epoch: Tensor) -> tuple[Any, Tensor]:
        draws = tf.random.stateless_uniform((3, tf.size(slot)), seed, dtype=tf.float64)
        is_new, group = slot < 0, tf.maximum(-1 - slot, 0)
        member = tf.cast(tf.gather(lengths, group), tf.float64) * draws[0]
        member = tf.gather(starts, group) + tf.cast(member, tf.int64)
        pair = tf.stack([member, tf.cast(draws[1] * k, tf.int64)], axis=1)
        a = tf.where(is_new, tf.gather(members, member), slot)
        b = tf.where(is_new, tf.gather_nd(neighbours, pair), slot)
        u = draws[2]
        first, second = tf.where(u < 0.5, a, b), tf.where(u < 0.5, b, a)
        share = tf.minimum(u, 1 - u)
        return _between(table, values, first, second, share), tf.gather(labels, first)

    numbered = passes.now.flat_map(tensorflow_glue.without_autograph(balanced_order))
    numbered = epochs.with_length(numbered, -(-total // batch_size))
    return passes.finish(epochs.map_seeded(numbered, fill))


def _without_objects(values: np.ndarray) -> np.ndarray:
    """Objects in a dtype that TensorFlow has."""
    return np.array(values.tolist()) if values.dtype.kind == "O" else values


def _tensors(table: Table) -> Tensor | list[Tensor]:
    """One matrix, or else the columns."""
    if table.is_plain:
        return tf.constant(table.data)
    columns = [table.column(index) for index in range(len(table.names))]
    if all(column.dtype.kind in "biuf" for column in columns):
        return tf.constant(np.stack(columns, axis=1))
    return [
        tf.constant(c if c.dtype.kind in "biuf" else c.astype(str)) for c in columns
    ]


def _between(
    table: Table, values: Any, first: Tensor, second: Tensor, share: Tensor
) -> Any:
    """`Table.between`, in a graph."""

    def blend(tensor: Tensor, share: Tensor, is_whole: Any) -> Tensor:
        a, b = tf.gather(tensor, first), tf.gather(tensor, second)
        if a.dtype == tf.bool:
            return a
        offset = (tf.cast(b, tf.float64) - tf.cast(a, tf.float64)) * share
        if a.dtype.is_integer:
            return a + tf.cast(tf.cast(tf.round(offset), tf.int64), a.dtype)
        offset = tf.where(is_whole, tf.round(offset), offset)
        return tf.cast(tf.cast(a, tf.float64) + offset, a.dtype)

    if isinstance(values, list):
        result = {}
        for index, column in enumerate(values):
            name = str(table.names[index])
            if index in table.copied:
                result[name] = tf.gather(column, first)
            else:
                result[name] = blend(column, share, is_whole=False)
        return result
    columns = range(len(table.names))
    moves = np.isin(columns, table.measured).astype("float64")
    whole = [table.column(index).dtype.kind != "f" for index in columns]
    return tf.reshape(blend(values, share[:, None] * moves, whole), (-1, *table.shape))
