"""Pillow's four enhancements: blends of a uint8 image with a degenerate one."""

from collections.abc import Sequence

from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    float32,
    geometry,
    indices,
    int32,
    per_image,
    to_images,
    uint8,
    unfused_product,
)

# ITU-R 601 weights in 16-bit fixed point.
_FIXED_POINT_LUMA = (19595, 38470, 7471)


def _blend(degenerate: Tensor, values: Tensor, factor: Tensor) -> Tensor:
    return uint8(degenerate + unfused_product(factor, float32(values) - degenerate))


def _luma(rgb: Sequence[Tensor]) -> Tensor:
    total = sum(
        int32(part) * weight
        for part, weight in zip(rgb, _FIXED_POINT_LUMA, strict=True)
    )
    return ops.right_shift(total + 32768, 16)


def _at_least_zero(size: Tensor) -> Tensor:
    return max(size, 0) if isinstance(size, int) else ops.maximum(size, 0)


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
    size = _at_least_zero(height * length - 2 * first)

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
