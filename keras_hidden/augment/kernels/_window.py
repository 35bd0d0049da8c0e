"""Ops that move or cover whole pixels, for any dtype."""

from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    filled,
    geometry,
    grid,
    indices,
    int32,
    lookup,
    mirrored,
    per_channel,
    per_image,
)


def cutout(rows: Tensor, box: Tensor, fill: Tensor, *, channels: int) -> Tensor:
    """Fills `box`: top, left, bottom and right, the last two excluded."""
    _, _, width = geometry(rows, channels)
    return ops.where(within(rows, box, channels), per_channel(fill, width), rows)


def paste(rows: Tensor, others: Tensor, box: Tensor, *, channels: int) -> Tensor:
    """Takes what lies in `box` from `others`."""
    return ops.where(within(rows, box, channels), others, rows)


def within(rows: Tensor, box: Tensor, channels: int) -> Tensor:
    """Whether each value lies in its image's `box`."""
    _, height, width = geometry(rows, channels)
    row, column, _ = grid(height, width, channels)
    top, left, bottom, right = ops.unstack(ops.reshape(int32(box), (-1, 1, 1, 4)), 4, 3)
    return ((top <= row) & (bottom > row)) & ((left <= column) & (right > column))


def centred_box(row: Tensor, column: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Cutout's hole. As in the authors' code, an odd side loses a pixel."""
    down, across = height // 2, width // 2
    return ops.stack([row - down, column - across, row + down, column + across], -1)


def placed_square(place: Tensor, side: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """That hole, about the pixel at `place`, from 0 to 1, among all pixels."""
    centre, side = int32(place * ops.cast(height * width, "float32")), int32(side)
    return centred_box(centre // width, centre % width, side, side)


def flip_vertically(rows: Tensor, flag: Tensor, *, channels: int) -> Tensor:
    return ops.where(per_image(flag), ops.flip(rows, 1), rows)


def flip_horizontally(rows: Tensor, flag: Tensor, *, channels: int) -> Tensor:
    length = ops.shape(rows)[2]
    position = indices(length)
    channel = position % channels
    if channels > 4:
        source = length - channels - position + 2 * channel
        return ops.where(per_image(flag), ops.take(rows, source, axis=2), rows)
    # Reversing whole rows vectorizes, but reverses each pixel's channels too.
    # Shifted copies put them back.
    padded = ops.pad(ops.flip(rows, 2), [[0, 0], [0, 0], [channels - 1, channels - 1]])
    flipped = padded[:, :, :length]
    for index in range(channels - 1):
        start = 2 * (channels - 1 - index)
        shifted = padded[:, :, start : start + length]
        flipped = ops.where(channel == index, shifted, flipped)
    return ops.where(per_image(flag), flipped, rows)


def crop(
    rows: Tensor,
    top: Tensor,
    left: Tensor,
    fill: Tensor,
    *,
    channels: int,
    size: tuple[Any, Any],
    border: str = "fill",
) -> Tensor:
    """Cuts out a window, which may reach past the image. `size` may hold tensors."""
    _, height, width = geometry(rows, channels)
    row, column, channel = grid(*size, channels)
    v, u = per_image(int32(top)) + row, per_image(int32(left)) + column
    if border == "reflect":
        v, u = mirrored(v, height), mirrored(u, width)
    inside = ((v >= 0) & (v < height)) & ((u >= 0) & (u < width))
    v, u = ops.clip(v, 0, height - 1), ops.clip(u, 0, width - 1)
    values = lookup(rows, v * (width * channels) + (u * channels + channel))
    return filled(inside, values, per_channel(fill, size[1]))


def shift(rows: Tensor, pixels: Tensor, fill: Tensor) -> Tensor:
    """Translates one image of known size by whole `pixels`, x and y, as a block."""
    channels = fill.shape[1]
    _, height, width = geometry(rows, channels)
    row, column, _ = grid(height, width, channels)
    sides = np.array([width, height], "float32")
    offsets = ops.clip(ops.floor(pixels + 0.5), -sides, sides)
    right, down = ops.unstack(int32(offsets))
    # Along the flattened image, what wraps into the next row is covered afterwards.
    size = height * width * channels
    start = ops.reshape(size - (down * width + right) * channels, (1,))
    canvas = ops.zeros((3 * size,), rows.dtype)
    canvas = ops.slice_update(canvas, start, ops.reshape(rows, (size,)))
    moved = ops.reshape(canvas[size : 2 * size], rows.shape)
    v, u = down + row, right + column
    inside = ((v >= 0) & (v < height)) & ((u >= 0) & (u < width))
    return ops.where(inside, moved, per_channel(fill, width))


def first_that_fits(windows: Tensor, fits: Tensor, otherwise: Tensor) -> Tensor:
    """Picks among tries: `windows` is `(..., tries, 4)`, and `fits` `(..., tries)`."""
    first = ops.one_hot(ops.argmax(int32(fits), axis=-1), fits.shape[-1])
    chosen = ops.sum(ops.where(first[..., None] > 0, windows, 0.0), axis=-2)
    return ops.where(ops.any(fits, axis=-1, keepdims=True), chosen, otherwise)
