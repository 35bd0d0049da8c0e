"""Random affine and perspective warps."""

from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Scheduled, Trait
from keras_hidden.augment.kernels import _boxes, _images, _rows, _warp


def _cos_and_sin(radians: Tensor) -> list[Tensor]:
    """Exact for whole quarter turns, which would else blend and round pixels."""
    both = ops.cos(radians), ops.sin(radians)
    return [ops.where(ops.abs(one) < 1e-6, 0.0, one) for one in both]


class Warp(Augmentation):
    _ARGUMENTS: tuple[str, ...] = ("interpolation", "fill_value")

    def __init__(
        self, interpolation: str, fill_value: _images.Fill, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.interpolation = _warp.check_interpolation(interpolation)
        self.fill_value = _images.check_fill(fill_value)

    def _matrices(self, batch: Batch, draws: Draws) -> list[Tensor]:
        """The entries of each image's matrix, from output to input."""
        raise NotImplementedError

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        matrix = ops.stack(self._matrices(batch, draws), axis=1)
        kernel = _warp.affine if matrix.shape[1] == 6 else _warp.perspective
        batch = batch.with_boxes_moved(matrix, active=active)
        batch = batch.with_masks_warped(kernel, matrix, only=active)
        fill = batch.fill(self.fill_value)
        return batch.run(
            kernel, matrix, only=active, shared=[fill], interpolation=self.interpolation
        )

    def _traits(self) -> Trait:
        reads = Trait.READS_RANGE if self.fill_value is None else Trait.NONE
        return Trait.MOVES | reads


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomAffine(Warp):
    """Zooms, shears and turns each image about its centre, then moves it, in one warp.

    A range is `(low, high)`, or one number for the reach either way.

    Args:
        degrees: The range of the anticlockwise turn.
        translation: The farthest move either way as a share of the side, or
            `(vertical, horizontal)` shares.
        shear_x: The range, in degrees, by which vertical lines lean.
        shear_y: The same for horizontal lines.
        zoom: The range of the magnification: `0.2` means `(0.8, 1.2)`.
        magnitude: From 0 to 1: scales all of these towards no change. In a stream it
            may be a function of the epoch.
        interpolation: `"bilinear"` or `"nearest"`.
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

    def __init__(
        self,
        degrees: float | tuple[float, float] = 0,
        *,
        translation: float | tuple[float, float] = 0,
        shear_x: float | tuple[float, float] = 0,
        shear_y: float | tuple[float, float] = 0,
        zoom: float | tuple[float, float] = 0,
        magnitude: Scheduled = 1,
        interpolation: str = "bilinear",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation, fill_value, **kwargs)
        self.degrees = checks.span("degrees", degrees, 0, -360, 360)
        is_list = isinstance(translation, tuple | list)
        shares: Any = translation if is_list else [translation] * 2
        fix = "It is a share of the side, or (vertical, horizontal) shares."
        if len(shares) != 2:
            raise checks.invalid("translation", "one number or two", translation, fix)
        self.translation = tuple(
            checks.number("translation", share, 0, 1, fix=fix) for share in shares
        )
        self.shear_x = checks.span("shear_x", shear_x, 0, -80, 80)
        self.shear_y = checks.span("shear_y", shear_y, 0, -80, 80)
        if checks.is_number(zoom):
            fix = "Give a wider range as (low, high)."
            checks.number("zoom", zoom, 0, 0.99, fix=fix)
        self.zoom = checks.span("zoom", zoom, 1, 0.01, 100)
        self.magnitude = self._scheduled("magnitude", magnitude, (0, 1))
        if not np.any(self._ranges()):
            raise ValueError(
                "RandomAffine would change nothing. Give it `degrees`, `translation`, "
                "`shear_x`, `shear_y` or `zoom`."
            )

    def _ranges(self) -> np.ndarray:
        """The ranges of the changes, so that 0 changes nothing."""
        angles = np.radians([self.degrees, self.shear_x, self.shear_y])
        moves = np.outer(self.translation, [-1, 1])
        return np.concatenate([angles, moves, [np.subtract(self.zoom, 1)]])

    def _matrices(self, batch: Batch, draws: Draws) -> list[Tensor]:
        changes = draws.between(batch.count, self._ranges().tolist())
        changes *= batch.at_epoch(self.magnitude)
        turn, lean_x, lean_y, down, right, zoom = ops.unstack(changes, 6, axis=1)
        cos, sin = (one / (1 + zoom) for one in _cos_and_sin(turn))
        # The steps are undone last to first: the turn, then each shear.
        a, b = cos + ops.tan(lean_x) * sin, ops.tan(lean_x) * cos - sin
        d, e = sin + ops.tan(lean_y) * a, cos + ops.tan(lean_y) * b
        height, width = map(_rows.float32, batch.size)
        u, v = (0.5 + right) * width, (0.5 + down) * height
        return [a, b, width / 2 - a * u - b * v, d, e, height / 2 - d * u - e * v]


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomPerspective(Warp):
    """Moves each corner inwards at random, as if the camera were tilted.

    Args:
        distortion: How far a corner may move along each axis, as a share of half the
            side. Above 0.6 the image could fold over. In a stream it may be a function
            of the epoch.
        interpolation: `"bilinear"` or `"nearest"`.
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
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(interpolation, fill_value, **kwargs)
        self.distortion = self._scheduled("distortion", distortion, (0, 0.6))

    def _matrices(self, batch: Batch, draws: Draws) -> list[Tensor]:
        reach = batch.at_epoch(self.distortion) / 2
        # The corners of the unit square, clockwise from the top left.
        square = np.array([0, 0, 1, 0, 1, 1, 0, 1], "float32")
        corners = draws.uniform((batch.count, 8)) * reach * (1 - 2 * square) + square
        x0, y0, x1, y1, x2, y2, x3, y3 = ops.unstack(corners, 8, axis=1)
        # Heckbert's map of the unit square onto a quadrilateral.
        x, y = x0 - x1 + x2 - x3, y0 - y1 + y2 - y3
        area = (x1 - x2) * (y3 - y2) - (x3 - x2) * (y1 - y2)
        g = (x * (y3 - y2) - y * (x3 - x2)) / area
        h = (y * (x1 - x2) - x * (y1 - y2)) / area
        across = [x1 - x0 + g * x1, x3 - x0 + h * x3, x0]
        down = [y1 - y0 + g * y1, y3 - y0 + h * y3, y0]
        entries = _boxes.inverse([*across, *down, g, h, 1.0])
        height, width = map(_rows.float32, batch.size)
        sides = (width, height, 1.0)
        return [one * sides[i // 3] / sides[i % 3] for i, one in enumerate(entries)]
