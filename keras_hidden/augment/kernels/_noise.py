"""Kernels that draw for every value, from one key per example."""

import keras
from keras import ops

from keras_hidden._core import seeds
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _window
from keras_hidden.augment.kernels._rows import (
    cast_like,
    float32,
    geometry,
    grid,
    indices,
    per_channel,
    per_image,
    to_working_dtype,
    uint8,
)


def _draws(rows: Tensor, keys: Tensor, purpose: str, together: int = 1) -> Tensor:
    """A uniform draw for each value, shared by runs of `together` values."""
    _, height, length = ops.shape(rows)
    places = ops.add(indices(height)[:, None] * length, indices(length) // together)
    return seeds.uniform_at(keys, places, purpose)


def gaussian(
    rows: Tensor,
    keys: Tensor,
    stddev: Tensor,
    *,
    channels: int,
    limits: ValueRange | None,
) -> Tensor:
    noise = seeds.to_normal(_draws(rows, keys, "noise"))
    values = to_working_dtype(rows) + to_working_dtype(per_image(stddev) * noise, rows)
    if limits is not None:
        values = ops.where(per_image(stddev > 0), ops.clip(values, *limits), values)
    return cast_like(values, rows)


def salt_and_pepper(
    rows: Tensor,
    keys: Tensor,
    amount: Tensor,
    *,
    channels: int,
    together: int,
    salt_share: float,
    value_range: ValueRange,
) -> Tensor:
    """Sets runs of `together` values to an end of the range."""
    draws = _draws(rows, keys, "salt", together)
    pepper, salt = (ops.cast(end, rows.dtype) for end in value_range)
    rows = ops.where(draws < per_image(amount), pepper, rows)
    return ops.where(draws < per_image(amount * salt_share), salt, rows)


def erase(
    rows: Tensor,
    keys: Tensor,
    windows: Tensor,
    fill: Tensor,
    *,
    channels: int,
    noise_range: ValueRange | None,
) -> Tensor:
    """Covers `(count, windows, 4)` with `fill`, or with uniform noise."""
    _, height, width = geometry(rows, channels)
    if windows.shape[1] == 1:
        covered = _window.within(rows, windows[:, 0], channels)
    else:
        row, column, _ = grid(height, width, channels)
        top, left, bottom, right = ops.split(windows, 4, axis=2)
        row, column = float32(row[:, 0]), float32(column)
        down = float32((top <= row) & (bottom > row))
        across = float32((left <= column) & (right > column))
        covered = ops.einsum("nwr,nwv->nrv", down, across) > 0
    if noise_range is None:
        return ops.where(covered, per_channel(fill, width), rows)
    draws = _draws(rows, keys, "erase")
    if not keras.backend.is_float_dtype(rows.dtype):
        return ops.where(covered, uint8(draws * 256), rows)
    black, white = noise_range
    return ops.where(covered, cast_like(black + draws * (white - black), rows), rows)
