"""Random cropping, with optional padding."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import keras
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Batch,
    _cropping,
)
from keras_hidden.augment._engine._moves import Move, Window
from keras_hidden.augment.kernels import _images, _warp


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomCrop(_cropping.Crop):
    """Pads each image, and cuts out a window at a uniformly drawn place.

    Outside training, and for images that `probability` skips, the window is the
    central one. An image is never resized.

    Args:
        size: The output's side in pixels, `(height, width)`, or for volumes
            `(depth, height, width)`. For series, the number of steps.
        padding: Pixels added on every side, or one number for each axis.
        pad_if_needed: Whether an image that is too small comes to lie at a random
            place in the output. Without it, that is an error.
        border: `"fill"`, or `"reflect"` to mirror the image into the padding.
        fill_value: The padding's value: one number or one per channel; by default
            the middle of `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.arange(9, dtype="uint8").reshape(3, 3, 1)
        >>> np.array(kh.augment.RandomCrop(1)(image, training=False)).tolist()
        [[[4]]]
    """

    _ARGUMENTS = ("size", "padding", "fill_value")
    _DEFAULTS: ClassVar = {"pad_if_needed": False, "border": "fill"}

    def __init__(
        self,
        size: int | Sequence[int],
        padding: int | Sequence[int] = 0,
        *,
        pad_if_needed: bool = False,
        border: str = "fill",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(size, **kwargs)
        self.padding = _cropping.check_sides("padding", padding, 0)
        self.pad_if_needed = checks.flag("pad_if_needed", pad_if_needed)
        self.border = _warp.check_border(border)
        self.fill_value = _images.check_fill(fill_value)

    def _axes(self, sides: Sequence[Any]) -> Iterator[tuple[Any, int, Any]]:
        """For each, the picture's side, the padding and the output's side."""
        paddings = _cropping.sides_for("padding", self.padding, len(sides))
        return zip(sides, paddings, self._size_for(sides), strict=True)

    def _require_fit(self, sides: Sequence[Any]) -> None:
        for side, padding, size in self._axes(sides):
            if side is not None and not self.pad_if_needed:
                found = f" Received: {side} pixels" if isinstance(side, int) else ""
                tensorflow_glue.require(
                    side + 2 * padding >= size,
                    f"An image is too small for RandomCrop(size={self.size}, padding="
                    f"{self.padding}). Resize it first, or pass `pad_if_needed=True`."
                    + found,
                )

    def _windows_by(self, sides: list[Tensor], place: Callable[..., Tensor]) -> Tensor:
        """`place(slack)` says how far into a padded picture its window starts."""
        starts = [
            place(side + 2 * padding - size) - padding
            for side, padding, size in self._axes(sides)
        ]
        return _cropping.windows(starts, self._size_for(sides))

    def _fixed_windows(self, sides: list[Tensor]) -> Tensor:
        return self._windows_by(sides, lambda slack: slack // 2)

    def _random_windows(self, sides: list[Tensor], draws: Draws) -> Tensor:
        return self._windows_by(sides, lambda one: _cropping.random_place(draws, one))

    def _windows_of_files(
        self, sizes: Tensor, seed: Tensor | None = None, epoch: Tensor | None = None
    ) -> Tensor:
        self._require_fit(ops.unstack(ops.min(sizes, axis=0)))
        return super()._windows_of_files(sizes, seed, epoch)

    def warp(self, windows: Tensor, size: Shape) -> Move:
        self._require_fit(size)
        return Window(
            windows, size=self._size_for(size), is_cut=True, **self._sampling()
        )

    def _infer(self, batch: Batch) -> Batch:
        return batch if self._has_own_size(batch.size) else super()._infer(batch)

    def _output_size(self, size: Shape) -> Shape:
        self._require_fit(size)
        return self._size_for(size)

    def _uncovers(self) -> bool:
        return any(self.padding) or self.pad_if_needed
