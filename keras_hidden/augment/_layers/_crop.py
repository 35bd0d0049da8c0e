"""Random cropping, with optional padding."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._stage import Trait
from keras_hidden.augment.kernels import _images, _window


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomCrop(Augmentation):
    """Pads each image, and cuts out a window at a uniformly drawn place.

    Outside training, and for images that `probability` skips, the window is the
    central one. An image that is too small is an error; it is never resized.

    Args:
        size: The output's side in pixels, or `(height, width)`.
        padding: Pixels added on every side, or `(vertical, horizontal)`.
        fill_value: The padding's value: one number or one per channel; by default
            the middle of `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.arange(9, dtype="uint8").reshape(3, 3, 1)
        >>> np.array(kh.augment.RandomCrop(1)(image, training=False)).tolist()
        [[[4]]]
    """

    _ARGUMENTS = ("size", "padding", "fill_value")

    def __init__(
        self,
        size: int | tuple[int, int],
        padding: int | tuple[int, int] = 0,
        *,
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.size = checks.pair("size", size, 1)
        self.padding = checks.pair("padding", padding, 0)
        self.fill_value = _images.check_fill(fill_value)

    def _slack(self, image_size: Shape) -> list[Any]:
        """How far the window can move along each axis."""
        slack = []
        for side, padding, size in zip(
            image_size, self.padding, self.size, strict=True
        ):
            if side is not None:
                slack.append(side + 2 * padding - size)
                found = f" Received: {side} pixels" if isinstance(side, int) else ""
                tensorflow_glue.require(
                    slack[-1] >= 0,
                    f"An image is too small for RandomCrop(size={self.size}, padding="
                    f"{self.padding}). Resize it first, or add padding.{found}",
                )
        return slack

    def _crop(self, batch: Batch, offsets: list[Tensor]) -> Batch:
        top, left = (
            ops.broadcast_to(ops.cast(offset - padding, "int32"), (batch.count,))
            for offset, padding in zip(offsets, self.padding, strict=True)
        )
        if batch.boxes is not None:
            zero = ops.zeros_like(top)
            matrix = ops.stack([zero + 1, zero, left, zero, zero + 1, top], 1)
            batch = batch.with_boxes_moved(ops.cast(matrix, "float32"), self.size)
        batch = batch.on_masks(
            _window.crop, top, left, shared=[batch.mask_fill], size=self.size
        )
        fill = batch.fill(self.fill_value)
        return batch.run(_window.crop, top, left, shared=[fill], size=self.size)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        offsets = [
            ops.where(
                active,
                draws.below((batch.count,), ops.maximum(slack, 0) + 1),
                slack // 2,
            )
            for slack in self._slack(batch.size)
        ]
        return self._crop(batch, offsets)

    def _infer(self, batch: Batch) -> Batch:
        if tuple(batch.pixels.shape[1:3]) == self.size:
            return batch
        return self._crop(batch, [slack // 2 for slack in self._slack(batch.size)])

    def _output_size(self, size: Shape) -> Shape:
        self._slack(size)
        return self.size

    def _traits(self) -> Trait:
        fills = any(self.padding) and self.fill_value is None
        reads = Trait.READS_RANGE if fills else Trait.NONE
        return Trait.MOVES | Trait.ALWAYS_ACTS | reads
