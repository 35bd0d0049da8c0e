"""Inception's random resized crop."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _cropping
from keras_hidden.augment.kernels import _native_calls, _native_draws, _window

_TRIES = 10


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomResizedCrop(_cropping.Crop):
    """Cuts out a window of random area and shape, and resizes it without aliasing.

    If ten draws do not fit into the image, it takes the largest central window that
    `ratio` allows, as torchvision does. Outside training, and for images that
    `probability` skips, it takes the central window with the shape of `size`.

    Args:
        size: The output's side in pixels, or one for each axis.
        area: The range of the window's share of the image. Of a series or a volume it
            is the share of the length or of the voxels, and `ratio` plays no part.
        ratio: The range of its width over its height, drawn log-uniformly.
        center_share: The side of that central window, as a share of the largest that
            fits. 0.875 is customary for ImageNet.
        interpolation: `"bilinear"` or `"bicubic"`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.zeros((375, 500, 3), "uint8")
        >>> tuple(kh.augment.RandomResizedCrop(224)(image).shape)
        (224, 224, 3)

    Reference:
        Szegedy et al., 2014, https://arxiv.org/abs/1409.4842
    """

    _ARGUMENTS = ("size", "area", "ratio", "center_share")
    _DEFAULTS: ClassVar = {"interpolation": "bilinear"}

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        area: float | tuple[float, float] = (0.08, 1),
        ratio: float | tuple[float, float] = (3 / 4, 4 / 3),
        center_share: float = 1,
        interpolation: str = "bilinear",
        **kwargs: Any,
    ) -> None:
        super().__init__(size, interpolation, **kwargs)
        self.area = checks.interval("area", area, 1e-6, 1)
        self.ratio = checks.interval("ratio", ratio, 1e-3, 1e3)
        self.center_share = checks.number("center_share", center_share, 0.01, 1)

    def _fixed_windows(self, sides: list[Tensor]) -> Tensor:
        return _cropping.central(sides, self._size_for(sides), self.center_share)

    def _random_windows(self, sides: list[Tensor], draws: Draws) -> Tensor:
        if len(sides) == 2:
            return self._windows_in_images(sides[0], sides[1], draws)
        share = draws.between(ops.shape(sides[0])[0], [self.area])[:, 0]
        share = ops.power(share, 1 / len(sides))
        lengths = [ops.maximum(ops.round(share * side), 1) for side in sides]
        slacks = (side - length for side, length in zip(sides, lengths, strict=True))
        starts = [_cropping.random_place(draws, slack) for slack in slacks]
        return _cropping.windows(starts, lengths)

    def _windows_in_images(self, height: Tensor, width: Tensor, draws: Draws) -> Tensor:
        if isinstance(draws, _native_draws.NativeDraws):
            return self._windows_natively(height, width, draws)
        nearest_ratio = ops.clip(width / height, *self.ratio)
        otherwise = _cropping.central([height, width], [1, nearest_ratio])
        ranges = [self.area, np.log(self.ratio).tolist(), (0, 1), (0, 1)]
        tries = draws.between(ops.shape(height)[0], ranges * _TRIES)
        tries = ops.reshape(tries, (-1, _TRIES, 4))
        area, log_ratio, down, across = ops.unstack(tries, 4, axis=2)
        height, width = ops.expand_dims(height, 1), ops.expand_dims(width, 1)
        tall = ops.round(ops.sqrt(area * height * width * ops.exp(-log_ratio)))
        wide = ops.round(ops.sqrt(area * height * width * ops.exp(log_ratio)))
        fits = (tall > 0) & (tall <= height) & (wide > 0) & (wide <= width)
        top = ops.floor(down * (height - tall + 1))
        left = ops.floor(across * (width - wide + 1))
        tried = _cropping.windows([top, left], [tall, wide])
        return _window.first_that_fits(tried, fits, otherwise)

    def _windows_natively(self, height: Tensor, width: Tensor, draws: Draws) -> Tensor:
        area, log_ratio = np.array([self.area, np.log(self.ratio)], "float32")
        ranges = (
            area[0],
            *np.diff(area),
            log_ratio[0],
            *np.diff(log_ratio),
            *self.ratio,
        )
        tries = draws.uniform((ops.shape(height)[0], _TRIES, 4))
        windows = _native_calls.call("choose_crops", tries, height, width, ranges)
        return ops.reshape(windows, (-1, 4))
