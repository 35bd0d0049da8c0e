"""Moves keypoints with the image that they lie on."""

from typing import Any, NamedTuple

from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _boxes
from keras_hidden.augment.kernels._rows import float32

# A point on the edge stays inside, though rounding takes it this far out.
_MARGIN = 1e-3


class Points(NamedTuple):
    """The keypoints of a batch.

    Attributes:
        places: Float32 `(count, points, 2)`: x and y in pixels.
        inside: Whether each has been inside the image after every move.
        mirrored: Whether each example has been mirrored an odd number of times.
    """

    places: Tensor
    inside: Tensor
    mirrored: Tensor


def put(points: Points, places: Tensor, size: Any) -> Points:
    """At new places, in an image of `size`."""
    limits = ops.stack([float32(side) for side in size[::-1]]) + _MARGIN
    inside = ops.all((places >= -_MARGIN) & (places <= limits), axis=-1)
    return Points(places, points.inside & inside, points.mirrored)


def moved(points: Points, matrix: Tensor, after: Any) -> Points:
    """For warps from output to input, `(count, 6)` or `(count, 9)`."""
    entries = ops.unstack(matrix[..., None], matrix.shape[1], axis=1)
    entries = _boxes.with_third_row(entries)
    a, b, c, d, e, f, g, h, i = _boxes.inverse(entries)
    x, y = ops.unstack(points.places, 2, axis=2)
    depth = g * x + h * y + i
    places = ops.stack([(a * x + b * y + c) / depth, (d * x + e * y + f) / depth], 2)
    determinant = entries[0] * a + entries[1] * d + entries[2] * g
    mirrors = (determinant * entries[8])[:, 0] < 0
    mirrored = ops.logical_xor(points.mirrored, mirrors)
    return put(points._replace(mirrored=mirrored), places, after)
