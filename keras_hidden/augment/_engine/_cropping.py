"""The augmentations that give every image one size, by taking a window of it."""

from typing import Any

from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _schedule
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _filters, _images, _rows


def windows(top: Tensor, left: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Top, left, bottom and right, along a new last axis."""
    return ops.stack([top, left, top + height, left + width], -1)


def central(height: Tensor, width: Tensor, ratio: Tensor, share: float = 1) -> Tensor:
    """A `share` of the largest central window with a `ratio` of width to height."""
    tall = ops.maximum(ops.round(share * ops.minimum(height, width / ratio)), 1)
    wide = ops.maximum(ops.round(share * ops.minimum(width, height * ratio)), 1)
    return windows((height - tall) // 2, (width - wide) // 2, tall, wide)


class Crop(Augmentation):
    """Subclasses choose windows from the images' sizes alone.

    So a stream of files can choose first, and decode only what it needs. Heights and
    widths are float32 vectors, and a window may reach past its image.
    """

    _TRAITS = Trait.MOVES | Trait.ALWAYS_ACTS | Trait.CROPS
    fill_value: _images.Fill = None

    def __init__(self, size: int | tuple[int, int], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.size = checks.pair("size", size, 1)

    def _fixed_windows(self, height: Tensor, width: Tensor) -> Tensor:
        """The windows outside training."""
        raise NotImplementedError

    def _random_windows(self, height: Tensor, width: Tensor, draws: Draws) -> Tensor:
        raise NotImplementedError

    def _cut(self, batch: Batch, window: Tensor) -> Batch:
        """Resizes each window to `size`."""
        return batch.with_targets_resized(window, self.size).run(
            _filters.resized_crop,
            window,
            shared=[batch.fill(self.fill_value)],
            size=self.size,
            pads=self._pads(),
        )

    def _pads(self) -> bool:
        """Whether a window can reach past its image."""
        return False

    def _windows(
        self, sizes: Any, draws: Draws | None, active: Tensor | None
    ) -> Tensor:
        """For heights and widths. With `draws`, random for all or where `active`."""
        height, width = map(_rows.float32, sizes)
        if draws is None:
            return self._fixed_windows(height, width)
        drawn = self._random_windows(height, width, draws)
        if active is None:
            return drawn
        return ops.where(active[:, None], drawn, self._fixed_windows(height, width))

    def _windows_of_files(
        self, sizes: Tensor, seed: Tensor | None = None, epoch: Tensor | None = None
    ) -> Tensor:
        """For int32 `(count, 2)` heights and widths, outside any group."""
        draws = None if seed is None else Draws(self._generator, seed)
        active = None
        if draws is not None and self.probability != 1:
            chance = _schedule.at(self.probability, epoch)
            active = draws.chance(ops.shape(sizes)[:1], chance)
        return self._windows(ops.unstack(sizes, 2, axis=1), draws, active)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        return self._cut(batch, self._windows(_sizes(batch), draws, active))

    def _infer(self, batch: Batch) -> Batch:
        return self._cut(batch, self._windows(_sizes(batch), None, None))

    def _output_size(self, size: Shape) -> Shape:
        return self.size

    def _traits(self) -> Trait:
        fills = self._pads() and self.fill_value is None
        return self._TRAITS | (Trait.READS_RANGE if fills else Trait.NONE)


def _sizes(batch: Batch) -> list[Tensor]:
    return [ops.broadcast_to(side, (batch.count,)) for side in batch.size]
