"""The geometric changes. Each moves pictures, planes, boxes and keypoints alike.

A size has one side for series, two for images and three for volumes. Coordinates are
continuous: the centre of the first pixel is at one half.
"""

import dataclasses
import functools
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np
from keras import ops

from keras_hidden._core import compiling
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._image_batch import ImageBatch, Plane, as_image_size
from keras_hidden.augment.kernels import (
    _boxes,
    _elastic,
    _filters,
    _native_calls,
    _points,
    _volumes,
    _warp,
    _window,
)
from keras_hidden.augment.kernels._boxes import Boxes
from keras_hidden.augment.kernels._images import Fill, is_known
from keras_hidden.augment.kernels._points import Points
from keras_hidden.augment.kernels._rows import float32, int32

Pixels = TypeVar("Pixels", bound=ImageBatch)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Move:
    """One for each example of a batch. By default, all follows from its matrices.

    Attributes:
        size: The pictures' size afterwards, if it changes.
        only: The examples that move, if not all.
        interpolation, fill_value, border: How pictures are sampled.
    """

    size: Shape | None = None
    only: Tensor | None = None
    interpolation: str = "bilinear"
    fill_value: Fill = None
    border: str = "fill"

    def matrices(self, before: Shape) -> Tensor:
        """From output to input, for pictures of this size, with x before y and z.

        They are `(count, 6)`, `(count, 9)` with perspective, or for volumes
        `(count, 12)`. A series is an image of one row.
        """
        raise NotImplementedError

    def picture(self, images: ImageBatch) -> ImageBatch:
        matrices, fill = self.matrices(images.extent), images.fill(self.fill_value)
        return self._warp(images, matrices, fill, self.interpolation, self.size)

    def plane(self, plane: Plane, before: Shape) -> Plane:
        matrices, size = self.matrices(before), plane.extent_beside(self.size)
        if plane.ratios:
            into = _scales(plane.extent, before)
            matrices = _rescaled(matrices, into, _scales(size, self.size or before))
        new_size = None if self.size is None else size
        return self._warp(plane, matrices, plane.fill(), plane.interpolation, new_size)

    def boxes(self, boxes: Boxes, before: Shape) -> Boxes:
        return _boxes.moved(boxes, self.matrices(before), before, self.size or before)

    def points(self, points: Points, before: Shape) -> Points:
        return _points.moved(points, self.matrices(before), self.size or before)

    def _warp(
        self,
        images: Pixels,
        matrices: Tensor,
        fill: Tensor,
        interpolation: str,
        size: Shape | None,
    ) -> Pixels:
        options: dict[str, Any] = {
            "interpolation": interpolation,
            "border": self.border,
        }
        if images.axes == 3:
            return self._on_volumes(
                images, _volumes.affine, matrices, fill, size, options
            )
        if size is not None:
            options["size"] = as_image_size(size)
        kernel = _warp.affine if matrices.shape[1] == 6 else _warp.perspective
        return images.run_per_example(
            kernel, matrices, only=self.only, shared=[fill], **options
        )

    def _on_volumes(
        self,
        volumes: Pixels,
        kernel: compiling.Kernel,
        parameter: Tensor,
        fill: Tensor,
        size: Shape | None,
        options: dict[str, Any],
    ) -> Pixels:
        _volumes.check_interpolation(options["interpolation"])
        extent, parameter = size or volumes.extent, volumes.per_frame(parameter)
        values = None
        if volumes.is_native(parameter):
            native: Any = _native_calls.elastic
            if kernel is _volumes.affine:
                native = functools.partial(_native_calls.affine_of_volumes, size=extent)
            depth = volumes.depth
            values = native(volumes.pixels, parameter, fill, depth=depth, **options)
        options = {**options, "channels": volumes.channels, "size": size}
        arguments = volumes.unfolded(), parameter
        if values is None and (volumes.stays_plain or not is_known(size)):
            values = kernel(*arguments, fill, **options)
        elif values is None:
            values = volumes.run_compiled(kernel, *arguments, shared=[fill], **options)
        result = volumes.folded(values, size)
        return result if self.only is None else result.where(self.only, volumes)


