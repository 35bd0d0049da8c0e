"""Each kernel's native counterpart.

A counterpart takes its kernel's arguments, but pixels `(count, height, width,
channels)` in place of rows. It gives `None` for a dtype or an option that it lacks.
"""

from collections.abc import Callable, Collection
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import compiling, seeds, tensorflow_glue
from keras_hidden._core.data.ranges import ValueRange
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._native import _library
from keras_hidden.augment.kernels import (
    _colour,
    _elastic,
    _filters,
    _form,
    _noise,
    _ops,
    _steps,
    _warp,
    _window,
)
from keras_hidden.augment.kernels._rows import float32, int32


def call(name: str, *arguments: Any) -> Any:
    """Runs a native op. Another backend's arrays go in and come out by way of NumPy."""
    op = getattr(_library.load().ops, f"keras_hidden_{name}")
    if tensorflow_glue.is_backend() or tensorflow_glue.in_graph():
        return op(*arguments)
    arrays = tf.nest.map_structure(
        lambda one: np.asarray(one) if ops.is_tensor(one) else one, arguments
    )
    return tf.nest.map_structure(lambda one: ops.array(np.asarray(one)), op(*arrays))


def _on_pixels(name: str, pixels: Tensor, *arguments: Any, size: Any = None) -> Tensor:
    result = call(name, pixels, *arguments)
    if tf.is_symbolic_tensor(result):
        count, height, width, channels = pixels.shape
        sides = [one if isinstance(one, int) else None for one in size or ()]
        result.set_shape((count, *(sides or (height, width)), channels))
    return result


def _is_computable(pixels: Tensor) -> bool:
    """The kernels that only move pixels take any dtype, and the others these."""
    return keras.backend.standardize_dtype(pixels.dtype) in ("uint8", "float32")


def _computed(
    name: str, pixels: Tensor, *arguments: Any, size: Any = None
) -> Tensor | None:
    """Runs an op that does arithmetic, if it takes the dtype of these pixels."""
    if not _is_computable(pixels):
        return None
    return _on_pixels(name, pixels, *arguments, _form.may_use_vectors(), size=size)


def interpolation_code(name: str) -> int:
    return _warp.INTERPOLATIONS.index(name)


def _chosen(pixels: Tensor, only: Tensor | None) -> Tensor:
    return ops.ones(ops.shape(pixels)[:1], "bool") if only is None else only


def _sampling(
    pixels: Tensor, fill: Tensor, interpolation: str, border: str
) -> tuple[Any, ...] | None:
    """The last inputs of a warp, if it takes these pixels."""
    if interpolation != "nearest" and not _is_computable(pixels):
        return None
    code = interpolation_code(interpolation)
    return fill, border == "reflect", code, _form.may_use_vectors()


def _by_matrix(
    pixels: Tensor,
    matrix: Tensor,
    fill: Tensor,
    *,
    interpolation: str,
    size: tuple[Any, Any] | None = None,
    border: str = "fill",
    only: Tensor | None = None,
) -> Tensor | None:
    if not (sampling := _sampling(pixels, fill, interpolation, border)):
        return None
    arguments = (matrix, _chosen(pixels, only), size or ops.shape(pixels)[1:3])
    return _on_pixels("warp", pixels, *arguments, *sampling, size=size)


def affine_of_volumes(
    pixels: Tensor,
    matrix: Tensor,
    fill: Tensor,
    *,
    depth: Any,
    size: tuple[Any, ...],
    interpolation: str,
    border: str,
) -> Tensor | None:
    """The slices of a volume stand one below another in `pixels`."""
    if not (sampling := _sampling(pixels, fill, interpolation, border)):
        return None
    folded = size[0] * size[1], size[2]
    arguments = (depth, matrix, folded, size[0], *sampling)
    return _on_pixels("warp_volumes", pixels, *arguments, size=folded)


def elastic(
    pixels: Tensor,
    shifts: Tensor,
    fill: Tensor,
    *,
    interpolation: str,
    border: str,
    depth: Any = 1,
    only: Tensor | None = None,
) -> Tensor | None:
    if not (sampling := _sampling(pixels, fill, interpolation, border)):
        return None
    axes, nodes = shifts.shape[1:3]
    shifts = ops.reshape(shifts, (-1, axes, nodes ** (axes - 1), nodes))
    return _on_pixels(
        "elastic", pixels, depth, shifts, _chosen(pixels, only), *sampling
    )


def _crop(
    pixels: Tensor,
    top: Tensor,
    left: Tensor,
    fill: Tensor,
    *,
    size: tuple[Any, Any],
    border: str = "fill",
) -> Tensor:
    arguments = (int32(top), int32(left), fill, size, border == "reflect")
    return _on_pixels("crop", pixels, *arguments, size=size)


def _resized_crop(
    pixels: Tensor,
    window: Tensor,
    fill: Tensor,
    *,
    size: tuple[Any, Any],
    pads: bool,
    interpolation: str = "bilinear",
    zoom_out: float = 1,
) -> Tensor | None:
    code = interpolation_code(interpolation)
    return _computed("resized_crop", pixels, window, fill, size, code, size=size)


def _flip_horizontally(pixels: Tensor, flag: Tensor) -> Tensor:
    return _on_pixels("flip", pixels, flag, False, _form.may_use_vectors())


def _flip_vertically(pixels: Tensor, flag: Tensor) -> Tensor:
    return _on_pixels("flip", pixels, flag, True, _form.may_use_vectors())


