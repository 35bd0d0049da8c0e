"""The public geometric ops, which keep floats unrounded.

`interpolation` is `"nearest"`, `"bilinear"` or `"bicubic"`, with which floats may
overshoot their range. `fill_value` is one number or one per channel, and by default the
middle of `value_range`. With `border="reflect"` the image is mirrored about its edges
instead.
"""

from typing import Any

from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _ops, _warp, _window
from keras_hidden.augment.kernels._call import Call, check_size
from keras_hidden.augment.kernels._images import Fill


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

    Example:
        >>> image = np.array([[[10], [20], [30]]], "uint8")
        >>> result = kh.augment.kernels.affine(image, (1, 0, 1, 0, 1, 0))
        >>> np.ravel(result).tolist()
        [20, 30, 128]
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
    """Reads `(u + shear * v, v)`: the top edge stays in place.

    Example:
        >>> image = np.array([[[1], [2]], [[3], [4]]], "uint8")
        >>> result = kh.augment.kernels.shear_x(image, 0.5)
        >>> np.ravel(result).tolist()
        [1, 2, 4, 128]
    """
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
    """Reads `(u, v + shear * u)`: the left edge stays in place.

    Example:
        >>> image = np.array([[[1], [2]], [[3], [4]]], "uint8")
        >>> result = kh.augment.kernels.shear_y(image, 0.5)
        >>> np.ravel(result).tolist()
        [1, 4, 3, 128]
    """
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
    """Moves the content `pixels` to the left.

    Example:
        >>> image = np.array([[[10], [20], [30]]], "uint8")
        >>> result = kh.augment.kernels.translate_x(image, 1)
        >>> np.ravel(result).tolist()
        [20, 30, 128]
    """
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
    """Moves the content `pixels` up.

    Example:
        >>> image = np.array([[[10]], [[20]], [[30]]], "uint8")
        >>> result = kh.augment.kernels.translate_y(image, 1)
        >>> np.ravel(result).tolist()
        [20, 30, 128]
    """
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
    """Turns anticlockwise about the centre.

    Example:
        >>> image = np.array([[[1], [2]], [[3], [4]]], "uint8")
        >>> result = kh.augment.kernels.rotate(image, 90)
        >>> np.ravel(result).tolist()
        [2, 4, 1, 3]
    """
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
    """Fills `size // 2` pixels on each side of (`row`, `column`).

    Example:
        >>> image = np.array([[[10], [20], [30]]], "uint8")
        >>> result = kh.augment.kernels.cutout(image, 0, 0, 2)
        >>> np.ravel(result).tolist()
        [128, 20, 30]
    """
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
    """Cuts out a window of `size`. Outside the image it is filled, or reflected.

    Example:
        >>> image = np.array([[[10], [20], [30]]], "uint8")
        >>> result = kh.augment.kernels.crop(image, 0, 1, (1, 2))
        >>> np.ravel(result).tolist()
        [20, 30]
    """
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
    """Mirrors left to right where `horizontal`, and top to bottom where `vertical`.

    Example:
        >>> image = np.array([[[10], [20], [30]]], "uint8")
        >>> result = kh.augment.kernels.flip(image)
        >>> np.ravel(result).tolist()
        [30, 20, 10]
    """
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
