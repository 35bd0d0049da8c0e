"""Moves bounding boxes with the image that they lie on."""

from collections.abc import Sequence
from typing import Any, NamedTuple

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
    """

    corners: Tensor
    real: Tensor


def inverse(entries: Sequence[Any]) -> list[Any]:
    """Inverts a 3 by 3 matrix, given by rows, up to a factor that a warp cancels."""
    a, b, c, d, e, f, g, h, i = entries
    return [
        *(e * i - f * h, c * h - b * i, b * f - c * e),
        *(f * g - d * i, a * i - c * g, c * d - a * f),
        *(d * h - e * g, b * g - a * h, a * e - b * d),
    ]


def moved(
    boxes: Boxes, matrix: Tensor, before: Any, after: Any, active: Tensor | None = None
) -> Boxes:
    """Each box becomes the clipped hull of its moved corners, or padding if it left.

    Args:
        boxes: The boxes.
        matrix: The warps, from output to input: `(count, 6)` or `(count, 9)`.
        before: The input's height and width.
        after: The output's.
        active: The images that are warped, if not all.
    """
    entries = list(map(per_image, ops.unstack(matrix, matrix.shape[1], axis=1)))
    is_affine = len(entries) == 6
    if is_affine:
        entries += [0.0, 0.0, 1.0]
    source = _clipped(boxes.corners, before)
    corners = _clipped(_hull(source, inverse(entries)), after)
    real = boxes.real & _has_area(corners[..., :2], corners[..., 2:])
    if is_affine:
        # The hull of a turned box can reach into a corner that the box does not.
        frame = _limits(after) * ops.array([0.0, 0.0, 1.0, 1.0])
        seen = _hull(frame[None, None], entries)
        real &= _has_area(
            ops.maximum(seen[..., :2], source[..., :2]),
            ops.minimum(seen[..., 2:], source[..., 2:]),
        )
    if active is None:
        return Boxes(corners, real)
    return where(active, Boxes(corners, real), boxes)


def where(chosen: Tensor, these: Boxes, others: Boxes) -> Boxes:
    return Boxes(
        ops.where(per_image(chosen), these.corners, others.corners),
        ops.where(chosen[:, None], these.real, others.real),
    )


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
    return ops.stack([ops.min(x, 2), ops.min(y, 2), ops.max(x, 2), ops.max(y, 2)], 2)
