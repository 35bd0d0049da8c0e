"""Random cropping, with optional padding."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import Batch, _cropping
from keras_hidden.augment.kernels import _images, _rows, _window


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomCrop(_cropping.Crop):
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
        super().__init__(size, **kwargs)
        self.padding = checks.pair("padding", padding, 0)
        self.fill_value = _images.check_fill(fill_value)

    def _slack(self, *image_size: Tensor) -> list[Any]:
        """How far the window can move along each axis."""
        sides = zip(image_size, self.padding, self.size, strict=True)
        return [side + 2 * padding - size for side, padding, size in sides]

    def _require_fit(self, image_size: Any) -> None:
        sides = zip(image_size, self.padding, self.size, strict=True)
        for side, padding, size in sides:
            if side is not None:
                found = f" Received: {side} pixels" if isinstance(side, int) else ""
                tensorflow_glue.require(
                    side + 2 * padding >= size,
                    f"An image is too small for RandomCrop(size={self.size}, padding="
                    f"{self.padding}). Resize it first, or add padding.{found}",
                )

    def _windows_at(self, offsets: list[Tensor]) -> Tensor:
        """The windows that start so far into the padded images."""
        top, left = map(_rows.float32, offsets)
        down, across = self.padding
        return _cropping.windows(top - down, left - across, *self.size)

    def _fixed_windows(self, height: Tensor, width: Tensor) -> Tensor:
        return self._windows_at([slack // 2 for slack in self._slack(height, width)])

    def _random_windows(self, height: Tensor, width: Tensor, draws: Draws) -> Tensor:
        slacks = self._slack(height, width)
        places = [ops.maximum(_rows.int32(slack), 0) + 1 for slack in slacks]
        return self._windows_at([draws.below(ops.shape(height), n) for n in places])

    def _windows_of_files(
        self, sizes: Tensor, seed: Tensor | None = None, epoch: Tensor | None = None
    ) -> Tensor:
        self._require_fit(ops.unstack(ops.min(sizes, axis=0)))
        return super()._windows_of_files(sizes, seed, epoch)

    def _cut(self, batch: Batch, window: Tensor) -> Batch:
        self._require_fit(batch.size)
        top, left = ops.unstack(_rows.int32(window), 4, axis=1)[:2]
        if batch.boxes is not None:
            zero = ops.zeros_like(top)
            matrix = ops.stack([zero + 1, zero, left, zero, zero + 1, top], 1)
            batch = batch.with_boxes_moved(ops.cast(matrix, "float32"), self.size)
        batch = batch.on_masks(
            _window.crop, top, left, shared=[batch.mask_fill], size=self.size
        )
        fill = batch.fill(self.fill_value)
        return batch.run(_window.crop, top, left, shared=[fill], size=self.size)

    def _infer(self, batch: Batch) -> Batch:
        if tuple(batch.pixels.shape[1:3]) == self.size:
            return batch
        return super()._infer(batch)

    def _output_size(self, size: Shape) -> Shape:
        self._require_fit(size)
        return self.size

    def _pads(self) -> bool:
        return any(self.padding)
