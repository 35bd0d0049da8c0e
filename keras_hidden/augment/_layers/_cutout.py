"""Cutout."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Trait
from keras_hidden.augment.kernels import _images, _window


@keras.saving.register_keras_serializable(package="keras_hidden")
class Cutout(Augmentation):
    """Covers one square of each image, centred on any pixel and clipped at the edges.

    The paper zeroes the square after standardizing. The default fill, mid-grey,
    comes close to that on raw pixels; on standardized images pass `fill_value=0`.

    Args:
        size: The side in pixels, or `(height, width)`. The hole reaches
            `size // 2` each way, so an odd side loses one pixel.
        fill_value: One number or one per channel; by default the middle of
            `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.zeros((4, 4, 1), "uint8")
        >>> np.unique(kh.augment.Cutout(2)(image)).tolist()
        [0, 128]

    Reference:
        DeVries and Taylor, 2017, https://arxiv.org/abs/1708.04552
    """

    _ARGUMENTS = ("size", "fill_value")

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = checks.pair("size", size, 2)
        self.fill_value = _images.check_fill(fill_value)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        row, column = (draws.below((batch.count,), side) for side in batch.size)
        box = _window.centred_box(row, column, *self.size)
        box = ops.where(active[:, None], box, 0)
        return batch.run(_window.cutout, box, shared=[batch.fill(self.fill_value)])

    def _traits(self) -> Trait:
        return Trait.READS_RANGE if self.fill_value is None else Trait.NONE
