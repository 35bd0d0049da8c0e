"""The public pixel ops, which round floats to 256 levels of `value_range` first."""

from typing import Any

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _images, _ops, _steps
from keras_hidden.augment.kernels._call import Call


@tensorflow_glue.without_autograph
def _pixel_op(
    op: str, images: Any, value_range: Any, *parameter: Any, **rules: Any
) -> Tensor:
    call = Call(images, value_range)
    if _ops.BY_NAME[op].needs_colour:
        _images.check_colour_channels(call.images.channels, f"`{op.lower()}`")
    values = [call.parameter(*parameter, **rules)] if parameter else []
    call.warn_of_wrong_range()
    value_range = call.images.value_range
    return call.run(_steps.on_levels, *values, op=op, value_range=value_range)


def brightness(
    images: Any, factor: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Blends with black: `factor` 0 gives black, 1 the image, and more brightens.

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> np.array(kh.augment.kernels.brightness(image, 1.5)).ravel().tolist()
        [150, 255]
    """
    return _pixel_op("Brightness", images, value_range, "factor", factor, 0)


def color(images: Any, factor: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Blends with each pixel's luma: `factor` 0 gives grey, 1 the image.

    Example:
        >>> image = np.array([[[255, 0, 0]]], "uint8")
        >>> result = kh.augment.kernels.color(image, 0)
        >>> np.ravel(result).tolist()
        [76, 76, 76]
    """
    return _pixel_op("Color", images, value_range, "factor", factor, 0)


def contrast(images: Any, factor: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Blends with each image's mean luma: `factor` 0 gives flat grey, 1 the image.

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> result = kh.augment.kernels.contrast(image, 0.5)
        >>> np.ravel(result).tolist()
        [125, 175]
    """
    return _pixel_op("Contrast", images, value_range, "factor", factor, 0)


def sharpness(
    images: Any, factor: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Blends with a smoothed copy: `factor` 0 gives that copy, and above 1 sharpens.

    The one-pixel border stays as it is.

    Example:
        >>> image = np.pad(np.uint8([[130]]), 1)[..., None]
        >>> result = kh.augment.kernels.sharpness(image, 0)
        >>> np.ravel(result).tolist()
        [0, 0, 0, 0, 50, 0, 0, 0, 0]
    """
    return _pixel_op("Sharpness", images, value_range, "factor", factor, 0)


def invert(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Gives `255 - level`.

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> result = kh.augment.kernels.invert(image)
        >>> np.ravel(result).tolist()
        [155, 55]
    """
    return _pixel_op("Invert", images, value_range)


def solarize(
    images: Any, threshold: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Inverts the levels from `threshold` up. It runs from 0 (all) to 256 (none).

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> result = kh.augment.kernels.solarize(image, 128)
        >>> np.ravel(result).tolist()
        [100, 55]
    """
    return _pixel_op("Solarize", images, value_range, "threshold", threshold, 0, 256)


def solarize_add(
    images: Any, addition: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Adds `addition` levels to those below 128, and inverts nothing.

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> result = kh.augment.kernels.solarize_add(image, 10)
        >>> np.ravel(result).tolist()
        [110, 200]
    """
    parameter = ("addition", addition, -255, 255)
    return _pixel_op("SolarizeAdd", images, value_range, *parameter, whole=True)


def posterize(images: Any, bits: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Keeps the top `bits` of each level, from 0 (black) to 8 (all).

    Example:
        >>> image = np.array([[[100], [200]]], "uint8")
        >>> result = kh.augment.kernels.posterize(image, 2)
        >>> np.ravel(result).tolist()
        [64, 192]
    """
    return _pixel_op("Posterize", images, value_range, "bits", bits, 0, 8, whole=True)


def auto_contrast(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Stretches each channel to the full range. A constant channel stays.

    Example:
        >>> image = np.array([[[100], [151]]], "uint8")
        >>> result = kh.augment.kernels.auto_contrast(image)
        >>> np.ravel(result).tolist()
        [0, 255]
    """
    return _pixel_op("AutoContrast", images, value_range)


def equalize(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Flattens each channel's histogram.

    Example:
        >>> image = np.repeat(np.uint8([100, 101]), 255).reshape(2, 255, 1)
        >>> result = kh.augment.kernels.equalize(image)
        >>> np.unique(result).tolist()
        [0, 255]
    """
    return _pixel_op("Equalize", images, value_range)
