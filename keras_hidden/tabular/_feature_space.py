"""DeVries and Taylor's augmentation of an encoder's features."""

from typing import Any

import numpy as np

from keras_hidden._core import checks, seeds
from keras_hidden.tabular import _labels, _limits
from keras_hidden.tabular._table import Table

_METHODS = ("extrapolation", "interpolation", "noise")


def augment_features(
    x: Any,
    y: Any = None,
    method: str = "extrapolation",
    *,
    strength: float = 0.5,
    k: int = 10,
    copies: int = 1,
    seed: int | None = None,
) -> tuple[np.ndarray, Any]:
    """Adds variants of every feature vector, and shuffles them among the originals.

    With `n` one of the `k` nearest neighbours of `c` in its class, and `s` the
    `strength`, extrapolation gives `c + s * (c - n)` and interpolation
    `c + s * (n - c)`. Noise adds to each feature a normal draw with `s` times that
    feature's standard deviation over all of `x`.

    Args:
        x: Float features of any shape, such as `encoder.predict(data)`.
        y: Class ids, names or one-hot rows. Or leave it out, and pass `(x, y)` as `x`.
        method: `"extrapolation"`, `"interpolation"` or `"noise"`.
        strength: Above 0, and for interpolation at most 1.
        k: The number of neighbours.
        copies: The variants per row. Each has another neighbour, while there are any.
        seed: Makes the result repeatable.

    Returns:
        `(x, y)`, each `1 + copies` times as long as it was.

    Example:
        >>> x, y = kh.tabular.augment_features([[0.0], [2.0]], [7, 7], k=1)
        >>> sorted(x[:, 0].tolist())
        [-1.0, 0.0, 2.0, 3.0]

    Reference:
        DeVries and Taylor, 2017, https://arxiv.org/abs/1702.05538
    """
    method = checks.choice("method", method, _METHODS)
    strength = checks.positive("strength", strength)
    if method == "interpolation":
        checks.number("strength", strength, 0, 1, fix="More would pass the neighbour.")
    k = checks.integer("k", k, 1, _limits.MOST_NEIGHBOURS)
    copies = checks.integer("copies", copies, 1)
    random = seeds.generator("features", seed)
    x, y = _labels.unpack(x, y)
    x = np.asarray(x)
    if x.dtype.name == "bfloat16":
        x = x.astype("float32")
    if x.dtype.kind != "f":
        raise TypeError(
            f"`x` must hold an encoder's float features. Received: dtype={x.dtype}"
        )
    table = Table(x)
    _limits.check_new_rows(len(x) * copies, x[0].size, f"Lower {copies=}.")
    table.require_finite(np.arange(len(x)))
    classes = _labels.Classes(y, len(table))

    # Copy 0 is the original.
    order = random.permutation(len(x) * (1 + copies))
    copy, first = np.divmod(order, len(x))
    if method == "noise":
        result = x[first]
        noise = random.standard_normal((len(x) * copies, *x.shape[1:]), "float32")
        result[copy > 0] += noise * (strength * x.std(0, dtype="float64"))
        return result, _labels.take(y, first)

    present = np.flatnonzero(classes.sizes).tolist()
    for index in present:
        classes.require_neighbours(index, k)
    neighbours = np.empty((len(x), k), "int64")
    for rows in map(classes.rows, present):
        neighbours[rows] = random.permuted(table.neighbours(rows, k), axis=1)
    share = (copy > 0) * (strength if method == "interpolation" else -strength)
    result = table.between(first, neighbours[first, copy % k], share)
    return result, _labels.take(y, first)
