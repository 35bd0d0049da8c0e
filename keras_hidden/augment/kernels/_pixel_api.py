"""The public pixel ops. Floats are rounded to 256 levels of `value_range` first."""

from typing import Any

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _ops, _steps
from keras_hidden.augment.kernels._entry import Call
from keras_hidden.augment.kernels._images import check_colour_channels


@tensorflow_glue.without_autograph
def _apply(
    op: str, images: Any, value_range: Any, *parameter: Any, **rules: Any
) -> Tensor:
    call = Call(images, value_range)
    if _ops.BY_NAME[op].needs_colour:
        check_colour_channels(call.images.channels, f"`{op.lower()}`")
    values = [call.parameter(*parameter, **rules)] if parameter else []
    call.warn_of_wrong_range()
    value_range = call.images.value_range
    return call.result(
        call.images.run(_steps.on_levels, *values, op=op, value_range=value_range)
    )


def brightness(
    images: Any, factor: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Blends with black: `factor` 0 gives black, 1 the image, and more brightens.

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> np.array(kh.augment.kernels.brightness(image, 1.5)).ravel().tolist()
        [150, 255]
    """
    return _apply("Brightness", images, value_range, "factor", factor, 0)


def color(images: Any, factor: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Blends with each pixel's luma: `factor` 0 gives grey, 1 the image."""
    return _apply("Color", images, value_range, "factor", factor, 0)


def contrast(images: Any, factor: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Blends with each image's mean luma: `factor` 0 gives flat grey, 1 the image."""
    return _apply("Contrast", images, value_range, "factor", factor, 0)


def sharpness(
    images: Any, factor: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Blends with a smoothed copy: `factor` 0 gives that copy, and above 1 sharpens.

    The one-pixel border stays as it is.
    """
    return _apply("Sharpness", images, value_range, "factor", factor, 0)


def invert(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Gives `255 - level`."""
    return _apply("Invert", images, value_range)


def solarize(
    images: Any, threshold: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Inverts the levels from `threshold` up. It runs from 0 (all) to 256 (none)."""
    return _apply("Solarize", images, value_range, "threshold", threshold, 0, 256)


def solarize_add(
    images: Any, addition: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Adds `addition` levels to those below 128, and inverts nothing."""
    parameter = ("addition", addition, -255, 255)
    return _apply("SolarizeAdd", images, value_range, *parameter, whole=True)


def posterize(images: Any, bits: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Keeps the top `bits` of each level, from 0 (black) to 8 (all)."""
    return _apply("Posterize", images, value_range, "bits", bits, 0, 8, whole=True)


def auto_contrast(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Stretches each channel to the full range. A constant channel stays."""
    return _apply("AutoContrast", images, value_range)


def equalize(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Flattens each channel's histogram."""
    return _apply("Equalize", images, value_range)
