"""Reads images at any points, as Pillow's `transform` does.

Each function gives the values, and whether each point lies inside its image. With
`reflects`, every point does.
"""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    cast_like,
    float32,
    geometry,
    int32,
    lookup,
    mirrored,
    to_working_dtype,
    uint8,
    unfused_product,
)

# The C kernels weigh levels in integers, of which this one stands for 1.
_WHOLE_WEIGHT = 2**14


def nearest(
    rows: Tensor, u: Tensor, v: Tensor, channel: Tensor, channels: int, reflects: bool
) -> tuple[Tensor, Tensor]:
    """Here `u` and `v` are the int32 column and row."""
    _, height, width = geometry(rows, channels)
    if reflects:
        u, v = mirrored(u, width), mirrored(v, height)
    inside = (u >= 0) & (u < width) & (v >= 0) & (v < height)
    index = ops.where(inside, (v * width + u) * channels + channel, 0)
    return lookup(rows, index), inside


def bilinear(
    rows: Tensor, u: Tensor, v: Tensor, channel: Tensor, channels: int, reflects: bool
) -> tuple[Tensor, Tensor]:
    _, height, width = geometry(rows, channels)

    def neighbours(point: Tensor, size: Any) -> tuple[Tensor, ...]:
        point, inside = _placed(point, size, reflects)
        point = ops.clip(point - 0.5, 0, float32(size - 1))
        before = int32(point)
        after = ops.minimum(before + 1, size - 1)
        return before, after, to_working_dtype(point - float32(before), rows), inside

    def read(v: Tensor, u: Tensor) -> Tensor:
        return to_working_dtype(lookup(rows, (v * width + u) * channels + channel))

    def mix(start: Tensor, end: Tensor, share: Tensor) -> Tensor:
        return start + _product(end - start, share, rows)

    left, right, across, inside_u = neighbours(u, width)
    top, bottom, down, inside_v = neighbours(v, height)
    upper = mix(read(top, left), read(top, right), across)
    lower = mix(read(bottom, left), read(bottom, right), across)
    return _as_pixels(mix(upper, lower, down), rows), inside_u & inside_v


def bicubic(
    rows: Tensor, u: Tensor, v: Tensor, channel: Tensor, channels: int, reflects: bool
) -> tuple[Tensor, Tensor]:
    """Keys' cubic with a = -1, over four by four pixels. Floats may overshoot."""
    _, height, width = geometry(rows, channels)

    def neighbours(point: Tensor, size: Any) -> tuple[Any, ...]:
        point, inside = _placed(point, size, reflects)
        point = ops.clip(point, 0, float32(size)) - 0.5
        before = ops.floor(point)
        places = [int32(before) + offset for offset in (-1, 0, 1, 2)]
        if reflects:
            places = [ops.maximum(place, -1 - place) for place in places]
            places = [ops.minimum(place, 2 * size - 1 - place) for place in places]
        places = [ops.clip(place, 0, size - 1) for place in places]
        share = to_working_dtype(point - before, rows)
        bend = share * (1 - share)
        return places, [share, bend * (1 - share), bend * share], inside

    def read(v: Tensor, u: Tensor) -> Tensor:
        return to_working_dtype(lookup(rows, (v * width + u) * channels + channel))

    def mix(values: Sequence[Tensor], weights: Sequence[Tensor]) -> Tensor:
        """The line between the middle two, bent away from the outer two."""
        first, second, third, fourth = values
        differences = (third - second, second - first, third - fourth)
        result = second
        for difference, weight in zip(differences, weights, strict=True):
            result = result + _product(difference, weight, rows)
        return result

    columns, across, inside_u = neighbours(u, width)
    lines, down, inside_v = neighbours(v, height)
    if _has_levels(rows):
        across = [ops.round(one * _WHOLE_WEIGHT) / _WHOLE_WEIGHT for one in across]
    mixed = [mix([read(line, column) for column in columns], across) for line in lines]
    return _as_pixels(mix(mixed, down), rows), inside_u & inside_v


def _placed(point: Tensor, size: Any, reflects: bool) -> tuple[Tensor, Tensor]:
    """The point, folded into the image if it `reflects`, and whether it is inside."""
    size = float32(size)
    if not reflects:
        return point, (point >= 0) & (point < size)
    period = 2 * size
    folded = ops.abs(point - period * ops.round(point / period))
    return folded, folded >= 0


def _has_levels(rows: Tensor) -> bool:
    return bool(keras.backend.standardize_dtype(rows.dtype) == "uint8")


def _product(values: Tensor, weights: Tensor, rows: Tensor) -> Tensor:
    return unfused_product(values, weights) if _has_levels(rows) else values * weights


def _as_pixels(values: Tensor, rows: Tensor) -> Tensor:
    """Pillow truncates levels."""
    return uint8(values) if _has_levels(rows) else cast_like(values, rows)
