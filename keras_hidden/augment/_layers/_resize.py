"""Resizing."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    _cropping,
)
from keras_hidden.augment._engine._moves import (
    Move,
)
from keras_hidden.augment.kernels import _images


@keras.saving.register_keras_serializable(package="keras_hidden")
class Resize(_cropping.Crop):
    """Brings every image to one size without aliasing, in training and outside it.

    The filters are Pillow's. Volumes are sampled linearly, without one.

    Args:
        size: The output's side in pixels, or one for each axis.
        fit: `"stretch"` changes the proportions. `"crop"` keeps them and cuts off the
            ends of the longer side, and `"pad"` keeps them and centres the image.
        interpolation: `"bilinear"` or `"bicubic"`.
        fill_value: The padding's value: one number or one per channel; by default the
            middle of `value_range`.
        **kwargs: The options of every augmentation, except for `probability`.

    Example:
        >>> image = np.full((2, 8, 1), 9, "uint8")
        >>> np.array(kh.augment.Resize((3, 4), fit="pad", fill_value=0)(image))[..., 0]
        array([[0, 0, 0, 0],
               [9, 9, 9, 9],
               [0, 0, 0, 0]], dtype=uint8)
    """

    _ARGUMENTS = ("size", "fit", "fill_value")
    _DEFAULTS: ClassVar = {"interpolation": "bilinear"}

    def __init__(
        self,
        size: int | Sequence[int],
        *,
        fit: str = "stretch",
        interpolation: str = "bilinear",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(size, interpolation, **kwargs)
        self._refuse_probability()
        self.fit = checks.choice("fit", fit, ("stretch", "crop", "pad"))
        self.fill_value = _images.check_fill(fill_value)
        if fill_value is not None and fit != "pad":
            raise checks.invalid("fit", '"pad" if there is a `fill_value`', fit)

    def _uncovers(self) -> bool:
        return self.fit == "pad"

    def _fixed_windows(self, sides: list[Tensor]) -> Tensor:
        size = self._size_for(sides)
        if self.fit == "stretch":
            return _cropping.windows([ops.zeros_like(side) for side in sides], sides)
        if self.fit == "crop":
            return _cropping.central(sides, size)
        scale = _cropping.fitting_scale(sides, size)
        return _cropping.scaled(sides, size, scale, lambda slack: -(-slack // 2))

    def _windows(
        self, sides: Any, draws: Draws | None, active: Tensor | None
    ) -> Tensor:
        return super()._windows(sides, None, None)

    def warp(self, windows: Tensor, size: Shape) -> Move | None:
        return None if self._has_own_size(size) else super().warp(windows, size)