def _scales(own: Shape, pictures: Shape) -> list[Tensor]:
    """A plane's pixels for each of the pictures', along x, y and perhaps z."""
    scales = [float32(a) / float32(b) for a, b in zip(own, pictures, strict=True)]
    return scales[::-1] + [float32(1)] * (len(scales) == 1)


def _rescaled(matrices: Tensor, into: list[Tensor], out_of: list[Tensor]) -> Tensor:
    """The same warps, for inputs and outputs with so many pixels for each."""
    rows, columns = (ops.stack([*scales, float32(1)]) for scales in (into, out_of))
    factors = ops.reshape(rows[:, None] / columns, (-1,))
    return matrices * factors[: matrices.shape[1]]


@dataclasses.dataclass(frozen=True)
class Warp(Move):
    """By given matrices."""

    given: Tensor

    @classmethod
    def of(cls, entries: Any, count: Any, **options: Any) -> "Warp":
        """From a tensor, or from entries that are numbers or one for each example."""
        if isinstance(entries, list | tuple):
            columns = (ops.reshape(float32(entry), (-1,)) for entry in entries)
            entries = ops.stack([ops.broadcast_to(one, (count,)) for one in columns], 1)
        if len(entries.shape) != 2 or entries.shape[1] not in (6, 9, 12):
            raise ValueError(
                "`warp` must give the 6 entries of an affine matrix, or 9 with "
                f"perspective, for each example. Received: shape={tuple(entries.shape)}"
            )
        return cls(float32(entries), **options)

    def matrices(self, before: Shape) -> Tensor:
        return self.given


@dataclasses.dataclass(frozen=True)
class Turn(Warp):
    """A warp that takes whole pixels to whole pixels, so that no map is blended."""

    def plane(self, plane: Plane, before: Shape) -> Plane:
        turned = super().plane(plane.replace(interpolation="nearest"), before)
        return turned.replace(interpolation=plane.interpolation)


@dataclasses.dataclass(frozen=True)
class Flip(Move):
    """Mirrors the examples whose flag is set, for each axis counted from the last."""

    flags: dict[int, Tensor]

    def matrices(self, before: Shape) -> Tensor:
        zero = ops.zeros_like(float32(next(iter(self.flags.values()))))
        x, y = (float32(self.flags.get(axis, 0)) + zero for axis in (-1, -2))
        height, width = map(float32, before)
        return ops.stack([1 - 2 * x, zero, x * width, zero, 1 - 2 * y, y * height], 1)

    def picture(self, images: Pixels) -> Pixels:
        for axis, flags in self.flags.items():
            if axis == -1:
                images = images.run_per_example(_window.flip_horizontally, flags)
            elif images.axes == 2:
                images = images.run_per_example(_window.flip_vertically, flags)
            else:
                images = _flip_volumes(images, axis, flags)
        return images

    def plane(self, plane: Plane, before: Shape) -> Plane:
        return self.picture(plane)


def _flip_volumes(volumes: Pixels, axis: int, flags: Tensor) -> Pixels:
    """As a vertical flip: of each slice, or of an image whose rows are the slices."""
    depth, (rows, width) = volumes.depth, volumes.size
    height = rows // depth
    if axis == -2:
        shape, frames = (volumes.count * depth, height, width), depth
    else:
        shape, frames = (volumes.count, depth, height * width), 1
    pixels = ops.reshape(volumes.pixels, (*shape, volumes.channels))
    images = volumes.replace(pixels=pixels, frames=frames)
    return volumes.folded(images.run_per_example(_window.flip_vertically, flags).pixels)


