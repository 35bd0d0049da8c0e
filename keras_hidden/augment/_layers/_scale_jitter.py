"""Scale jitter, with its crop."""

from collections.abc import Sequence
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _cropping
from keras_hidden.augment._engine._moves import (
    Move,
    Window,
)
from keras_hidden.augment.kernels import _images


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScaleJitter(_cropping.Crop):
    """Resizes each image by a random factor, then crops or pads it to `size`.

    The proportions stay, and the place is drawn uniformly. All is done in one pass.
    Outside training, and for images that `probability` skips, the factor is 1 and the
    place is central.

    Args:
        size: The output's side in pixels, or one for each axis.
        scale: The range of the factor. The default is large-scale jitter.
        relative_to: With `"size"`, a factor of 1 just fits the image into the output.
            With `"image"` it keeps the image's own resolution, as is customary in
            semantic segmentation.
        interpolation: `"bilinear"` or `"bicubic"`.
        fill_value: The padding's value: one number or one per channel; by default the
            middle of `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.full((30, 60, 1), 9, "uint8")
        >>> small = kh.augment.ScaleJitter(8, scale=0.5, fill_value=0)(image)
        >>> tuple(small.shape), int(np.count_nonzero(small))
        ((8, 8, 1), 8)

    Reference:
        Ghiasi et al., 2020, https://arxiv.org/abs/2012.07177
    """

    _ARGUMENTS = ("size", "scale", "relative_to", "interpolation", "fill_value")

    def __init__(
        self,
        size: int | Sequence[int],
        scale: float | tuple[float, float] = (0.1, 2),
        *,
        relative_to: str = "size",
        interpolation: str = "bilinear",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(size, interpolation, **kwargs)
        self.scale = checks.interval("scale", scale, 0.05, 20)
        self.relative_to = checks.choice("relative_to", relative_to, ("size", "image"))
        self.fill_value = _images.check_fill(fill_value)

    def _uncovers(self) -> bool:
        return True

    def _windows_at(self, sides: list[Tensor], factor: Any, place: Any) -> Tensor:
        size = self._size_for(sides)
        if self.relative_to == "size":
            factor = factor * _cropping.fitting_scale(sides, size)
        return _cropping.scaled(sides, size, factor, place)

    def _fixed_windows(self, sides: list[Tensor]) -> Tensor:
        return self._windows_at(sides, 1.0, lambda slack: -(-slack // 2))

    def _random_windows(self, sides: list[Tensor], draws: Draws) -> Tensor:
        factor = draws.between(ops.shape(sides[0])[0], [self.scale])[:, 0]
        return self._windows_at(
            sides, factor, lambda one: _cropping.random_place(draws, one)
        )

    def warp(self, windows: Tensor, size: Shape) -> Move:
        # Rounding a side to whole pixels can shrink it by a further third.
        zoom_out = 1.5 / min(self.scale[0], 1)
        options = {"size": self._size_for(size), **self._sampling()}
        return Window(windows, pads=True, zoom_out=zoom_out, **options)
