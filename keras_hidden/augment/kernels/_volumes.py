"""Warps of volumes, `(count, depth, height, width, channels)`."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    cast_like,
    filled,
    float32,
    indices,
    int32,
    to_working_dtype,
)


def check_interpolation(value: str) -> None:
    if value not in ("nearest", "bilinear"):
        raise checks.invalid(
            "interpolation", '"bilinear" or "nearest" for a volume', value
        )


def centres(size: Sequence[Any]) -> list[Tensor]:
    """The pixels' centres along each axis, in shapes that broadcast to `size`."""
    return [
        ops.reshape(float32(indices(side)) + 0.5, (-1, *[1] * (len(size) - 1 - axis)))
        for axis, side in enumerate(size)
    ]


def affine(
    volumes: Tensor, matrix: Tensor, fill: Tensor, *, size: Any, **options: Any
) -> Tensor:
    """`matrix` has the rows for the source's x, y and z, each with four entries."""
    z, y, x = centres(size or ops.shape(volumes)[1:4])
    entries = ops.unstack(ops.reshape(matrix, (-1, 1, 1, 1, 12)), 12, axis=4)
    rows = (entries[start : start + 4] for start in (8, 4, 0))
    points = [a * x + (b * y + (c * z + d)) for a, b, c, d in rows]
    return sample(volumes, points, fill, **options)


def sample(
    volumes: Tensor,
    points: Sequence[Tensor],
    fill: Tensor,
    *,
    channels: int,
    interpolation: str,
    border: str,
) -> Tensor:
    """Reads at the z, y and x of `points`. "bilinear" is linear on all three axes."""
    count, *sides = ops.shape(volumes)[:4]
    voxels = ops.reshape(volumes, (count * math.prod(sides), channels))
    inside, neighbours = True, []
    for point, side in zip(points, sides, strict=True):
        length = float32(side)
        if border == "reflect":
            point = length - ops.abs(point % (2 * length) - length)
        else:
            inside = (point >= 0) & (point < length) & inside
        if interpolation == "nearest":
            neighbours.append([(ops.clip(int32(point), 0, side - 1), 1.0)])
            continue
        point = ops.clip(point - 0.5, 0, length - 1)
        before, share = int32(point), point - ops.floor(point)
        after = ops.minimum(before + 1, side - 1)
        neighbours.append([(before, 1 - share), (after, share)])

    values = 0.0
    for corner in itertools.product(*neighbours):
        index = ops.reshape(indices(count), (-1, 1, 1, 1))
        for (place, _), side in zip(corner, sides, strict=True):
            index = index * side + place
        found = ops.take(voxels, index, axis=0)
        if interpolation == "nearest":
            values = found
            break
        weight = to_working_dtype(math.prod(share for _, share in corner), volumes)
        values += to_working_dtype(found) * weight[..., None]
    else:
        values = cast_like(values, volumes)
    if border == "reflect":
        return values
    return filled(ops.expand_dims(inside, -1), values, fill)
