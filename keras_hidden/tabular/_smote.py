"""SMOTE: fills small classes with points between neighbours."""

from typing import Any

import numpy as np

from keras_hidden._core import seeds
from keras_hidden.tabular import _labels
from keras_hidden.tabular._plan import Plan, Ratio
from keras_hidden.tabular._table import Columns


def smote(
    x: Any,
    y: Any = None,
    ratio: Ratio = 1.0,
    k: int = 5,
    seed: int | None = None,
    *,
    categorical: Columns = None,
) -> tuple[Any, Any]:
    """Adds synthetic rows to the small classes, and shuffles them among the originals.

    A new row is `a + u * (b - a)`, where `a` is a row of the class, `b` one of its `k`
    nearest neighbours in the class, and `u` one number from [0, 1). Split off the
    validation data first: `validation_split` would score synthetic rows.

    In the distance, a boolean counts as 0 or 1, and a differing category as the median
    standard deviation of the numbers. Dates and durations are scaled to that too, and
    stay whole days or seconds if all values are. A missing category is a category like
    any other. In a vote, adjacent one-hot columns count as one. A column that mixes
    numbers and text is refused.

    `x` and `y` are paired by position, and pandas objects get a new index. `k` is at
    most 1,000, and a call adds at most 10^8 rows and 10^10 values.

    Args:
        x: An array, a data frame or a sparse matrix. Scale the numbers alike, since
            neighbours are Euclidean. Integers are rounded. Dates and durations are
            interpolated too. Only the classes that grow must be free of NaN.
        y: Class ids, names or one-hot rows. Or leave it out, and pass `(x, y)` as `x`.
        ratio: Each class is filled up to this share of the largest. A dict has a share
            for each class that is to grow.
        k: The number of neighbours.
        seed: Makes the result repeatable.
        categorical: The names or positions of columns to copy from the nearer of `a`
            and `b`. Text and pandas's dtype `category` need not be listed. With
            categories alone, `a` and its `k` neighbours vote on each (SMOTE-N).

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
    return resample(Plan(x, y, ratio, k, categorical), y, random, shuffle=True)


def resample(
    plan: Plan, y: Any, random: np.random.Generator, *, shuffle: bool
) -> tuple[Any, Any]:
    """The originals and the new rows, in this order or shuffled."""
    start = len(plan.classes.ids)
    total = start + sum(group.needed for group in plan.groups)
    places = random.permutation(total)
    if not shuffle:
        places = np.arange(total)
    first, second = np.zeros((2, total), np.min_scalar_type(-total - len(plan.table)))
    share = np.zeros(total, "float32")
    first[places[:start]] = np.arange(start)
    for _, count, rows, neighbours in plan.groups:
        at = places[start : start + count]
        pairs = random.integers(0, neighbours.size, count)
        a, b = rows[pairs // neighbours.shape[1]], neighbours.ravel()[pairs]
        u = random.random(count, "float32")
        # The nearer row comes first: its categories are the ones copied.
        first[at], second[at] = np.where(u < 0.5, a, b), np.where(u < 0.5, b, a)
        share[at] = np.minimum(u, 1 - u)
        start += count
    del places
    labels = _labels.take(y, plan.origins[first])
    return plan.table.between(first, second, share), labels
