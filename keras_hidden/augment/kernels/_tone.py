"""Ops that map each uint8 level to another, channel by channel."""

import numpy as np
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    float32,
    geometry,
    indices,
    int32,
    is_one,
    lookup,
    per_channel,
    per_image,
    uint8,
    unfused_tables,
)


def invert(rows: Tensor, *, channels: int) -> Tensor:
    return 255 - rows


def solarize(rows: Tensor, threshold: Tensor, *, channels: int) -> Tensor:
    return ops.where(float32(rows) >= per_image(threshold), 255 - rows, rows)


def solarize_add(rows: Tensor, addition: Tensor, *, channels: int) -> Tensor:
    return ops.where(rows < 128, uint8(int32(rows) + per_image(int32(addition))), rows)


def posterize(rows: Tensor, bits: Tensor, *, channels: int) -> Tensor:
    mask = 256 - ops.right_shift(np.int32(256), int32(ops.clip(bits, 0, 8)))
    return ops.bitwise_and(rows, per_image(ops.cast(mask, "uint8")))


def auto_contrast(rows: Tensor, *, channels: int) -> Tensor:
    count, _, width = geometry(rows, channels)
    # Down the columns first: that pass is the long one, and it vectorizes. Joining
    # the two keeps XLA from merging it with the next.
    ends = ops.concatenate([ops.min(rows, 1), 255 - ops.max(rows, 1)], 1)
    ends = float32(ops.min(ops.reshape(ends, (count, 2, width, channels)), 2))
    low, high = ends[:, 0], 255 - ends[:, 1]
    constant = ops.equal(low, high)
    scale = 255 / ops.where(constant, 255.0, high - low)
    low = ops.where(constant, 0.0, low)
    # True values are 1/255 or more apart, so 1e-3 undoes rounding and no more.
    return uint8(
        (float32(rows) - per_channel(low, width)) * per_channel(scale, width) + 1e-3
    )


def equalize(rows: Tensor, *, channels: int, counted: Tensor | None = None) -> Tensor:
    """Flattens the histogram of all values, or of those that are `counted`."""
    count, height, width = geometry(rows, channels)
    histograms = _histograms(rows, channels, counted)
    total = height * width if counted is None else ops.sum(histograms, -1, True)
    darker = ops.cumsum(histograms, axis=-1) - histograms
    # The count of all but the brightest level present. XLA splits a longer reduction.
    rest = ops.reshape(ops.where(darker < total, darker, 0), (count, channels, 16, 16))
    step = ops.expand_dims(ops.max(rest, (2, 3)) // 255, 2)
    tables = (darker + step // 2) // ops.maximum(step, 1)
    tables = uint8(ops.where(step > 0, tables, indices(256)))
    tables = unfused_tables(ops.reshape(tables, (count, channels * 256)))
    return lookup(tables, int32(rows) + indices(width * channels) % channels * 256)


def _histograms(rows: Tensor, channels: int, counted: Tensor | None) -> Tensor:
    """Counts of shape `(count, channels, 256)`."""
    count, height, length = ops.shape(rows)
    # Offsets that run along the whole image vectorize; those of one row do not.
    offsets = ops.arange(height * length, dtype="int32") % channels * 256
    bins = int32(ops.reshape(rows, (count, height * length))) + offsets
    if not is_one(count):
        bins += indices(count)[:, None] * (channels * 256)
    bins = ops.reshape(bins, (-1,))
    ones = ops.ones_like(bins) if counted is None else ops.ravel(int32(counted))
    counts = ops.segment_sum(ones, bins, count * channels * 256)
    return ops.reshape(counts, (count, channels, 256))
