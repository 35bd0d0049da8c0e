"""The dtype of images, and the values that stand for black and white."""

import warnings
from typing import Any, TypeAlias

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor

ValueRange: TypeAlias = tuple[float, float]

UINT8_RANGE: ValueRange = (0, 255)
RANGES_OF_16_BITS: dict[str, ValueRange] = {
    "uint16": (0, 2**16 - 1),
    "int16": (-(2**15), 2**15 - 1),
}


def check_value_range(value: Any) -> ValueRange:
    if isinstance(value, tuple | list) and len(value) == 2:
        low, high = (checks.number("value_range", end) for end in value)
        if low < high:
            return low, high
    raise checks.invalid("value_range", "(black, white), such as (0, 255)", value)


def dtype_name(dtype: Any) -> str:
    """The name of a dtype of NumPy, TensorFlow, JAX or PyTorch."""
    return str(getattr(dtype, "name", dtype)).removeprefix("torch.")


def check_dtype(dtype: Any, *, with_16_bits: bool = False) -> None:
    name = dtype_name(dtype)
    if with_16_bits and name in RANGES_OF_16_BITS:
        return
    if name not in ("uint8", "float16", "bfloat16", "float32", "float64"):
        also = ", or have 16 bits" if with_16_bits else ""
        raise TypeError(
            f"Images must be uint8 or floating point{also}. Received: dtype={name}. "
            "Decode files first, or `stream` them; cast other integers to uint8 or "
            "float32."
        )


def check_fits_dtype(value_range: ValueRange, dtype: Any) -> None:
    is_uint8 = keras.backend.standardize_dtype(dtype) == "uint8"
    if is_uint8 and value_range != UINT8_RANGE:
        fix = "Leave it out, or convert the images to floats in that range."
        rule = "(0, 255) for uint8 images"
        raise checks.invalid("value_range", rule, value_range, fix)


def to_unit(images: Tensor, value_range: ValueRange) -> Tensor:
    """On the scale of -1 to 1, on which generators and discriminators work."""
    check_fits_dtype(value_range, images.dtype)
    black, white = value_range
    return (ops.cast(images, "float32") - black) * (2 / (white - black)) - 1


def from_unit(images: Tensor, value_range: ValueRange) -> Tensor:
    black, white = value_range
    return (ops.cast(images, "float32") + 1) * ((white - black) / 2) + black


def contradicts(darkest: Tensor, brightest: Tensor, value_range: ValueRange) -> Tensor:
    """Whether pixels with these extremes are plainly on another scale.

    A blank image passes. So does the overshoot of bicubic or Lanczos resizing.
    """
    black, white = value_range
    darkest, brightest = (
        (x - black) * (255 / (white - black)) for x in (darkest, brightest)
    )
    outside = ~((darkest > -100) & (brightest < 355))
    unit_scale = (darkest < brightest) & (brightest <= 1.25)
    standardized = (darkest < -0.5) & (brightest < 16) & (darkest < brightest)
    return outside | unit_scale | standardized


def warn_of_wrong_range(
    pixels: Tensor,
    value_range: ValueRange,
    user: str,
    printed: Any = None,
    *,
    message: str = "",
) -> None:
    """Warns of floats that are NaN or contradict `value_range`, where they can be seen.

    A graph needs `printed`, a counter, to warn only once.
    """
    if not keras.backend.is_float_dtype(pixels.dtype) or tensorflow_glue.in_xla():
        return
    black, white = value_range
    message = message or (
        f"{user} received float images that do not fit value_range="
        f"({black:g}, {white:g}). Pass the range that they have, such as "
        "`value_range=(0, 1)`, or augment before rescaling and standardizing."
    )
    about_nan = (
        f"{user} received images that contain NaN, which may spread or turn into "
        "numbers. Replace it first, as with `np.nan_to_num`."
    )
    if tensorflow_glue.in_graph():
        ends = [tf.cast(f(pixels), "float32") for f in (tf.reduce_min, tf.reduce_max)]
        has_nan = tf.math.is_nan(ends[1])
        is_off = contradicts(ends[0], ends[1], value_range) & (tf.size(pixels) > 0)
        tensorflow_glue.print_once(has_nan, about_nan, printed)
        tensorflow_glue.print_once(is_off & ~has_nan, message, printed)
        return
    if keras.backend.backend() == "jax":
        import jax

        if isinstance(pixels, jax.core.Tracer):
            return
    if not (values := ops.convert_to_numpy(pixels)).size:
        return
    darkest, brightest = np.float32(values.min()), np.float32(values.max())
    if np.isnan(brightest):
        warnings.warn(about_nan, stacklevel=2)
    elif contradicts(darkest, brightest, value_range):
        found = f" Found values from {darkest:g} to {brightest:g}."
        warnings.warn(message + found, stacklevel=2)
