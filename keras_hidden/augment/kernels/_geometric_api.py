"""The public geometric ops. They keep float values unrounded.

`interpolation` is `"nearest"` or `"bilinear"`. `fill_value` is one number or one
per channel, and by default the middle of `value_range`.
"""

from typing import Any

from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _ops, _warp, _window
from keras_hidden.augment.kernels._entry import Call
from keras_hidden.augment.kernels._images import Fill


def _affine(call: Call, matrix: Tensor, interpolation: str, fill_value: Fill) -> Tensor:
    checks.choice("interpolation", interpolation, _warp.INTERPOLATIONS)
    fill = call.fill(fill_value)
    return call.result(
        call.images.run(
            _warp.affine, matrix, shared=[fill], interpolation=interpolation
        )
    )


@tensorflow_glue.without_autograph
def _named(call: Call, op: str, name: str, amount: Any, *options: Any) -> Tensor:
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
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Warps by `matrix`, `(a, b, c, d, e, f)`, which maps output to input.

    The pixel whose centre is `(u, v)`, counted right and down from the top left
    corner, is read at `(a u + b v + c, d u + e v + f)`, as in Pillow.
    """
    call = Call(images, value_range)
    matrix = call.parameter("matrix", matrix, shape=(6,))
    return _affine(call, matrix, interpolation, fill_value)


def shear_x(
    images: Any,
    shear: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Reads `(u + shear * v, v)`: the top edge stays in place."""
    call = Call(images, value_range)
    return _named(call, "ShearX", "shear", shear, interpolation, fill_value)


def shear_y(
    images: Any,
    shear: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Reads `(u, v + shear * u)`: the left edge stays in place."""
    call = Call(images, value_range)
    return _named(call, "ShearY", "shear", shear, interpolation, fill_value)


def translate_x(
    images: Any,
    pixels: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Moves the content `pixels` to the left."""
    call = Call(images, value_range)
    return _named(call, "TranslateX", "pixels", pixels, interpolation, fill_value)


def translate_y(
    images: Any,
    pixels: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Moves the content `pixels` up."""
    call = Call(images, value_range)
    return _named(call, "TranslateY", "pixels", pixels, interpolation, fill_value)


def rotate(
    images: Any,
    degrees: Any,
    *,
    interpolation: str = "nearest",
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Turns anticlockwise about the centre."""
    call = Call(images, value_range)
    return _named(call, "Rotate", "degrees", degrees, interpolation, fill_value)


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
        *checks.pair("size", size, 0),
    )
    return call.result(
        call.images.run(_window.cutout, box, shared=[call.fill(fill_value)])
    )


@tensorflow_glue.without_autograph
def crop(
    images: Any,
    top: Any,
    left: Any,
    size: int | tuple[int, int],
    *,
    fill_value: Fill = None,
    value_range: ValueRange = (0, 255),
) -> Tensor:
    """Cuts out a window of `size`. What lies outside the image is filled."""
    call = Call(images, value_range)
    window = call.images.run(
        _window.crop,
        call.parameter("top", top, whole=True),
        call.parameter("left", left, whole=True),
        shared=[call.fill(fill_value)],
        size=checks.pair("size", size, 1),
    )
    return call.result(window)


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
            result = result.run(kernel, ops.cast(flags, "bool"))
    return call.result(result)