@dataclasses.dataclass(frozen=True)
class Window(Move):
    """Stretches a window of each example to `size`.

    Attributes:
        windows: Float32: the start on each axis, then the end on each.
        is_cut: Whether they have that size already, and lie on whole pixels.
        pads: Whether they can reach past the pictures.
        zoom_out: How many times the pictures, or `size`, they can be.
    """

    windows: Tensor
    is_cut: bool = False
    pads: bool = False
    zoom_out: float = 1

    def matrices(self, before: Shape) -> Tensor:
        assert self.size is not None
        is_volume = len(before) == 3
        windows = self.windows if is_volume else _as_image_windows(self.windows)
        size = self.size if is_volume else as_image_size(self.size)
        ends, entries = ops.unstack(windows, 2 * len(size), axis=1), []
        zero = ops.zeros_like(ends[0])
        for place, axis in enumerate(reversed(range(len(size)))):
            row = [zero] * len(size) + [ends[axis]]
            row[place] = (ends[len(size) + axis] - ends[axis]) / size[axis]
            entries += row
        return ops.stack(entries, 1)

    def picture(self, images: ImageBatch) -> ImageBatch:
        if images.axes == 3:
            interpolation = "nearest" if self.is_cut else self.interpolation
            whole = dataclasses.replace(self, interpolation=interpolation)
            return Move.picture(whole, images)
        fill = images.fill(self.fill_value)
        return self._take(images, self.windows, fill, self.size, self.interpolation)

    def plane(self, plane: Plane, before: Shape) -> Plane:
        is_copied = self.is_cut and not plane.ratios
        is_filtered = not self.is_cut and plane.interpolation != "nearest"
        if plane.axes == 3 or not (is_copied or is_filtered):
            return super().plane(plane, before)
        windows, size = self.windows, plane.extent_beside(self.size)
        if plane.ratios:
            scales = _scales(plane.extent, before)[: plane.axes][::-1]
            windows = windows * ops.stack(scales * 2)
        return self._take(plane, windows, plane.fill(), size, plane.interpolation)

    def _take(
        self,
        images: Pixels,
        windows: Tensor,
        fill: Tensor,
        size: Any,
        interpolation: str,
    ) -> Pixels:
        windows = _as_image_windows(windows)
        options: dict[str, Any] = {"shared": [fill], "size": as_image_size(size)}
        if self.is_cut:
            top, left = ops.unstack(int32(windows), 4, axis=1)[:2]
            options["border"] = self.border
            return images.run_per_example(_window.crop, top, left, **options)
        options |= {"pads": self.pads, "zoom_out": self.zoom_out}
        options["interpolation"] = interpolation
        return images.run_per_example(_filters.resized_crop, windows, **options)


def _as_image_windows(windows: Tensor) -> Tensor:
    if windows.shape[1] == 4:
        return windows
    row = np.array([0, 0, 1, 0], "float32")
    return (
        ops.reshape(ops.pad(windows[..., None], [[0, 0], [0, 0], [1, 0]]), (-1, 4))
        + row
    )


@dataclasses.dataclass(frozen=True)
class Elastic(Move):
    """Displaces smoothly, by a coarse grid of shifts; see `kernels._elastic`."""

    shifts: Tensor

    def picture(self, images: ImageBatch) -> ImageBatch:
        return self._bend(images, images.fill(self.fill_value), self.interpolation)

    def plane(self, plane: Plane, before: Shape) -> Plane:
        return self._bend(plane, plane.fill(), plane.interpolation)

    def boxes(self, boxes: Boxes, before: Shape) -> Boxes:
        def follow(points: Tensor) -> Tensor:
            return _elastic.follow(points, self.shifts, before)

        return _boxes.bent(boxes, follow, before)

    def points(self, points: Points, before: Shape) -> Points:
        places = _elastic.follow(points.places, self.shifts, before)
        return _points.put(points, places, before)

    def _bend(self, images: Pixels, fill: Tensor, interpolation: str) -> Pixels:
        options = {"interpolation": interpolation, "border": self.border}
        if images.axes == 3:
            kernel = _elastic.of_volumes
            return self._on_volumes(images, kernel, self.shifts, fill, None, options)
        return images.run_per_example(
            _elastic.of_images, self.shifts, only=self.only, shared=[fill], **options
        )


def whole_windows(count: Any, size: Sequence[Any]) -> Tensor:
    """The windows that hold all of each picture."""
    ends = [float32(side) for side in (*[0] * len(size), *size)]
    return ops.broadcast_to(ops.stack(ends), (count, len(ends)))
