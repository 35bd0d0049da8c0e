"""Elastic warps."""

from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import Sampler, Scheduled
from keras_hidden.augment._engine._moves import Elastic, Move
from keras_hidden.augment._engine._roles import PICTURES
from keras_hidden.augment._layers._warps import Warp
from keras_hidden.augment.kernels import _images


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomElastic(Warp):
    """Bends each image smoothly, by random shifts of the nodes of a coarse grid.

    The shifts are too small to fold the image over, so boxes and keypoints can follow.
    A series is warped in time, and a volume along all three axes.

    Args:
        distortion: From 0 to 1. At 1 a node moves by up to a quarter of a cell along
            each axis. In a stream it may be a function of the epoch.
        cells: Along each side. More give finer and smaller bends.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`.
        border: `"fill"`, or `"reflect"` to mirror the image into what is uncovered.
        fill_value: One number or one per channel; by default the middle of
            `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.full((32, 32, 1), 7, "uint8")
        >>> np.unique(kh.augment.RandomElastic(border="reflect")(image)).tolist()
        [7]

    Reference:
        Ronneberger, Fischer and Brox, 2015, https://arxiv.org/abs/1505.04597
    """

    _ARGUMENTS = (*Warp._ARGUMENTS, "distortion", "cells")
    _SERVES = tuple(PICTURES)

    def __init__(
        self,
        distortion: Scheduled = 0.5,
        *,
        cells: int = 4,
        interpolation: str = "bilinear",
        border: str = "fill",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation, fill_value, border, **kwargs)
        self.distortion = self._scheduled("distortion", distortion, (0, 1))
        self.cells = checks.integer("cells", cells, 1, 64)

    def draw(self, random: Sampler) -> tuple[Tensor, Tensor]:
        reach, axes = (
            random.at_epoch(self.distortion) / (4 * self.cells),
            len(random.size),
        )
        shifts = random.uniform(-reach, reach, (axes, *[self.cells + 1] * axes))
        return shifts, random.active

    def warp(self, drawn: tuple[Tensor, Tensor], size: Shape) -> Move:
        shifts, active = drawn
        return Elastic(shifts, only=active, **self._sampling())
