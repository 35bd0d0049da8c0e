"""Random affine and perspective warps."""

from collections.abc import Sequence
from typing import Any, ClassVar

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Sampler,
    Scheduled,
    _cropping,
)
from keras_hidden.augment._layers import _turns
from keras_hidden.augment.kernels import _boxes, _images, _rows, _warp


class Warp(Augmentation):
    _ARGUMENTS: tuple[str, ...] = ("interpolation", "fill_value")
    _DEFAULTS: ClassVar[dict[str, Any]] = {"border": "fill"}

    def __init__(
        self, interpolation: str, fill_value: _images.Fill, border: str, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.interpolation = _warp.check_interpolation(interpolation)
        self.fill_value = _images.check_fill(fill_value)
        self.border = _warp.check_border(border)


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomAffine(Warp):
    """Zooms, shears and turns each image about its centre, then moves it, in one warp.

    A range is `(low, high)`, or one number for its half-width.

    Args:
        degrees: The range of the anticlockwise turn. A volume gets one about each axis.
        translation: The farthest move either way as a share of the side, or
            `(vertical, horizontal)` shares, for volumes with the depth's before.
        shear_x: The range, in degrees, by which vertical lines lean.
        shear_y: The same for horizontal lines.
        zoom: The range of the magnification: `0.2` means `(0.8, 1.2)`.
        axes: For volumes, the axes to turn about, if not all: `"depth"` turns each
            slice, and the others are `"height"` and `"width"`.
        magnitude: From 0 to 1: scales all of these towards no change. In a stream it
            may be a function of the epoch.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`.
        border: `"fill"`, or `"reflect"` to mirror the image into what is uncovered.
        fill_value: One number or one per channel; by default the middle of
            `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.array([[1, 2], [3, 4]], "uint8")[..., None]
        >>> turn = kh.augment.RandomAffine((90, 90), interpolation="nearest")
        >>> np.array(turn(image))[..., 0].tolist()
        [[2, 4], [1, 3]]
    """

    _ARGUMENTS = (
        *Warp._ARGUMENTS,
        "degrees",
        "translation",
        "shear_x",
        "shear_y",
        "zoom",
        "magnitude",
    )
    _DEFAULTS: ClassVar = Warp._DEFAULTS | {"axes": None}
    _SERVES = ("image", "video", "volume")

    def __init__(
        self,
        degrees: float | tuple[float, float] = 0,
        *,
        translation: float | tuple[float, float] = 0,
        shear_x: float | tuple[float, float] = 0,
        shear_y: float | tuple[float, float] = 0,
        zoom: float | tuple[float, float] = 0,
        axes: Sequence[str] | None = None,
        magnitude: Scheduled = 1,
        interpolation: str = "bilinear",
        border: str = "fill",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation, fill_value, border, **kwargs)
        self.degrees = checks.span("degrees", degrees, 0, -360, 360)
        is_list = isinstance(translation, tuple | list)
        shares: Any = translation if is_list else [translation] * 2
        fix = "It is a share of the side, or (vertical, horizontal) shares."
        if len(shares) not in (2, 3):
            rule = "one number or two, or three for volumes"
            raise checks.invalid("translation", rule, translation, fix)
        self.translation = tuple(
            checks.number("translation", share, 0, 1, fix=fix) for share in shares
        )
        self.shear_x = checks.span("shear_x", shear_x, 0, -80, 80)
        self.shear_y = checks.span("shear_y", shear_y, 0, -80, 80)
        if checks.is_number(zoom):
            fix = "Give a wider range as (low, high)."
            checks.number("zoom", zoom, 0, 0.99, fix=fix)
        self.zoom = checks.span("zoom", zoom, 1, 0.01, 100)
        self.axes = _turns.check_axes(axes)
        self.magnitude = self._scheduled("magnitude", magnitude, (0, 1))
        if not np.any(self._ranges(len(self.translation))):
            raise ValueError(
                "RandomAffine would change nothing. Give it `degrees`, `translation`, "
                "`shear_x`, `shear_y` or `zoom`."
            )

    def _ranges(self, axes: int) -> np.ndarray:
        """The ranges of the changes, so that 0 changes nothing."""
        turns = [self.degrees] * (1 if axes == 2 else len(self.axes or _turns.PLANES))
        angles = np.radians([*turns, self.shear_x, self.shear_y])
        shares = _cropping.sides_for("translation", self.translation, axes)
        moves = np.outer(shares, [-1, 1])
        return np.concatenate([angles, moves, [np.subtract(self.zoom, 1)]])

    def draw(self, random: Sampler) -> Tensor:
        changes = random.between(self._ranges(len(random.size)).tolist())
        return changes * random.at_epoch(self.magnitude)

    def warp(self, changes: Tensor, size: Shape) -> Any:
        columns = ops.unstack(changes, changes.shape[1], axis=1)
        if len(size) == 3:
            return self._of_volumes(columns, size)
        turn, lean_x, lean_y, down, right, zoom = columns
        cos, sin = (one / (1 + zoom) for one in _turns.cos_and_sin(turn))
        # The steps are undone last to first: the turn, then each shear.
        a, b = cos + ops.tan(lean_x) * sin, ops.tan(lean_x) * cos - sin
        d, e = sin + ops.tan(lean_y) * a, cos + ops.tan(lean_y) * b
        height, width = map(_rows.float32, size)
        u, v = (0.5 + right) * width, (0.5 + down) * height
        return [a, b, width / 2 - a * u - b * v, d, e, height / 2 - d * u - e * v]

    def _of_volumes(self, changes: list[Tensor], size: Shape) -> Tensor:
        *turns, lean_x, lean_y, deep, down, right, zoom = changes
        same = np.eye(3, dtype="float32")
        linear = (1 / (1 + zoom))[:, None, None] * same
        for lean, (row, column) in ((lean_y, (1, 0)), (lean_x, (0, 1))):
            entry = np.outer(same[row], same[column])
            linear = ops.matmul(linear, ops.tan(lean)[:, None, None] * entry + same)
        for axis, turn in zip(self.axes or _turns.PLANES, turns, strict=True):
            linear = ops.matmul(linear, _turns.turn_about(axis, turn))
        return _turns.about_centre(linear, size, ops.stack([right, down, deep], 1))


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomPerspective(Warp):
    """Moves each corner inwards at random, as if the camera were tilted.

    Args:
        distortion: How far a corner may move along each axis, as a share of half the
            side. Above 0.6 the image could fold over. In a stream it may be a function
            of the epoch.
        interpolation: `"bilinear"`, `"bicubic"` or `"nearest"`.
        border: `"fill"`, or `"reflect"` to mirror the image into what is uncovered.
        fill_value: One number or one per channel; by default the middle of
            `value_range`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> image = np.full((32, 32, 1), 255, "uint8")
        >>> np.unique(kh.augment.RandomPerspective(seed=0)(image)).tolist()
        [128, 255]
    """

    _ARGUMENTS = (*Warp._ARGUMENTS, "distortion")

    def __init__(
        self,
        distortion: Scheduled = 0.5,
        *,
        interpolation: str = "bilinear",
        border: str = "fill",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation, fill_value, border, **kwargs)
        self.distortion = self._scheduled("distortion", distortion, (0, 0.6))

    def draw(self, random: Sampler) -> Tensor:
        reach = random.at_epoch(self.distortion) / 2
        # The corners of the unit square, clockwise from the top left.
        square = np.array([0, 0, 1, 0, 1, 1, 0, 1], "float32")
        return random.uniform(shape=(8,)) * reach * (1 - 2 * square) + square

    def warp(self, corners: Tensor, size: Shape) -> list[Tensor]:
        x0, y0, x1, y1, x2, y2, x3, y3 = ops.unstack(corners, 8, axis=1)
        # Heckbert's map of the unit square onto a quadrilateral.
        x, y = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
        area = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
        g = (x * (y3 - y2) - y * (x3 - x2)) / area
        h = (y * (x1 - x2) - x * (y1 - y2)) / area
        across = [x1 - x0 + g * x1, x3 - x0 + h * x3, x0]
        down = [y1 - y0 + g * y1, y3 - y0 + h * y3, y0]
        entries = _boxes.inverse([*across, *down, g, h, 1.0])
        height, width = map(_rows.float32, size)
        sides = (width, height, 1.0)
        return [one * sides[i // 3] / sides[i % 3] for i, one in enumerate(entries)]
