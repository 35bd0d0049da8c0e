"""Cutout."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    Sampler,
    Trait,
    _cropping,
)
from keras_hidden.augment.kernels import _images, _window


@keras.saving.register_keras_serializable(package="keras_hidden")
class Cutout(Augmentation):
    """Covers one square of each image, centred on any pixel and clipped at the edges.

    The paper zeroes the square after standardizing. The default fill, mid-grey,
    comes close to that on raw pixels; on standardized images pass `fill_value=0`.

    Args:
        size: The side in pixels, or `(height, width)`. The hole reaches
            `size // 2` each way, so an odd side loses one pixel. Of a series it
            covers so many steps, with all their features.
        fill_value: One number or one per channel; by default the middle of
            `value_range`, and 0 in series.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.zeros((4, 4, 1), "uint8")
        >>> np.unique(kh.augment.Cutout(2)(image)).tolist()
        [0, 128]

    Reference:
        DeVries and Taylor, 2017, https://arxiv.org/abs/1708.04552
    """

    _SERVES = ("image", "video", "series")
    _ARGUMENTS = ("size", "fill_value")

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = checks.pair("size", size, 2, 2**19)
        self.fill_value = _images.check_fill(fill_value)

    def draw(self, random: Sampler) -> Tensor:
        """Each hole's top, left, bottom and right."""
        _cropping.sides_for("size", self.size, len(random.size))
        sides = random.batch.images.size
        row, column = (random.integers(0, side, ()) for side in sides)
        hole = _window.centred_box(row, column, *self.size)
        return ops.where(random.active[:, None], hole, 0)

    def apply(self, images: ImageBatch, holes: Tensor) -> ImageBatch:
        return images.run(_window.cutout, holes, shared=[images.fill(self.fill_value)])

    def _traits(self) -> Trait:
        return Trait.FILLS_GREY if self.fill_value is None else Trait.NONE
