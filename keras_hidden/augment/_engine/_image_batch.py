"""The pixels of one part of a batch of examples, as a batch of images."""

import dataclasses
from collections.abc import Sequence
from typing import Any, Self

import numpy as np
from keras import ops

from keras_hidden._core import checks, compiling, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _schedule
from keras_hidden.augment.kernels import _form, _rows
from keras_hidden.augment.kernels._images import Fill, Images


def as_image_size(extent: Sequence[Any]) -> Shape:
    """A series is one row of pixels, and a volume's slices stand one below another."""
    if len(extent) == 3:
        return extent[0] * extent[1], extent[2]
    return (1, *extent)[-2:]


@dataclasses.dataclass(frozen=True)
class ImageBatch(Images):
    """What `Augmentation.apply` gets.

    Attributes:
        frames: The images per example: those of a clip follow one another.
        axes: 1 for series, 2 for images, and 3 for volumes.
        depth: The slices of a volume.
        default_fill: What a warp uncovers, if not the middle of `value_range`.
        active: Whether each image is to be augmented.
        epoch: The number of the pass over a stream; `None` outside one.
        is_image: `False` for tables, sequences and hidden features.
        is_16_bit: Whether these floats stand for 16-bit integers.
        range_is_given: Whether `value_range` is the user's, not the default.
        channels_first: The layout that the pixels came in.
    """

    frames: Any = 1
    axes: int = 2
    depth: Any = None
    default_fill: float | None = None
    active: Tensor | None = None
    epoch: Tensor | None = None
    is_image: bool = True
    is_16_bit: bool = False
    range_is_given: bool = False
    channels_first: bool = False

    @property
    def floats(self) -> Tensor:
        """The pixels as float32, or as float64 if they are."""
        return _rows.to_working_dtype(self.pixels)

    @property
    def extent(self) -> Shape:
        """The sides along its `axes`."""
        height, width = self.size
        if self.axes == 3:
            return self.depth, height // self.depth, width
        return (height, width)[-self.axes :]

    @property
    def is_batched(self) -> bool:
        """Whether the policy kernels take their form for accelerators."""
        return _form.is_batched(self.in_model)

    def at_epoch(self, option: float | _schedule.Schedule) -> Tensor:
        """The float32 value that an option has for this batch."""
        return _schedule.at(option, self.epoch)

    def replace(self, **changes: Any) -> Self:
        return dataclasses.replace(self, **changes)

    def fill(self, value: Fill, *, as_levels: bool = False) -> Tensor:
        value = self.default_fill if value is None else value
        return super().fill(value, as_levels=as_levels)

    def per_frame(self, value: Any) -> Any:
        """Repeats each example's row for its frames. Anything without rows stays."""
        if _rows.is_one(self.frames) or not len(getattr(value, "shape", ())):
            return value
        return ops.take(value, _rows.indices(self.count) // self.frames, axis=0)

    def run_per_example(
        self, kernel: compiling.Kernel, *parameters: Tensor, **options: Any
    ) -> Self:
        """As `run`, with parameters and the option `only` for each example."""
        if options.get("only") is not None:
            options["only"] = self.per_frame(options["only"])
        else:
            options.pop("only", None)
        return self.run(kernel, *map(self.per_frame, parameters), **options)

    def mix(
        self, kernel: compiling.Kernel, partners: Tensor, parameter: Tensor
    ) -> Self:
        """A frame's partner is given as an example, and is its frame of that time."""
        if not _rows.is_one(self.frames):
            partners = partners * self.frames + _rows.indices(self.count) % self.frames
        return super().mix(kernel, partners, parameter)

    def where(self, chosen: Tensor, others: Self) -> Self:
        """These pixels for the `chosen` examples, and the others' elsewhere."""
        return self.replace(pixels=self.pixels_where(self.per_frame(chosen), others))

    def unfolded(self) -> Tensor:
        """The pixels in the shape `(count, *extent, channels)`."""
        if self.axes == 2:
            return self.pixels
        return ops.reshape(self.pixels, (self.count, *self.extent, self.channels))

    def folded(self, values: Tensor, extent: Shape | None = None) -> Self:
        """The reverse: this batch with such values, perhaps of another extent."""
        extent = self.extent if extent is None else extent
        pixels = ops.reshape(
            values, (self.count, *as_image_size(extent), self.channels)
        )
        return self.replace(pixels=pixels, depth=extent[0] if self.axes == 3 else None)

    def checked(self, values: Any, user: str, shape: Shape | None = None) -> Tensor:
        """A user's values for these pixels, in their shape or in this one."""
        shape = tuple(self.pixels.shape) if shape is None else shape
        if values is None:
            raise TypeError(f"{user} must return the images, but returned None.")
        values = ops.convert_to_tensor(values)
        is_unknown = getattr(values.shape, "rank", 0) is None
        if not is_unknown and not checks.shapes_agree(tuple(values.shape), shape):
            raise ValueError(
                f"{user} must give images in the shape {shape} that it got, but gave "
                f"{tuple(values.shape)}. Change sizes with `Resize` or a crop."
            )
        return (
            tf.ensure_shape(values, shape)
            if tensorflow_glue.is_tensor(values)
            else values
        )

    def in_own_dtype(self, values: Tensor) -> Tensor:
        """For uint8, rounded and clipped."""
        if ranges.dtype_name(values.dtype) == self.dtype:
            return values
        return _rows.cast_like(_rows.to_working_dtype(values, self.pixels), self.pixels)


@dataclasses.dataclass(frozen=True)
class Plane(ImageBatch):
    """A mask or a map: it follows the geometry of the pictures, and nothing else.

    Attributes:
        interpolation: `"nearest"` for ids.
        ratios: For each axis, its side over that of the pictures, or `None` where it
            keeps its side. There are none if it is known to have their size.
    """

    interpolation: str = "nearest"
    ratios: tuple[Any, ...] = ()

    def fill(self, value: Fill = None, *, as_levels: bool = False) -> Tensor:
        return ops.cast(np.full((1, self.channels), self.default_fill), self.dtype)

    def extent_beside(self, pictures: Shape | None) -> Shape:
        """Its sides once the pictures have these, or have kept theirs."""
        if pictures is None:
            return self.extent
        if not self.ratios:
            return pictures
        return tuple(map(scaled_side, pictures, self.ratios, self.extent))


def scaled_side(side: Any, ratio: Any, own: Any) -> Any:
    if ratio is None:
        return own
    if isinstance(side, int) and isinstance(ratio, float):
        return max(1, round(side * ratio))
    return ops.maximum(_rows.int32(ops.round(_rows.float32(side) * ratio)), 1)


def ratio_of(own: Any, side: Any) -> Any:
    """A plane's side over its picture's. Either is an int if it is known."""
    if isinstance(own, int):
        return own / side if isinstance(side, int) else None
    # Half of an odd side is rounded, but all examples must come out in one size.
    own, side = _rows.float32(own), _rows.float32(side)
    larger, smaller = ops.maximum(own, side), ops.minimum(own, side)
    factor = ops.round(larger / smaller)
    is_whole = ops.abs(larger - factor * smaller) < factor
    return ops.where(is_whole, ops.where(own < side, 1 / factor, factor), own / side)
