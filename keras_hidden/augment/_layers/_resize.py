"""Resizing."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Batch, _cropping
from keras_hidden.augment.kernels import _images


@keras.saving.register_keras_serializable(package="keras_hidden")
class Resize(_cropping.Crop):
    """Brings every image to one size without aliasing, in training and outside it.

    The filter is Pillow's bilinear one. Masks and boxes follow.

    Args:
        size: The output's side in pixels, or `(height, width)`.
        fit: `"stretch"` changes the proportions. `"crop"` keeps them and cuts off the
            ends of the longer side, and `"pad"` keeps them and centres the image.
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

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        fit: str = "stretch",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(size, **kwargs)
        self._refuse_probability()
        self.fit = checks.choice("fit", fit, ("stretch", "crop", "pad"))
        self.fill_value = _images.check_fill(fill_value)
        if fill_value is not None and fit != "pad":
            raise checks.invalid("fit", '"pad" if there is a `fill_value`', fit)

    def _pads(self) -> bool:
        return self.fit == "pad"

    def _fixed_windows(self, height: Tensor, width: Tensor) -> Tensor:
        if self.fit == "stretch":
            zero = ops.zeros_like(height)
            return _cropping.windows(zero, zero, height, width)
        if self.fit == "crop":
            return _cropping.central(height, width, self.size[1] / self.size[0])
        # The image comes to lie on whole pixels, and the window is all of the output.
        scale = ops.minimum(self.size[0] / height, self.size[1] / width)
        starts, lengths = [], []
        for old, new in zip((height, width), self.size, strict=True):
            covered = ops.maximum(ops.round(old * scale), 1)
            starts.append(-((new - covered) // 2) * old / covered)
            lengths.append(new * old / covered)
        return _cropping.windows(*starts, *lengths)

    def _windows(
        self, sizes: Any, draws: Draws | None, active: Tensor | None
    ) -> Tensor:
        return super()._windows(sizes, None, None)

    def _cut(self, batch: Batch, window: Tensor) -> Batch:
        if tuple(batch.pixels.shape[1:3]) == self.size:
            return batch
        return super()._cut(batch, window)
