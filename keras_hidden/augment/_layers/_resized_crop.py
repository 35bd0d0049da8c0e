"""Inception's random resized crop."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._stage import Trait
from keras_hidden.augment.kernels import _filters, _rows, _window

_TRIES = 10


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomResizedCrop(Augmentation):
    """Cuts out a window of random area and shape, and resizes it without aliasing.

    If ten draws do not fit into the image, it takes the largest central window that
    `ratio` allows, as torchvision does. Outside training, and for images that
    `probability` skips, it takes the central window with the shape of `size`.

    Args:
        size: The output's side in pixels, or `(height, width)`.
        area: The range of the window's share of the image.
        ratio: The range of its width over its height, drawn log-uniformly.
        center_share: The side of that central window, as a share of the largest that
            fits. 0.875 is customary for ImageNet.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.zeros((375, 500, 3), "uint8")
        >>> tuple(kh.augment.RandomResizedCrop(224)(image).shape)
        (224, 224, 3)

    Reference:
        Szegedy et al., 2014, https://arxiv.org/abs/1409.4842
    """

    _TRAITS = Trait.MOVES | Trait.ALWAYS_ACTS
    _ARGUMENTS = ("size", "area", "ratio", "center_share")

    def __init__(
        self,
        size: int | tuple[int, int],
        *,
        area: float | tuple[float, float] = (0.08, 1),
        ratio: float | tuple[float, float] = (3 / 4, 4 / 3),
        center_share: float = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = checks.pair("size", size, 1)
        self.area = checks.interval("area", area, 1e-6, 1)
        self.ratio = checks.interval("ratio", ratio, 1e-3, 1e3)
        self.center_share = checks.number("center_share", center_share, 0.01, 1)

    def _central(self, batch: Batch, ratio: Tensor = None, share: float = 1) -> Tensor:
        if ratio is None:
            ratio, share = self.size[1] / self.size[0], self.center_share
        height, width = map(_rows.float32, batch.size)
        tall, wide = (
            ops.maximum(ops.round(share * ops.minimum(side, limit)), 1)
            for side, limit in ((height, width / ratio), (width, height * ratio))
        )
        return batch.window((height - tall) // 2, (width - wide) // 2, tall, wide)

    def _resized(self, batch: Batch, window: Tensor) -> Batch:
        batch = batch.with_targets_resized(window, self.size)
        return batch.run(_filters.resized_crop, window, size=self.size)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        height, width = map(_rows.float32, batch.size)
        ranges = [self.area, np.log(self.ratio).tolist(), (0, 1), (0, 1)]
        tries = ops.reshape(
            draws.between(batch.count, ranges * _TRIES), (-1, _TRIES, 4)
        )
        area, log_ratio, down, across = ops.unstack(tries, 4, axis=2)
        tall, wide = (
            ops.round(ops.sqrt(area * height * width * ops.exp(sign * log_ratio)))
            for sign in (-1, 1)
        )
        fits = (tall > 0) & (tall <= height) & (wide > 0) & (wide <= width)
        top, left = (
            ops.floor(down * (height - tall + 1)),
            ops.floor(across * (width - wide + 1)),
        )
        window = _window.first_that_fits(
            ops.stack([top, left, top + tall, left + wide], -1),
            fits,
            self._central(batch, ops.clip(width / height, *self.ratio)),
        )
        return self._resized(
            batch, ops.where(active[:, None], window, self._central(batch))
        )

    def _infer(self, batch: Batch) -> Batch:
        return self._resized(batch, self._central(batch))

    def _output_size(self, size: Shape) -> Shape:
        return self.size
