"""Linear maps of values: the blend of two examples, and normalizing."""

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels._rows import (
    each,
    float32,
    geometry,
    like,
    product,
    spread,
    widened,
)


def towards(rows: Tensor, others: Tensor, share: Tensor, *, channels: int) -> Tensor:
    """Moves each example a `share` of the way to its partner."""
    start, share = widened(rows), each(widened(share, rows))
    way = widened(others) - start
    is_float = keras.backend.is_float_dtype(rows.dtype)
    step = way * share if is_float else product(way, share)
    return ops.where(share > 0, like(start + step, rows), rows)


def normalize(rows: Tensor, scale: Tensor, offset: Tensor, *, channels: int) -> Tensor:
    """Float32 `rows * scale + offset`, for `(1, channels)` of each."""
    width = geometry(rows, channels)[2]
    return float32(rows) * spread(scale, width) + spread(offset, width)
