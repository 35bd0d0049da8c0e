"""SMOTE: fills small classes with points between neighbours."""

import warnings
from typing import Any

import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden.tabular import _labels
from keras_hidden.tabular._table import Columns, Table


def shortfalls(classes: _labels.Classes, ratio: float, k: int) -> dict[int, int]:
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
    random = np.random.default_rng(seeds.make_key("smote", checks.seed(seed)))
    x, y = _labels.unpack(x, y)
    table = Table(x, categorical)
    classes = _labels.Classes(y, len(table))
    needs = shortfalls(classes, ratio, k)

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
