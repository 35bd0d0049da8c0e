"""Affine and perspective warps, for any dtype.

A matrix `(a, b, c, d, e, f)` maps the centre `(u, v)` of an output pixel to the
source point `(a u + b v + c, d u + e v + f)`, as in Pillow. Outside the image
lies the fill or, with the border "reflect", the image mirrored about its edges.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _sampling
from keras_hidden.augment.kernels._rows import (
    filled,
    float32,
    geometry,
    grid,
    indices,
    int32,
    per_channel,
    per_image,
    unfused_product,
)

_SAMPLERS = {
    "nearest": _sampling.nearest,
    "bilinear": _sampling.bilinear,
    "bicubic": _sampling.bicubic,
}
# In the order of the C kernels' `Interpolation`.
INTERPOLATIONS = tuple(_SAMPLERS)
_IDENTITY = np.array([1, 0, 0, 0, 1, 0], "float32")
# LiteRT has no shift to the left.
_POWERS_OF_TWO = (2 ** np.arange(17)).astype("float32")


def check_interpolation(value: Any) -> str:
    return checks.choice("interpolation", value, INTERPOLATIONS)


def check_border(value: Any) -> str:
    return checks.choice("border", value, ("fill", "reflect"))


def matrices(entry: int | None, amount: Tensor, height: Any, width: Any) -> Tensor:
    """Matrices that set one `entry`, or else rotate, along a new last axis of 6."""
    if entry is None:
        return _rotations(amount, float32(height) / 2, float32(width) / 2)
    return ops.where(np.arange(6) == entry, amount[..., None], _IDENTITY)


def _rotations(degrees: Tensor, v: Tensor, u: Tensor) -> Tensor:
    # Whole quarter turns are taken out first, so that they come out exact.
    quarters = ops.round(degrees / 90)
    angle = (degrees - 90 * quarters) * (math.pi / 180)
    cos, sin = ops.cos(angle), ops.sin(angle)
    odd = ops.equal(quarters % 2, 1)
    sign = ops.where(quarters % 4 >= 2, -1.0, 1.0)
    cos, sin = sign * ops.where(odd, -sin, cos), sign * ops.where(odd, cos, sin)
    c = unfused_product(1 - cos, u) + unfused_product(sin, v)
    f = unfused_product(1 - cos, v) - unfused_product(sin, u)
    return ops.stack([cos, -sin, c, sin, cos, f], axis=-1)


def affine(
    rows: Tensor,
    matrix: Tensor,
    fill: Tensor,
    *,
    channels: int,
    interpolation: str,
    size: tuple[Any, Any] | None = None,
    border: str = "fill",
) -> Tensor:
    """Warps into an image of the same size, or of `size`, which may hold tensors."""
    height, width = size or geometry(rows, channels)[1:]
    places = grid(height, width, channels)
    if interpolation == "nearest":
        u, v = _fixed_point(matrix, places, height, width)
    else:
        entries = ops.unstack(matrix, 6, axis=1)
        u, v = (_linear(a, b, c, places) for a, b, c in (entries[:3], entries[3:]))
    return _read(rows, u, v, fill, width, channels, interpolation, border)


def perspective(
    rows: Tensor,
    matrix: Tensor,
    fill: Tensor,
    *,
    channels: int,
    interpolation: str,
    border: str = "fill",
) -> Tensor:
    """As `affine`, with a third row of the matrix to divide by."""
    _, height, width = geometry(rows, channels)
    entries, places = ops.unstack(matrix, 9, axis=1), grid(height, width, channels)
    lines = entries[:3], entries[3:6], entries[6:]
    u, v, depth = (_linear(a, b, c, places) for a, b, c in lines)
    depth = ops.where(ops.abs(depth) < 1e-12, 1e-12, depth)
    u, v = (_readable(point / depth, interpolation) for point in (u, v))
    return _read(rows, u, v, fill, width, channels, interpolation, border)


def sample(
    rows: Tensor,
    u: Tensor,
    v: Tensor,
    fill: Tensor,
    *,
    channels: int,
    interpolation: str,
    border: str = "fill",
) -> Tensor:
    """Reads the source points `u` and `v`, each `(count, new height, new width)`."""
    width = ops.shape(u)[2]
    column = indices(width * channels) // channels
    u, v = (ops.take(_readable(one, interpolation), column, axis=2) for one in (u, v))
    return _read(rows, u, v, fill, width, channels, interpolation, border)


def _readable(point: Tensor, interpolation: str) -> Tensor:
    """Any float32 coordinate in the form that `_read` takes."""
    point = ops.clip(point, -(2**24), 2**24)
    return int32(ops.floor(point)) if interpolation == "nearest" else point


def _read(
    rows: Tensor,
    u: Tensor,
    v: Tensor,
    fill: Tensor,
    width: Any,
    channels: int,
    interpolation: str,
    border: str,
) -> Tensor:
    """Rows of a new `width`, from a source point for each of their values."""
    channel = indices(width * channels) % channels
    read = _SAMPLERS[interpolation]
    values, inside = read(rows, u, v, channel, channels, border == "reflect")
    return filled(inside, values, per_channel(fill, width))


def _fixed_point(
    matrix: Tensor, places: Sequence[Tensor], height: Any, width: Any
) -> list[Tensor]:
    """The source's column and row, in Pillow's 16.16 fixed point, with its ties."""
    row, column, _ = places
    a, b, c = ops.unstack(ops.reshape(matrix, (-1, 1, 1, 2, 3)), 3, axis=4)
    # Points beyond 32,768 would overflow, and get fewer fractional bits.
    reach = ops.abs(a) * float32(width) + ops.abs(b) * float32(height) + ops.abs(c)
    bits = int32(ops.clip(30.9 - ops.log2(reach + 1), 0, 16))
    one = ops.take(_POWERS_OF_TWO, bits, axis=0)
    whole = [int32(ops.floor(entry * one + 0.5)) for entry in (a, b, c + a / 2 + b / 2)]
    lines = zip(*(ops.unstack(part, 2, axis=3) for part in (*whole, bits)), strict=True)
    return [ops.right_shift(a * column + (b * row + c), by) for a, b, c, by in lines]


def _linear(a: Tensor, b: Tensor, c: Tensor, places: Sequence[Tensor]) -> Tensor:
    row, column, _ = places
    across = unfused_product(per_image(a), float32(column) + 0.5)
    return across + (unfused_product(per_image(b), float32(row) + 0.5) + per_image(c))
