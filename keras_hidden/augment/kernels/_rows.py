"""The layout that all kernels compute in.

A batch is `(count, height, width * channels)`: XLA vectorizes the innermost
loop, and an innermost axis of 3 leaves it nothing to work with. Parameters have
the batch as their first axis. Sizes may be tensors, but `channels` is an int.
"""

import math
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Tensor


def to_rows(images: Tensor) -> Tensor:
    count, height, width, channels = ops.shape(images)
    return ops.reshape(images, (count, height, width * channels))


def to_images(rows: Tensor, channels: int) -> Tensor:
    return ops.reshape(rows, (*geometry(rows, channels), channels))


def geometry(rows: Tensor, channels: int) -> tuple[Any, Any, Any]:
    """The count, height and width: ints where they are known, else tensors."""
    count, height, length = ops.shape(rows)
    return count, height, length // channels


def indices(count: Any) -> Tensor:
    """`arange`, as a constant if possible: XLA would redo its arithmetic per pixel.

    A constant for each value of a large photograph would take gigabytes to compile.
    """
    if isinstance(count, int) and count <= 2**22:
        return np.arange(count, dtype="int32")
    return ops.arange(count, dtype="int32")


def grid(height: Any, width: Any, channels: int) -> tuple[Tensor, Tensor, Tensor]:
    """The row, column and channel of each value, in shapes that broadcast."""
    position = indices(width * channels)
    return indices(height)[:, None], position // channels, position % channels


def mirrored(place: Tensor, side: Any) -> Tensor:
    """Reflects any int32 place about the edges of an axis, until it lies within."""
    # Exported to ONNX, the remainder of a negative integer would be negative.
    place = ops.maximum(place, -1 - place) % (2 * side)
    return ops.minimum(place, 2 * side - 1 - place)


def per_image(parameter: Tensor) -> Tensor:
    """Lets one value per image broadcast over rows."""
    return ops.reshape(parameter, (-1, 1, 1))


def is_one(count: Any) -> bool:
    return isinstance(count, int) and count == 1


def per_channel(values: Tensor, width: Any) -> Tensor:
    """Lets `(count, channels)` values broadcast over rows.

    Selecting by channel vectorizes, where tiling divides at every value.
    """
    channels = values.shape[1]
    channel = indices(width * channels) % channels
    if channels > 4:
        return ops.take(values, channel, axis=1)[:, None]
    values = ops.reshape(values, (-1, 1, 1, channels))
    result, *others = ops.unstack(values, channels, 3)
    for index, other in enumerate(others, 1):
        result = ops.where(channel == index, other, result)
    return result


def filled(inside: Tensor, values: Tensor, fill: Tensor) -> Tensor:
    """The values where `inside`, and the fill elsewhere."""
    may_be_exported = tensorflow_glue.in_graph() and not tensorflow_glue.in_xla()
    if may_be_exported and keras.backend.standardize_dtype(values.dtype) == "uint8":
        # LiteRT's converter cannot select among uint8 values.
        return ops.cast(ops.where(inside, int32(values), int32(fill)), "uint8")
    return ops.where(inside, values, fill)


def lookup(tables: Tensor, index: Tensor) -> Tensor:
    """Reads each image's flattened table at `index`, which must be in range."""
    count, *sizes = ops.shape(tables)
    if not is_one(count):
        index = index + per_image(indices(count)) * math.prod(sizes)
    return ops.take(ops.reshape(tables, (-1,)), index, axis=0)


def int32(values: Tensor) -> Tensor:
    return ops.cast(values, "int32")


def float32(values: Tensor) -> Tensor:
    return ops.cast(values, "float32")


def uint8(values: Tensor) -> Tensor:
    """Truncates and clips. Going through int32 is the faster way on a CPU."""
    return ops.cast(ops.clip(int32(values), 0, 255), "uint8")


def cast_like(values: Tensor, rows: Tensor) -> Tensor:
    """Floats in the dtype of `rows`; for uint8 and uint16, rounded and clipped."""
    if keras.backend.is_float_dtype(rows.dtype):
        return ops.cast(values, rows.dtype)
    if keras.backend.standardize_dtype(rows.dtype) == "uint16":
        return ops.cast(ops.clip(int32(values + 0.5), 0, 65535), "uint16")
    return uint8(values + 0.5)


def to_working_dtype(values: Tensor, rows: Tensor = None) -> Tensor:
    """Float32, unless `rows` (by default the values) have more digits than that."""
    dtype = keras.backend.standardize_dtype((values if rows is None else rows).dtype)
    return ops.cast(values, "float64" if dtype == "float64" else "float32")


def padded_to_multiple(values: Tensor, multiple: int) -> Tensor:
    """Appends zeros along axis 1, so that lists of any length share a few compiles."""
    length = ops.shape(values)[1]
    missing = (multiple - 1) - (length - 1) % multiple
    widths = [[0, 0], [0, missing]] + [[0, 0]] * (len(values.shape) - 2)
    return ops.pad(values, widths)


def unfused_product(left: Tensor, right: Tensor) -> Tensor:
    """A float32 product that is rounded before anything is added to it.

    XLA would fuse the product and a following sum into one instruction with a
    single rounding, and so differ from Pillow and from a plain graph. The clip
    stands between the two, and keeps the result within int32.
    """
    return ops.clip(left * right, -1e9, 1e9)


def to_levels(rows: Tensor, value_range: Sequence[float]) -> Tensor:
    """Rounds floats to the 256 levels that Pillow's ops are defined on."""
    low, high = value_range
    return uint8(unfused_product(float32(rows) - low, 255 / (high - low)) + 0.5)


def from_levels(levels: Tensor, value_range: Sequence[float], dtype: Any) -> Tensor:
    low, high = value_range
    values = unfused_product(float32(levels), (high - low) / 255) + low
    return ops.cast(ops.minimum(values, high), dtype)