def _cutout(pixels: Tensor, box: Tensor, fill: Tensor) -> Tensor:
    return _on_pixels("erase", pixels, ops.expand_dims(float32(box), 1), fill)


def _erase(
    pixels: Tensor,
    keys: Tensor,
    windows: Tensor,
    fill: Tensor,
    *,
    noise_range: ValueRange | None,
) -> Tensor | None:
    if noise_range is None:
        return _on_pixels("erase", pixels, windows, fill)
    salt = seeds.salt("erase")
    return _computed("erase_with_noise", pixels, windows, keys, noise_range, salt)


def _paste(pixels: Tensor, partners: Tensor, box: Tensor) -> Tensor:
    return _on_pixels("paste", pixels, partners, float32(box))


def _towards(pixels: Tensor, partners: Tensor, share: Tensor) -> Tensor | None:
    return _computed("blend", pixels, partners, share)


def _jitter(
    pixels: Tensor,
    amounts: Tensor,
    *,
    names: tuple[str, ...],
    value_range: ValueRange,
    only: Tensor | None = None,
) -> Tensor | None:
    if pixels.shape[-1] not in (1, 3):
        return None
    kinds = [_colour.JITTERS.index(name) for name in names]
    arguments = (kinds, float32(amounts), _chosen(pixels, only), value_range)
    return _computed("jitter", pixels, *arguments)


def _normalize(pixels: Tensor, scale: Tensor, offset: Tensor) -> Tensor | None:
    return _computed("normalize", pixels, scale, offset)


def _shift(
    pixels: Tensor,
    amounts: Tensor,
    *,
    value_range: ValueRange,
    only: Tensor | None = None,
) -> Tensor | None:
    return _computed("shift", pixels, amounts, _chosen(pixels, only), value_range)


def _blur(
    pixels: Tensor, sigma: Tensor, *, radius: int, only: Tensor | None = None
) -> Tensor | None:
    return _computed("blur", pixels, sigma, _chosen(pixels, only), radius)


def _gaussian(
    pixels: Tensor, keys: Tensor, stddev: Tensor, *, limits: ValueRange | None
) -> Tensor | None:
    limits = limits or (-np.inf, np.inf)
    return _computed("gaussian", pixels, keys, stddev, limits, seeds.salt("noise"))


def _salt_and_pepper(
    pixels: Tensor,
    keys: Tensor,
    amount: Tensor,
    *,
    together: int,
    salt_share: float,
    value_range: ValueRange,
) -> Tensor | None:
    chances = ops.stack([amount, amount * salt_share], 1)
    ends = ops.cast(np.array(value_range, "float32"), pixels.dtype)
    arguments = (keys, chances, ends, together, seeds.salt("salt"))
    return _computed("salt_and_pepper", pixels, *arguments)


def mix_chains(
    pixels: Tensor, *steps_and_fill: Tensor, interpolation: str, value_range: ValueRange
) -> Tensor | None:
    """AugMix, from its codes, values and weights."""
    options = (value_range, interpolation_code(interpolation))
    return _computed("mix_chains", pixels, *steps_and_fill, *options)


def select(pixels: Tensor, others: Tensor, chosen: Tensor) -> Tensor:
    return _on_pixels("select", pixels, others, chosen)


def apply_steps(
    pixels: Tensor,
    codes: Tensor,
    values: Tensor,
    places: Tensor,
    fill: Tensor,
    *,
    interpolation: str,
    value_range: ValueRange | None,
    names: Collection[str] = _ops.IMAGE_OPS,
    batched: bool = False,
) -> Tensor | None:
    if value_range is not None and not _is_computable(pixels):
        return None
    enabled = sum(1 << _ops.CODES[name] for name in set(names))
    options = (enabled, interpolation_code(interpolation), _form.may_use_vectors())
    steps = (codes, values, places)
    value_range = value_range or (0, 255)
    return _on_pixels("apply_steps", pixels, *steps, fill, value_range, *options)


def _on_levels(
    pixels: Tensor, *parameter: Tensor, op: str, value_range: ValueRange
) -> Tensor | None:
    codes = ops.full((ops.shape(pixels)[0], 1), _ops.CODES[op], "int32")
    values = ops.expand_dims(parameter[0], 1) if parameter else float32(codes)
    fill = ops.zeros((1, pixels.shape[-1]), "uint8")
    options: dict[str, Any] = {"interpolation": "nearest", "value_range": value_range}
    return apply_steps(pixels, codes, values, values, fill, **options)


# For `paste` and `towards` they take the partners' places, not their pixels.
COUNTERPARTS: dict[compiling.Kernel, Callable[..., Tensor | None]] = {
    _colour.jitter: _jitter,
    _colour.normalize: _normalize,
    _colour.shift: _shift,
    _colour.towards: _towards,
    _elastic.of_images: elastic,
    _filters.blur: _blur,
    _filters.resized_crop: _resized_crop,
    _noise.erase: _erase,
    _noise.gaussian: _gaussian,
    _noise.salt_and_pepper: _salt_and_pepper,
    _steps.apply_steps: apply_steps,
    _steps.on_levels: _on_levels,
    _warp.affine: _by_matrix,
    _warp.perspective: _by_matrix,
    _window.crop: _crop,
    _window.cutout: _cutout,
    _window.flip_horizontally: _flip_horizontally,
    _window.flip_vertically: _flip_vertically,
    _window.paste: _paste,
}
