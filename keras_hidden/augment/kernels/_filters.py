"""Separable filters: resizing without aliasing, and Gaussian blur."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    cast_like,
    filled,
    float32,
    geometry,
    grid,
    indices,
    int32,
    mirrored,
    per_channel,
    per_image,
    to_working_dtype,
)

# How far each filter reaches to either side, in the pixels of the coarser image.
_SUPPORTS = {"bilinear": 1, "bicubic": 2}


def resized_crop(
    rows: Tensor,
    window: Tensor,
    fill: Tensor,
    *,
    channels: int,
    size: tuple[Any, Any],
    pads: bool,
    interpolation: str = "bilinear",
    zoom_out: float = 1,
) -> Tensor:
    """Pillow's resizing of a window: top, left, bottom and right.

    Args:
        rows: The images.
        window: `(count, 4)`. Only the pixels that it touches are read.
        fill: `(1, channels)`.
        channels: The number of channels.
        size: The new height and width, which may be tensors.
        pads: Whether the window may reach past the image, where it is filled.
        interpolation: `"bilinear"`, or `"bicubic"`, with which floats may overshoot.
        zoom_out: If it `pads`, no side of a window is more than `zoom_out * max(1,
            height / size[0], width / size[1])` times that side of the result.
    """
    count, height, width = geometry(rows, channels)
    top, left, bottom, right = ops.unstack(window, 4, axis=1)
    taps = _taps((height, width), size, _SUPPORTS[interpolation], pads, zoom_out)

    def swapped(values: Tensor, first: Any, second: Any) -> Tensor:
        values = ops.reshape(values, (count, first, second, channels))
        values = ops.transpose(values, (0, 2, 1, 3))
        return ops.reshape(values, (count, second, first * channels))

    def down(values: Tensor) -> Tensor:
        return _resize_rows(values, top, bottom, size[0], taps[0], interpolation)

    def across(values: Tensor, lines: Any) -> Tensor:
        values = swapped(values, lines, width)
        values = _resize_rows(values, left, right, size[1], taps[1], interpolation)
        return swapped(values, size[1], lines)

    has_levels = keras.backend.standardize_dtype(rows.dtype) == "uint8"
    if interpolation == "bicubic" and has_levels:
        # Pillow clips what overshoots between its two passes, so their order shows.
        lost = bottom - top - float32(size[0]), right - left - float32(size[1])
        values = ops.where(
            per_image(goes_down_first(*lost)),
            across(ops.clip(down(rows), 0, 255), size[0]),
            down(ops.clip(across(rows, height), 0, 255)),
        )
    else:
        values = across(down(rows), size[0])
    values = cast_like(values, rows)
    if not pads:
        return values
    row, column, _ = grid(*size, channels)
    inside = _is_inside(row, top, bottom, size[0], height)
    inside &= _is_inside(column, left, right, size[1], width)
    return filled(inside, values, per_channel(fill, size[1]))


def goes_down_first(lost_rows: Tensor, lost_columns: Tensor) -> Tensor:
    """Pillow's order of resizing, since its release 13."""
    return (lost_rows > 0) & (lost_rows > 2 * lost_columns)


def _taps(old: Any, new: Any, support: int, pads: bool, zoom_out: float) -> list[Any]:
    """For each axis, how many old pixels can go into a new one."""
    # Exported to ONNX, a negative quotient would be rounded up.
    steps = [(before - 1) // after + 1 for before, after in zip(old, new, strict=True)]
    if not pads:
        return [2 * support * step for step in steps]
    is_known = all(isinstance(step, int) for step in steps)
    longest = max(steps) if is_known else ops.maximum(*steps)
    # A window that fits the image can be half as long again, as sides are rounded.
    taps = longest * math.ceil(2 * support * max(zoom_out, 1.5))
    return [min(taps, side) if is_known else ops.minimum(taps, side) for side in old]


def _is_inside(
    places: Tensor, start: Tensor, end: Tensor, new: Any, old: Any
) -> Tensor:
    step = per_image((end - start) / float32(new))
    centre = per_image(start) + (float32(places) + 0.5) * step
    return (centre >= 0) & (centre < float32(old))


def _filter(distance: Tensor, interpolation: str) -> Tensor:
    """A triangle, or Keys' cubic with a = -0.5."""
    if interpolation == "bilinear":
        return ops.maximum(1 - distance, 0.0)
    near = (1.5 * distance - 2.5) * distance * distance + 1
    far = -0.5 * (distance - 1) * ops.square(ops.minimum(distance - 2, 0.0))
    return ops.where(distance < 1, near, far)


def _resize_rows(
    rows: Tensor, start: Tensor, end: Tensor, side: Any, taps: Any, interpolation: str
) -> Tensor:
    """Each new row is a mean of old ones, under a filter that widens to shrink."""
    count, height, length = ops.shape(rows)
    start, end = per_image(start), per_image(end)
    step = (end - start) / float32(side)
    scale = ops.maximum(step, 1.0)
    centre = start + (float32(indices(side))[:, None] + 0.5) * step
    start, end = ops.maximum(ops.floor(start), 0.0), ops.minimum(end, float32(height))
    first = ops.floor(centre - scale * _SUPPORTS[interpolation] + 0.5)
    source = ops.maximum(first, start) + float32(indices(taps))
    weights = _filter(ops.abs(source + 0.5 - centre) / scale, interpolation)
    weights = ops.where(source < end, weights, 0.0)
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

    lines = mirrored(indices(height + 2 * radius) - radius, height)
    padded = ops.take(rows, lines, axis=1)
    place = indices((width + 2 * radius) * channels)
    columns = mirrored(place // channels - radius, width) * channels + place % channels
    padded = to_working_dtype(ops.take(padded, columns, axis=2))
    down: Tensor = sum(weight * padded[:, i : i + height] for i, weight in taps)
    across = sum(w * down[:, :, i * channels : (i + width) * channels] for i, w in taps)
    return cast_like(across, rows)
