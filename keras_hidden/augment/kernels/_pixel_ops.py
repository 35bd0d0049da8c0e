"""Pillow's ops on uint8 pixels: maps of each level to another, and enhancements."""

from collections.abc import Sequence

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
    to_images,
    uint8,
    unfused_product,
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
    shifted = float32(rows) - per_channel(low, width)
    # True values are 1/255 or more apart, so 1e-3 undoes rounding and no more.
    return uint8(shifted * per_channel(scale, width) + 1e-3)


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
    tables = ops.reshape(tables, (count, channels * 256))
    # Twice over, or XLA would recompute an entry at every read. It fuses nearly
    # anything into a gather, but not a long concatenation.
    tables = ops.concatenate([tables, tables], 1)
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


# The enhancements blend an image with a degenerate one.


def _blend(degenerate: Tensor, values: Tensor, factor: Tensor) -> Tensor:
    return uint8(degenerate + unfused_product(factor, float32(values) - degenerate))


def _luma(rgb: Sequence[Tensor]) -> Tensor:
    red, green, blue = map(int32, rgb)
    # ITU-R 601 weights in 16-bit fixed point.
    total = red * 19595 + green * 38470 + blue * 7471
    return ops.right_shift(total + 32768, 16)


def brightness(rows: Tensor, factor: Tensor, *, channels: int) -> Tensor:
    return uint8(unfused_product(per_image(factor), float32(rows)))


def color(rows: Tensor, factor: Tensor, *, channels: int) -> Tensor:
    if channels == 1:
        return rows
    count, height, length = ops.shape(rows)
    flat = ops.reshape(rows, (count, height * length))
    size = height * length
    # Treating every value as a pixel's first vectorizes, where splitting and merging
    # the channels does not. Only the true first ones keep their luma.
    luma = _luma([flat[:, c : size - 2 + c] for c in range(3)])
    luma = ops.where(ops.equal(indices(size - 2) % 3, 0), luma, 0)
    # Unlike `pad`, this vectorizes, and ends the loop. As one loop the op is large
    # enough at 32 px for XLA to share it among threads, which costs more than it does.
    margin = ops.zeros_like(flat[:, :2])
    wide = ops.concatenate([margin, ops.cast(luma, "uint8"), margin], 1)
    grey = wide[:, :size] + wide[:, 1 : size + 1] + wide[:, 2:]
    blended = _blend(float32(grey), flat, factor[:, None])
    return ops.reshape(blended, (count, height, length))


def contrast(rows: Tensor, factor: Tensor, *, channels: int) -> Tensor:
    _, height, width = geometry(rows, channels)
    if channels == 1:
        luma = int32(rows)
    else:
        images = to_images(rows, 3)
        luma = _luma([images[..., c] for c in range(3)])
    # The rounded mean, from row sums: the whole sum of a large image overflows.
    sums = ops.sum(luma, axis=2)
    halves = 2 * ops.sum(sums // width, 1) + 2 * ops.sum(sums % width, 1) // width
    mean = (halves + height) // (2 * height)
    return _blend(per_image(float32(mean)), rows, per_image(factor))


def sharpness(rows: Tensor, factor: Tensor, *, channels: int) -> Tensor:
    count, height, length = ops.shape(rows)
    # In the flattened image each neighbour is one contiguous slice. The left and
    # right borders see the wrong neighbours, and are put back at the end.
    flat = ops.reshape(rows, (count, height * length))
    first = length + channels
    size = height * length - 2 * first
    size = max(size, 0) if isinstance(size, int) else ops.maximum(size, 0)

    def shifted(offset: Tensor) -> Tensor:
        return flat[:, first + offset : first + offset + size]

    total = 4 * ops.cast(shifted(0), "int16")
    for down in (-length, 0, length):
        for right in (-channels, 0, channels):
            total += ops.cast(shifted(down + right), "int16")
    smooth = ops.floor((float32(total) + 6.5) * (1 / 13))
    middle = _blend(smooth, shifted(0), factor[:, None])
    whole = ops.concatenate([flat[:, :first], middle, flat[:, first + size :]], 1)
    position = indices(length)
    inner = (position >= channels) & (position < length - channels)
    return ops.where(inner, ops.reshape(whole, (count, height, length)), rows)
