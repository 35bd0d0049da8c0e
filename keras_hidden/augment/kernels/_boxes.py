"""Moves bounding boxes with the image that they lie on."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import float32, per_image

# A box that keeps less than this of a pixel has left, but for rounding.
_SLIVER = 0.01


class Boxes(NamedTuple):
    """The boxes of a batch.

    Attributes:
        corners: Float32 `(count, boxes, 4)`: left, top, right and bottom in pixels.
        real: Whether each is a box, not padding.
        shares: How much of each one's area the edges have left, if that is needed.
    """

    corners: Tensor
    real: Tensor
    shares: Tensor | None = None


def with_third_row(entries: Sequence[Tensor]) -> list[Tensor]:
    """The nine entries of a matrix that is given by six or by nine."""
    if len(entries) == 9:
        return list(entries)
    # LiteRT's converter turns a product with a constant 0 into an empty tensor.
    zero = ops.zeros_like(entries[0])
    return [*entries, zero, zero, ops.ones_like(zero)]


def inverse(entries: Sequence[Any]) -> list[Any]:
    """Inverts a 3 by 3 matrix, given by rows, up to a factor that a warp cancels."""
    a, b, c, d, e, f, g, h, i = entries
    return [
        *(e * i - f * h, c * h - b * i, b * f - c * e),
        *(f * g - d * i, a * i - c * g, c * d - a * f),
        *(d * h - e * g, b * g - a * h, a * e - b * d),
    ]


def moved(boxes: Boxes, matrix: Tensor, before: Any, after: Any) -> Boxes:
    """Each box becomes the clipped hull of its moved corners, or padding if it left.

    Args:
        boxes: The boxes.
        matrix: The warps, from output to input: `(count, 6)` or `(count, 9)`.
        before: The input's height and width.
        after: The output's.
    """
    entries = list(map(per_image, ops.unstack(matrix, matrix.shape[1], axis=1)))
    is_affine = len(entries) == 6
    entries = with_third_row(entries)
    source = _clipped(boxes.corners, before)
    corners, real, shares = _cut(boxes, _hull(source, inverse(entries)), after)
    if is_affine:
        # The hull of a turned box can reach into a corner that the box does not.
        frame = _limits(after) * ops.array([0.0, 0.0, 1.0, 1.0])
        seen = _hull(frame[None, None], entries)
        real &= _has_area(
            ops.maximum(seen[..., :2], source[..., :2]),
            ops.minimum(seen[..., 2:], source[..., 2:]),
        )
    return Boxes(corners, real, shares)


def bent(boxes: Boxes, follow: Callable[[Tensor], Tensor], size: Any) -> Boxes:
    """As `moved`, for a function that moves `(count, points, 2)` points."""
    along, ones = np.linspace(0, 1, 8, endpoint=False), np.ones(8)
    outline = [[*along, *ones, *(1 - along), *0 * ones]]
    outline.append(np.roll(outline[0], 8).tolist())
    source = _clipped(boxes.corners, size)[:, :, None]
    start, end = source[..., :2], source[..., 2:]
    points = start + (end - start) * np.array(outline, "float32").T
    count, number = ops.shape(boxes.real)
    points = follow(ops.reshape(points, (count, number * 32, 2)))
    points = ops.reshape(points, (count, number, 32, 2))
    return _cut(
        boxes, ops.concatenate([_least(points, 2), -_least(-points, 2)], 2), size
    )


def _cut(boxes: Boxes, hulls: Tensor, size: Any) -> Boxes:
    """What an image of `size` leaves of the moved boxes."""
    corners, shares = _clipped(hulls, size), boxes.shares
    if shares is not None:
        shares *= _area(corners) / ops.maximum(_area(hulls), 1e-12)
    real = boxes.real & _has_area(corners[..., :2], corners[..., 2:])
    return Boxes(corners, real, shares)


def _area(corners: Tensor) -> Tensor:
    return ops.prod(corners[..., 2:] - corners[..., :2], axis=-1)


def _least(values: Tensor, axis: int) -> Tensor:
    """Without `initial`, Keras refuses an image that has no boxes."""
    return ops.min(values, axis, initial=np.inf)


def windows(boxes: Boxes, size: Any) -> Tensor:
    """The pixels whose centres lie in each box, as top, left, bottom and right.

    Padding gets an empty window.
    """
    whole = ops.floor(_clipped(boxes.corners, size) + 0.5)
    return ops.where(boxes.real[..., None], ops.take(whole, [1, 0, 3, 2], axis=2), 0.0)


def _limits(size: Any) -> Tensor:
    height, width = map(float32, size)
    return ops.stack([width, height, width, height])


def _clipped(corners: Tensor, size: Any) -> Tensor:
    return ops.minimum(ops.maximum(corners, 0.0), _limits(size))


def _has_area(start: Tensor, end: Tensor) -> Tensor:
    return ops.all(end - start > _SLIVER, axis=-1)


def _hull(corners: Tensor, entries: Sequence[Any]) -> Tensor:
    a, b, c, d, e, f, g, h, i = entries
    x, y = (ops.take(corners, order, axis=2) for order in ([0, 2, 2, 0], [1, 1, 3, 3]))
    depth = g * x + h * y + i
    x, y = (a * x + b * y + c) / depth, (d * x + e * y + f) / depth
    return ops.stack([_least(x, 2), _least(y, 2), -_least(-x, 2), -_least(-y, 2)], 2)
