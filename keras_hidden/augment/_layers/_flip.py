"""Random mirroring."""

from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Sampler,
)
from keras_hidden.augment._engine._moves import Flip, Move
from keras_hidden.augment._engine._roles import PICTURES

# The axes, counted from the last.
_MODES = {
    "horizontal": (-1,),
    "vertical": (-2,),
    "horizontal_and_vertical": (-1, -2),
    "depth": (-3,),
    "all": (-1, -2, -3),
}


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomFlip(Augmentation):
    """Mirrors each image on a fair coin, with one coin per axis.

    `probability` is the chance that the coin is tossed, so the default of 1
    mirrors half of the images.

    Args:
        mode: `"horizontal"`, `"vertical"` or `"horizontal_and_vertical"`; for volumes
            also `"depth"`; or `"all"`. The horizontal axis of a series is time.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> images = np.tile(np.array([1, 2], "uint8")[:, None], (64, 1, 1, 1))
        >>> flipped = np.array(kh.augment.RandomFlip(seed=0)(images))
        >>> np.unique(flipped.reshape(64, 2), axis=0).tolist()
        [[1, 2], [2, 1]]
    """

    _SERVES = tuple(PICTURES)
    _ARGUMENTS = ("mode",)

    def __init__(self, mode: str = "horizontal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = checks.choice("mode", mode, _MODES)

    def _axes(self, count: int) -> tuple[int, ...]:
        axes = _MODES[self.mode][:count] if self.mode == "all" else _MODES[self.mode]
        if min(axes) < -count:
            rule = f"for an axis that {('series', 'images')[count - 1]} have"
            raise checks.invalid("mode", rule, self.mode)
        return axes

    def draw(self, random: Sampler) -> dict[int, Tensor]:
        axes = self._axes(len(random.size))
        return {axis: random.active & random.chance(0.5, ()) for axis in axes}

    def warp(self, flags: dict[int, Tensor], size: Shape) -> Move:
        return Flip(flags)

    def _output_size(self, size: Shape) -> Shape:
        self._axes(len(size))
        return size

    def _uncovers(self) -> bool:
        return False
