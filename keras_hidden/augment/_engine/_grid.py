"""Carries an array of pixels into the layout that layers work in, and back."""

import dataclasses
import math
from typing import Any, Self

from keras import ops

from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._image_batch import ImageBatch, as_image_size


@dataclasses.dataclass(frozen=True)
class Grid:
    """The axes of a picture, a mask or a map. `None` is an unknown side.

    Attributes:
        batch, frames, channels: One side, or none if there is no such axis.
        size: The sides along which it can be moved.
        channels_first: Whether the channels come right after the batch, or last.
    """

    batch: Shape
    frames: Shape
    size: Shape
    channels: tuple[Any, ...]
    channels_first: bool

    @classmethod
    def of(
        cls, shape: Shape, batch_rank: int, has_frames: bool, axes: int, first: bool
    ) -> Self | None:
        """Reads a shape that may have a channel axis; `None` if its rank is wrong."""
        batch, sides = shape[:batch_rank], list(shape[batch_rank:])
        channels: Shape = ()
        if len(sides) == has_frames + axes + 1:
            channels = (sides.pop(0 if first else -1),)
        if len(sides) != has_frames + axes:
            return None
        return cls(batch, tuple(sides[:-axes]), tuple(sides[-axes:]), channels, first)

    def shape(self, size: Shape) -> Shape:
        sides = (*self.frames, *size)
        if self.channels_first:
            return (*self.batch, *self.channels, *sides)
        return (*self.batch, *sides, *self.channels)

    def read(self, values: Tensor) -> dict[str, Any]:
        """The arguments of an `ImageBatch`, for values with a batch axis."""
        if not self.channels:
            values = ops.expand_dims(values, -1)
        elif self.channels_first:
            values = ops.moveaxis(values, 1, -1)
        if None in self.channels:
            # Kernels must know their channels, but not how many frames there are.
            values = ops.expand_dims(ops.moveaxis(values, -1, 1), -1)
        shape, axes = ops.shape(values), len(self.size)
        frames, size = math.prod(shape[1 : -axes - 1]), shape[-axes - 1 : -1]
        if len(shape) != 4 or axes != 2:
            rows = as_image_size(size)
            values = ops.reshape(values, (shape[0] * frames, *rows, shape[-1]))
        depth = size[0] if axes == 3 else None
        return {"pixels": values, "frames": frames, "axes": axes, "depth": depth}

    def write(self, images: ImageBatch, given: Tensor) -> Tensor:
        """What became of the `given` values, in their layout."""
        count, *sides = ops.shape(given)
        channels = sides.pop(0 if self.channels_first else -1) if self.channels else 1
        sides, values = [*sides[: len(self.frames)], *images.extent], images.pixels
        if None in self.channels:
            values = ops.reshape(values, (count, channels, *sides))
            return values if self.channels_first else ops.moveaxis(values, 1, -1)
        if not self.channels:
            return ops.reshape(values, (count, *sides))
        if self.frames or images.axes != 2:
            values = ops.reshape(values, (count, *sides, channels))
        return ops.moveaxis(values, -1, 1) if self.channels_first else values


@dataclasses.dataclass(frozen=True)
class Features:
    """In place of a `Grid`, for a table, sequences or hidden units: one row each."""

    def read(self, values: Tensor) -> dict[str, Any]:
        count, *sides = ops.shape(values)
        return {"pixels": ops.reshape(values, (count, 1, math.prod(sides), 1))}

    def write(self, images: ImageBatch, given: Tensor) -> Tensor:
        return ops.reshape(images.pixels, ops.shape(given))
