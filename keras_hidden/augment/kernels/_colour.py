"""Colour changes in floating point: torchvision's jitter, and linear maps of values."""

from collections.abc import Sequence

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    cast_like,
    float32,
    geometry,
    per_channel,
    per_image,
    to_images,
    to_rows,
    to_working_dtype,
    unfused_product,
)

JITTERS = ("brightness", "contrast", "saturation", "hue")
_LUMA = (0.299, 0.587, 0.114)


def jitter(
    rows: Tensor,
    amounts: Tensor,
    *,
    channels: int,
    names: tuple[str, ...],
    value_range: tuple[float, float],
) -> Tensor:
    """Applies the named `JITTERS` in turn, each with its column of `amounts`.

    Only three channels have a hue, and of any other number the grey is the mean.
    """
    black, white = value_range
    images = to_images(rows, channels)
    planes = [to_working_dtype(images[..., c]) - black for c in range(channels)]
    for name, amount in zip(names, ops.unstack(amounts, len(names), 1), strict=True):
        amount = per_image(to_working_dtype(amount, rows))
        if name == "hue":
            planes = _turn_hue(planes, amount) if channels == 3 else planes
            continue
        grey: Tensor = 0.0 if name == "brightness" else _luma(planes)
        if name == "contrast":
            grey = ops.mean(ops.mean(grey, 2, keepdims=True), 1, keepdims=True)
        planes = [
            ops.clip(grey + amount * (p - grey), 0, white - black) for p in planes
        ]
    return to_rows(ops.stack([cast_like(plane + black, rows) for plane in planes], -1))


def _luma(planes: Sequence[Tensor]) -> Tensor:
    if len(planes) == 1:
        return planes[0]
    if len(planes) != 3:
        return sum(planes) / len(planes)
    return sum(plane * weight for plane, weight in zip(planes, _LUMA, strict=True))


def _turn_hue(planes: Sequence[Tensor], turns: Tensor) -> list[Tensor]:
    red, green, blue = planes
    top = ops.maximum(ops.maximum(red, green), blue)
    chroma = top - ops.minimum(ops.minimum(red, green), blue)
    # The hue in sixths of a turn, times the chroma.
    hue = ops.where(
        red >= top,
        green - blue,
        ops.where(green >= top, blue - red + 2 * chroma, red - green + 4 * chroma),
    )
    hue = hue / ops.maximum(chroma, 1e-20) + 6 * turns
    result = []
    for own in (0, 2, 4):
        away = hue - own
        away = ops.abs(away - 6 * ops.floor(away / 6 + 0.5))
        result.append(top - chroma * ops.clip(away - 1, 0, 1))
    return result


def shift(
    rows: Tensor, amounts: Tensor, *, channels: int, value_range: tuple[float, float]
) -> Tensor:
    """Adds `(count, channels)` shares of the range, and clips."""
    black, white = value_range
    width = geometry(rows, channels)[2]
    added = per_channel(to_working_dtype(amounts, rows) * (white - black), width)
    return cast_like(ops.clip(to_working_dtype(rows) + added, black, white), rows)


def towards(rows: Tensor, others: Tensor, share: Tensor, *, channels: int) -> Tensor:
    """Moves each example a `share` of the way to its partner."""
    start, share = to_working_dtype(rows), per_image(to_working_dtype(share, rows))
    way = to_working_dtype(others) - start
    is_float = keras.backend.is_float_dtype(rows.dtype)
    step = way * share if is_float else unfused_product(way, share)
    return ops.where(share > 0, cast_like(start + step, rows), rows)


def normalize(rows: Tensor, scale: Tensor, offset: Tensor, *, channels: int) -> Tensor:
    """Float32 `rows * scale + offset`, for `(1, channels)` of each."""
    width = geometry(rows, channels)[2]
    return float32(rows) * per_channel(scale, width) + per_channel(offset, width)
