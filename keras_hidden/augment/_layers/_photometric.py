"""Random changes of colour and sharpness."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Scheduled, Trait
from keras_hidden.augment.kernels import _colour, _filters, _images, _ops, _rows, _steps


@keras.saving.register_keras_serializable(package="keras_hidden")
class ColorJitter(Augmentation):
    """Changes brightness, contrast, saturation and hue at random, in that order.

    A range is `(low, high)`, or one number for the reach either way. Floats are not
    rounded. Grey images have no saturation or hue to change.

    Args:
        brightness: The range of the factor that blends with black: `0.4` means
            `(0.6, 1.4)`.
        contrast: The same, with the image's mean luma.
        saturation: The same, with each pixel's luma.
        hue: The range of the turn on the colour circle, from -0.5 to 0.5.
        magnitude: From 0 to 1: scales all of these towards no change. In a stream it
            may be a function of the epoch.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> red = np.array([[[255, 0, 0]]], "uint8")
        >>> np.array(kh.augment.ColorJitter(hue=(1 / 3, 1 / 3))(red)).tolist()
        [[[0, 255, 0]]]
    """

    _TRAITS = Trait.READS_RANGE
    _ARGUMENTS = (*_colour.JITTERS, "magnitude")

    def __init__(
        self,
        brightness: float | tuple[float, float] = 0,
        contrast: float | tuple[float, float] = 0,
        saturation: float | tuple[float, float] = 0,
        hue: float | tuple[float, float] = 0,
        *,
        magnitude: Scheduled = 1,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.brightness = checks.span("brightness", brightness, 1, 0, 10)
        self.contrast = checks.span("contrast", contrast, 1, 0, 10)
        self.saturation = checks.span("saturation", saturation, 1, 0, 10)
        self.hue = checks.span("hue", hue, 0, -0.5, 0.5)
        self.magnitude = self._scheduled("magnitude", magnitude, (0, 1))
        if not self._names():
            raise ValueError(
                "ColorJitter would change nothing. Give it `brightness`, `contrast`, "
                "`saturation` or `hue`."
            )

    def _names(self) -> tuple[str, ...]:
        """The jitters that change anything. A hue is added, and the others multiply."""
        neutral = dict.fromkeys(_colour.JITTERS, (1, 1)) | {"hue": (0, 0)}
        return tuple(name for name in neutral if getattr(self, name) != neutral[name])

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        names = self._names()
        neutral = np.array([name != "hue" for name in names], "float32")
        ranges = np.array([getattr(self, name) for name in names]) - neutral[:, None]
        changes = draws.between(batch.count, ranges.tolist())
        amounts = changes * batch.at_epoch(self.magnitude) + neutral
        return batch.run(
            _colour.jitter,
            amounts,
            only=active,
            names=names,
            value_range=batch.value_range,
        )

    def _check_channels(self, channels: int) -> None:
        if self._names() != ("brightness",):
            _images.check_colour_channels(channels, "ColorJitter")


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomSharpness(Augmentation):
    """Applies Pillow's sharpness, on 256 levels, with a random factor.

    Args:
        factor: Its range, `(low, high)` or the reach on either side of 1. Factors
            above 1 sharpen, and those below smooth.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> dot = np.pad(np.full((1, 1, 1), 130, "uint8"), [(1, 1), (1, 1), (0, 0)])
        >>> int(kh.augment.RandomSharpness((2, 2))(dot)[1, 1, 0])
        210
    """

    _TRAITS = Trait.READS_RANGE
    _ARGUMENTS = ("factor",)

    def __init__(
        self, factor: float | tuple[float, float] = (1, 3), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.factor = checks.span("factor", factor, 1, 0, 100)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        factor = draws.between(batch.count, [self.factor])
        code = _rows.int32(active)[:, None] * _ops.CODES["Sharpness"]
        return batch.run(
            _steps.apply_steps,
            code,
            factor,
            ops.zeros_like(factor),
            shared=[batch.fill(None, as_levels=True)],
            interpolation="nearest",
            value_range=batch.value_range,
            names=("Sharpness",),
            batched=True,
        )


@keras.saving.register_keras_serializable(package="keras_hidden")
class GaussianBlur(Augmentation):
    """Blurs each image with a Gaussian of random width, mirrored at the edges.

    Args:
        sigma: The range of the standard deviation in pixels, or its only value. The
            filter reaches three times the highest.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> edge = np.array([[0, 0, 0, 100, 100, 100]], "uint8")[..., None]
        >>> np.array(kh.augment.GaussianBlur(1.0)(edge)).ravel().tolist()
        [0, 6, 30, 70, 94, 100]
    """

    _ARGUMENTS = ("sigma",)

    def __init__(
        self, sigma: float | tuple[float, float] = (0.1, 2), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.sigma = checks.interval("sigma", sigma, 0, 50)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        sigma = draws.between(batch.count, [self.sigma])[:, 0]
        radius = math.ceil(3 * self.sigma[1])
        return batch.run(_filters.blur, sigma, only=active, radius=radius)
