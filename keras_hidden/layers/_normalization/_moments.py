"""Means and variances that leave out padding and survive a large offset."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

from keras import ops

from keras_hidden._core.typing import Tensor


class Moments(NamedTuple):
    """The statistics of groups of values. All broadcast against the values.

    `values - mean` is `residual - shift`. Only `residual` is as large as the
    values, so a layer can fold the rest into one slope and one offset.
    """

    residual: Tensor
    shift: Tensor
    mean: Tensor
    variance: Tensor
    count: Tensor


def within(
    values: Tensor,
    total: Callable[[Tensor], Tensor],
    count: Tensor,
    weights: Tensor | None,
) -> Moments:
    """The moments of the groups that `total` sums over. An empty one gets zeros."""

    def average(terms: Tensor, divisor: Tensor) -> Tensor:
        return total(terms if weights is None else terms * weights) / divisor

    # Any constant pivot gives the same function, and so the same derivatives of
    # every order. A rough mean keeps the squares small, and `shift` takes up its
    # rounding error, which a constant input would magnify by `epsilon ** -0.5`.
    divisor = ops.maximum(count, 1.0)
    pivot = ops.stop_gradient(average(values, divisor))
    residual = values - pivot
    # XLA turns division by a constant into a product, and then repeats the whole
    # gradient of the statistics for every value. It stores a true quotient once.
    # This maximum changes no value, and unlike `+ 0 * pivot` it exports to LiteRT.
    divisor = ops.maximum(divisor, -ops.abs(pivot))
    shift = average(residual, divisor)
    square = average(ops.square(residual), divisor)
    variance = ops.maximum(square - ops.square(shift), 0.0)
    return Moments(residual, shift, pivot + shift, variance, count)


def over(values: Tensor, axes: Sequence[int], weights: Tensor | None) -> Moments:
    """The moments over `axes`, along which `weights` has the size of `values`."""
    total = functools.partial(ops.sum, axis=tuple(axes), keepdims=True)
    if weights is None:
        sizes = ops.shape(values)
        count = ops.cast(math.prod(sizes[axis] for axis in axes), values.dtype)
    else:
        count = total(weights)
    return within(values, total, count, weights)


class Pool(NamedTuple):
    """The statistics of groups taken together. `gap` is a group's mean less `mean`."""

    gap: Tensor
    mean: Tensor
    variance: Tensor
    count: Tensor


def pooled(groups: Moments, axis: int) -> Pool:
    """Joins the groups along an axis, without another pass over the values."""
    weights = None
    if len(groups.count.shape):
        weights = ops.broadcast_to(groups.count, ops.shape(groups.mean))
    means = over(groups.mean, [axis], weights)
    variance = over(groups.variance, [axis], weights).mean + means.variance
    return Pool(means.residual - means.shift, means.mean, variance, means.count)
