"""Random changes of colour and sharpness."""

import math
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    Sampler,
    Scheduled,
    Trait,
)
from keras_hidden.augment.kernels import _colour, _filters, _images, _ops, _rows, _steps


@keras.saving.register_keras_serializable(package="keras_hidden")
class ColorJitter(Augmentation):
    """Changes brightness, contrast, saturation and hue at random, in that order.

    A range is `(low, high)`, or one number for its half-width. Floats are not
    rounded. Grey images have no saturation or hue to change. With other numbers of
    channels than 1 or 3, the luma is their mean, and there is no hue.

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
    _SERVES = ("image", "video", "volume")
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

    def draw(self, random: Sampler) -> Tensor:
        names = self._names()
        neutral = np.array([name != "hue" for name in names], "float32")
        ranges = np.array([getattr(self, name) for name in names]) - neutral[:, None]
        return (
            random.between(ranges.tolist()) * random.at_epoch(self.magnitude) + neutral
        )

    def apply(self, images: ImageBatch, amounts: Tensor) -> ImageBatch:
        return images.run(
            _colour.jitter,
            amounts,
            only=images.active,
            names=self._names(),
            value_range=images.value_range,
        )

    def _check_channels(self, channels: int) -> None:
        if "hue" in self._names():
            _images.check_colour_channels(channels, "ColorJitter's `hue`")


def _sharpen(
    rows: Tensor, factor: Tensor, *, channels: int, limits: tuple[float, float]
) -> Tensor:
    """Pillow's sharpness without its rounding. The outermost pixels stay."""
    _, height, width = _rows.geometry(rows, channels)
    values = _rows.to_working_dtype(rows)
    padded = ops.pad(values, [[0, 0], [1, 1], [channels, channels]])
    down: Tensor = sum(padded[:, i : i + height] for i in range(3))
    around = sum(down[:, :, i * channels : (i + width) * channels] for i in range(3))
    smooth, factor = (around + 4 * values) / 13, _rows.to_working_dtype(factor, rows)
    sharp = ops.clip(smooth + _rows.per_image(factor) * (values - smooth), *limits)
    row, column, _ = _rows.grid(height, width, channels)
    inner = ops.logical_and(ops.greater(row, 0), ops.less(row, height - 1))
    inner &= ops.logical_and(ops.greater(column, 0), ops.less(column, width - 1))
    return ops.where(inner, ops.cast(sharp, rows.dtype), rows)


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomSharpness(Augmentation):
    """Applies Pillow's sharpness, on 256 levels, with a random factor.

    16-bit images, and floats of more than four channels, keep their precision.

    Args:
        factor: Its range, `(low, high)` or its half-width around 1. Factors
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

    def draw(self, random: Sampler) -> Tensor:
        return random.between([self.factor])

    def apply(self, images: ImageBatch, factor: Tensor) -> ImageBatch:
        if images.is_16_bit or (images.channels > 4 and images.dtype != "uint8"):
            limits = images.value_range
            return images.run(_sharpen, factor, only=images.active, limits=limits)
        code = _rows.int32(images.active)[:, None] * _ops.CODES["Sharpness"]
        return images.run(
            _steps.apply_steps,
            code,
            factor,
            ops.zeros_like(factor),
            shared=[images.fill(None, as_levels=True)],
            interpolation="nearest",
            value_range=images.value_range,
            names=("Sharpness",),
            batched=True,
        )


@keras.saving.register_keras_serializable(package="keras_hidden")
class GaussianBlur(Augmentation):
    """Blurs each image with a Gaussian of random width, mirrored at the edges.

    Args:
        sigma: The range of the standard deviation in pixels, or its only value. The
            filter's radius is three times the highest.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> edge = np.array([[0, 0, 0, 100, 100, 100]], "uint8")[..., None]
        >>> np.array(kh.augment.GaussianBlur(1.0)(edge)).ravel().tolist()
        [0, 6, 30, 70, 94, 100]
    """

    _SERVES = ("image", "video", "series")
    _ARGUMENTS = ("sigma",)

    def __init__(
        self, sigma: float | tuple[float, float] = (0.1, 2), **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.sigma = checks.interval("sigma", sigma, 0, 50)

    def draw(self, random: Sampler) -> Tensor:
        return random.between([self.sigma])[:, 0]

    def apply(self, images: ImageBatch, sigma: Tensor) -> ImageBatch:
        radius = math.ceil(3 * self.sigma[1])
        return images.run(_filters.blur, sigma, only=images.active, radius=radius)
