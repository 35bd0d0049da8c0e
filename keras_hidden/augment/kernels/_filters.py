"""Separable filters: resizing without aliasing, and Gaussian blur."""

from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    cast_like,
    float32,
    geometry,
    grid,
    indices,
    int32,
    per_channel,
    per_image,
    to_working_dtype,
)


def resized_crop(
    rows: Tensor,
    window: Tensor,
    fill: Tensor,
    *,
    channels: int,
    size: tuple[int, int],
    pads: bool,
) -> Tensor:
    """Pillow's bilinear resizing of a window: top, left, bottom and right.

    If it `pads`, the window may reach past the image along one axis, where it is
    filled.
    """
    count, height, width = geometry(rows, channels)
    top, left, bottom, right = ops.unstack(window, 4, axis=1)
    taps = [2 * -(-old // new) for old, new in zip((height, width), size, strict=True)]
    if pads:
        # Both axes shrink alike, but for rounding the shorter to whole pixels.
        is_known = all(isinstance(one, int) for one in taps)
        taps = [3 * (max(taps) if is_known else sum(taps)) // 2] * 2

    def swapped(values: Tensor, first: Any, second: Any) -> Tensor:
        values = ops.reshape(values, (count, first, second, channels))
        values = ops.transpose(values, (0, 2, 1, 3))
        return ops.reshape(values, (count, second, first * channels))

    values = _resize_rows(rows, top, bottom, size[0], taps[0])
    values = swapped(values, size[0], width)
    values = _resize_rows(values, left, right, size[1], taps[1])
    values = cast_like(swapped(values, size[1], size[0]), rows)
    if not pads:
        return values
    row, column, _ = grid(*size, channels)
    inside = _is_inside(row, top, bottom, size[0], height)
    inside &= _is_inside(column, left, right, size[1], width)
    return ops.where(inside, values, per_channel(fill, size[1]))


def _is_inside(
    places: Tensor, start: Tensor, end: Tensor, new: int, old: Any
) -> Tensor:
    centre = per_image(start) + (float32(places) + 0.5) * per_image((end - start) / new)
    return (centre >= 0) & (centre < float32(old))


def _resize_rows(
    rows: Tensor, start: Tensor, end: Tensor, side: int, taps: Any
) -> Tensor:
    """Each new row is a mean of old ones, under a triangle that widens to shrink."""
    count, height, length = ops.shape(rows)
    start, end = per_image(start), per_image(end)
    step = (end - start) / side
    reach = ops.maximum(step, 1.0)
    centre = start + (np.arange(side, dtype="float32")[:, None] + 0.5) * step
    source = ops.floor(centre - reach + 0.5) + float32(indices(taps))
    weights = ops.maximum(1 - ops.abs(source + 0.5 - centre) / reach, 0.0)
    start, end = ops.maximum(start, 0.0), ops.minimum(end, float32(height))
    weights = ops.where((source >= start) & (source < end), weights, 0.0)
    weights /= ops.maximum(ops.sum(weights, axis=2, keepdims=True), 1e-9)
    weights = to_working_dtype(weights, rows)
    index = ops.clip(int32(source), 0, height - 1) + per_image(indices(count)) * height
    lines = ops.reshape(rows, (count * height, length))
    if not isinstance(taps, int):
        values = to_working_dtype(ops.take(lines, index, axis=0))
        return ops.einsum("nrt,nrtv->nrv", weights, values)
    # Under XLA, a sum of whole rows vectorizes and a reduction does not.
    return sum(
        weights[..., tap, None]
        * to_working_dtype(ops.take(lines, index[..., tap], axis=0))
        for tap in range(taps)
    )


def blur(rows: Tensor, sigma: Tensor, *, channels: int, radius: int) -> Tensor:
    """A Gaussian of `2 * radius + 1` taps each way, mirrored at the edges."""
    _, height, width = geometry(rows, channels)
    offsets = np.arange(-radius, radius + 1, dtype="float32")
    distances = offsets / ops.maximum(sigma, 1e-3)[:, None]
    weights = to_working_dtype(ops.softmax(-0.5 * ops.square(distances)), rows)
    taps = list(enumerate(map(per_image, ops.unstack(weights, len(offsets), axis=1))))

    def mirrored(place: Tensor, side: Any) -> Tensor:
        place = (place - radius) % (2 * side)
        return ops.minimum(place, 2 * side - 1 - place)

    padded = ops.take(rows, mirrored(indices(height + 2 * radius), height), axis=1)
    place = indices((width + 2 * radius) * channels)
    columns = mirrored(place // channels, width) * channels + place % channels
    padded = to_working_dtype(ops.take(padded, columns, axis=2))
    down: Tensor = sum(weight * padded[:, i : i + height] for i, weight in taps)
    across = sum(w * down[:, :, i * channels : (i + width) * channels] for i, w in taps)
    return cast_like(across, rows)
