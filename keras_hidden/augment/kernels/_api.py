"""The public kernels, which check their arguments.

The pixel ops round floats to 256 levels of `value_range` first, and the geometric ops
keep them unrounded. `interpolation` is `"nearest"`, `"bilinear"` or `"bicubic"`, with
which floats may overshoot their range. `fill_value` is one number or one per channel,
and by default the middle of `value_range`. With `border="reflect"` the image is
mirrored about its edges instead.
"""

from typing import Any

from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _images, _ops, _steps, _warp, _window
from keras_hidden.augment.kernels._call import Call, check_size
from keras_hidden.augment.kernels._images import Fill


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
    """Blends with each pixel's luma: `factor` 0 gives grey, 1 the image."""
    return _pixel_op("Color", images, value_range, "factor", factor, 0)


def contrast(images: Any, factor: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Blends with each image's mean luma: `factor` 0 gives flat grey, 1 the image."""
    return _pixel_op("Contrast", images, value_range, "factor", factor, 0)


def sharpness(
    images: Any, factor: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Blends with a smoothed copy: `factor` 0 gives that copy, and above 1 sharpens.

    The one-pixel border stays as it is.
    """
    return _pixel_op("Sharpness", images, value_range, "factor", factor, 0)


def invert(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Gives `255 - level`."""
    return _pixel_op("Invert", images, value_range)


def solarize(
    images: Any, threshold: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Inverts the levels from `threshold` up. It runs from 0 (all) to 256 (none)."""
    return _pixel_op("Solarize", images, value_range, "threshold", threshold, 0, 256)


def solarize_add(
    images: Any, addition: Any, *, value_range: ValueRange = (0, 255)
) -> Tensor:
    """Adds `addition` levels to those below 128, and inverts nothing."""
    parameter = ("addition", addition, -255, 255)
    return _pixel_op("SolarizeAdd", images, value_range, *parameter, whole=True)


def posterize(images: Any, bits: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Keeps the top `bits` of each level, from 0 (black) to 8 (all)."""
    return _pixel_op("Posterize", images, value_range, "bits", bits, 0, 8, whole=True)


def auto_contrast(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Stretches each channel to the full range. A constant channel stays."""
    return _pixel_op("AutoContrast", images, value_range)


def equalize(images: Any, *, value_range: ValueRange = (0, 255)) -> Tensor:
    """Flattens each channel's histogram."""
    return _pixel_op("Equalize", images, value_range)


def _affine(
    call: Call, matrix: Tensor, interpolation: str, fill_value: Fill, border: str
) -> Tensor:
    options = {
        "interpolation": _warp.check_interpolation(interpolation),
        "border": border,
    }
    fill = call.fill(fill_value, border)
    return call.run(_warp.affine, matrix, shared=[fill], **options)


@tensorflow_glue.without_autograph
def _warp_op(call: Call, op: str, name: str, amount: Any, *options: Any) -> Tensor:
    entry = _ops.BY_NAME[op].entry
    matrix = _warp.matrices(entry, call.parameter(name, amount), *call.images.size)
    return _affine(call, matrix, *options)


@tensorflow_glue.without_autograph
def affine(
    images: Any,
    matrix: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Warps by `matrix`, `(a, b, c, d, e, f)`, which maps output to input.

    The pixel whose centre is `(u, v)`, counted right and down from the top left
    corner, is read at `(a u + b v + c, d u + e v + f)`, as in Pillow.
    """
    call = Call(images, value_range)
    matrix = call.parameter("matrix", matrix, shape=(6,))
    return _affine(call, matrix, interpolation, fill_value, border)


def shear_x(
    images: Any,
    shear: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Reads `(u + shear * v, v)`: the top edge stays in place."""
    call = Call(images, value_range)
    return _warp_op(call, "ShearX", "shear", shear, interpolation, fill_value, border)


def shear_y(
    images: Any,
    shear: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Reads `(u, v + shear * u)`: the left edge stays in place."""
    call = Call(images, value_range)
    return _warp_op(call, "ShearY", "shear", shear, interpolation, fill_value, border)


def translate_x(
    images: Any,
    pixels: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Moves the content `pixels` to the left."""
    call = Call(images, value_range)
    return _warp_op(
        call, "TranslateX", "pixels", pixels, interpolation, fill_value, border
    )


def translate_y(
    images: Any,
    pixels: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Moves the content `pixels` up."""
    call = Call(images, value_range)
    return _warp_op(
        call, "TranslateY", "pixels", pixels, interpolation, fill_value, border
    )


def rotate(
    images: Any,
    degrees: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Turns anticlockwise about the centre."""
    call = Call(images, value_range)
    return _warp_op(
        call, "Rotate", "degrees", degrees, interpolation, fill_value, border
    )


@tensorflow_glue.without_autograph
def cutout(
    images: Any,
    row: Any,
    column: Any,
    size: int | tuple[int, int],
    *,
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Fills `size // 2` pixels on each side of (`row`, `column`)."""
    call = Call(images, value_range)
    box = _window.centred_box(
        call.parameter("row", row, whole=True),
        call.parameter("column", column, whole=True),
        *check_size(size, 0),
    )
    return call.run(_window.cutout, box, shared=[call.fill(fill_value)])


@tensorflow_glue.without_autograph
def crop(
    images: Any,
    top: Any,
    left: Any,
    size: int | tuple[int, int],
    *,
    fill_value: Fill = None,
    border: str = "fill",
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Cuts out a window of `size`. Outside the image it is filled, or reflected."""
    call = Call(images, value_range)
    return call.run(
        _window.crop,
        call.parameter("top", top, whole=True),
        call.parameter("left", left, whole=True),
        shared=[call.fill(fill_value, border)],
        size=check_size(size, 1),
        border=border,
    )


@tensorflow_glue.without_autograph
def flip(images: Any, *, horizontal: Any = True, vertical: Any = False) -> Tensor:
    """Mirrors left to right where `horizontal`, and top to bottom where `vertical`."""
    call = Call(images, ranges.UINT8_RANGE)
    result = call.images
    for name, flags, kernel in (
        ("horizontal", horizontal, _window.flip_horizontally),
        ("vertical", vertical, _window.flip_vertically),
    ):
        if flags is not False:
            flags = call.parameter(name, flags, 0, 1, whole=True)
            result = call.apply(result, kernel, ops.cast(flags, "bool"))
    return call.result(result)
