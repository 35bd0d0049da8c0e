"""Exact quarter turns."""

import functools
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Sampler,
)
from keras_hidden.augment._engine._moves import (
    Move,
    Turn,
)
from keras_hidden.augment._layers import _turns
from keras_hidden.augment.kernels import _images


def _matrices(axis: str, turns: Sequence[int], rank: int) -> np.ndarray:
    """For each number of quarter turns, as `_turns.turn_about` has it."""
    first, second = _turns.PLANES[axis]
    quarter = np.eye(rank, dtype="float32")
    quarter[np.ix_((first, second), (first, second))] = [[0, -1], [1, 0]]
    return np.stack([np.linalg.matrix_power(quarter, turn % 4) for turn in turns])


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomQuarterTurn(Augmentation):
    """Turns each image anticlockwise by a multiple of 90 degrees, and blends nothing.

    A batch has one shape, so an odd number of turns needs square images.

    Args:
        turns: The numbers of quarter turns to draw from.
        axes: For volumes, the axes to turn about, each with its own draw: `"depth"`,
            `"height"` or `"width"`. By default all whose turn keeps the shape.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.array([[1, 2], [3, 4]], "uint8")[..., None]
        >>> np.array(kh.augment.RandomQuarterTurn([1])(image))[..., 0].tolist()
        [[2, 4], [1, 3]]
    """

    _ARGUMENTS = ("turns", "axes")
    _SERVES = ("image", "video", "volume")
    interpolation = "nearest"

    def __init__(
        self,
        turns: Sequence[int] = (0, 1, 2, 3),
        *,
        axes: Sequence[str] | None = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        if not isinstance(turns, list | tuple | range) or not 0 < len(turns) <= 100:
            raise checks.invalid("turns", "a list of numbers of quarter turns", turns)
        self.turns = tuple(checks.integer("turns", turn, -3, 3) for turn in turns)
        self.axes = _turns.check_axes(axes)

    def _axes(self, size: Shape) -> Sequence[str]:
        """The axes to turn about. Raises if a turn would change the shape."""

        def sides(axis: str) -> list[Any]:
            return [size[-1 - coordinate] for coordinate in _turns.PLANES[axis]]

        axes = ("depth",) if len(size) == 2 else self.axes or tuple(_turns.PLANES)
        if not any(turn % 2 for turn in self.turns):
            return axes
        if self.axes is None and _images.is_known(size):
            axes = tuple(axis for axis in axes if len(set(sides(axis))) == 1) or axes
        for first, second in map(sides, axes):
            if first is not None and second is not None:
                found = f" Received: {tuple(size)}" if _images.is_known(size) else ""
                tensorflow_glue.require(
                    first == second,
                    "RandomQuarterTurn needs equal sides to turn. Crop to a square "
                    "first, or pass `turns=(0, 2)`." + found,
                )
        return axes

    def draw(self, random: Sampler) -> tuple[Tensor, Tensor]:
        return random.integers(0, len(self.turns), (3,)), random.active

    def warp(self, drawn: tuple[Tensor, Tensor], size: Shape) -> Move:
        choices, active = drawn
        turns = [
            ops.take(_matrices(axis, self.turns, len(size)), choices[:, index], axis=0)
            for index, axis in enumerate(self._axes(size))
        ]
        linear = functools.reduce(ops.matmul, turns)
        matrices = _turns.about_centre(linear, size)
        return Turn(matrices, only=active, interpolation="nearest")

    def _output_size(self, size: Shape) -> Shape:
        self._axes(size)
        return size

    def _uncovers(self) -> bool:
        return False
