"""Linear maps of values: the blend of two examples, and normalizing."""

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    cast_like,
    float32,
    geometry,
    per_channel,
    per_image,
    to_working_dtype,
    unfused_product,
)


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
