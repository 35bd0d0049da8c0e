"""The matrices of turns, which RandomAffine and RandomQuarterTurn share."""

from typing import Any

import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment.kernels import _rows


def cos_and_sin(radians: Tensor) -> list[Tensor]:
    """Exact for whole quarter turns, which would else blend and round pixels."""
    both = ops.cos(radians), ops.sin(radians)
    return [ops.where(ops.abs(one) < 1e-6, 0.0, one) for one in both]


# The two coordinates, x being 0, that a turn about each axis of a volume changes.
PLANES = {"depth": (0, 1), "height": (2, 0), "width": (1, 2)}


def check_axes(value: Any) -> tuple[str, ...] | None:
    if value is None:
        return None
    names = [value] if isinstance(value, str) else value
    if not isinstance(names, list | tuple) or not names:
        raise checks.invalid("axes", f"a list of some of {tuple(PLANES)}", value)
    return tuple(dict.fromkeys(checks.choice("axes", name, PLANES) for name in names))


def turn_about(axis: str, radians: Tensor) -> Tensor:
    """The `(count, 3, 3)` matrices of a volume's turn, from output to input."""
    cos, sin = (one[:, None, None] for one in cos_and_sin(radians))
    first, second = (np.eye(3, dtype="float32")[one] for one in PLANES[axis])
    plane = np.outer(first, first) + np.outer(second, second)
    quarter = np.outer(second, first) - np.outer(first, second)
    return cos * plane + sin * quarter + (np.eye(3, dtype="float32") - plane)


def about_centre(linear: Tensor, size: Shape, shares: Tensor = 0.0) -> Tensor:
    """Flat matrices that apply `linear` about the centre, then move by `shares`."""
    sides = ops.stack([_rows.float32(side) for side in size[::-1]])
    target = ops.expand_dims((0.5 + shares) * sides, -2)
    offset = sides / 2 - ops.sum(linear * target, axis=2)
    matrices = ops.concatenate([linear, offset[..., None]], 2)
    return ops.reshape(matrices, (-1, len(size) * (len(size) + 1)))
