"""Applies to each image its own sequence of policy ops, and only those."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _enhance, _in_boxes, _tone, _warp, _window
from keras_hidden.augment.kernels._rows import (
    each,
    float32,
    from_levels,
    geometry,
    indices,
    int32,
    to_levels,
)

_WITH_VALUE: dict[str, Callable[..., Tensor]] = {
    "Brightness": _enhance.brightness,
    "Color": _enhance.color,
    "Contrast": _enhance.contrast,
    "Sharpness": _enhance.sharpness,
    "Posterize": _tone.posterize,
    "Solarize": _tone.solarize,
    "SolarizeAdd": _tone.solarize_add,
}
_WITHOUT_VALUE: dict[str, Callable[..., Tensor]] = {
    "AutoContrast": _tone.auto_contrast,
    "Equalize": _tone.equalize,
    "Invert": _tone.invert,
}

# An op's code is its place here, and in the C kernels' `OpCode`. Codes are never saved.
IMAGE_OPS = (*_warp.WARPS, *_WITH_VALUE, *_WITHOUT_VALUE, "Cutout")
OPS = ("Identity", *IMAGE_OPS, *_in_boxes.OPS)
NO_MAGNITUDE = frozenset({"Identity", *_WITHOUT_VALUE, *_in_boxes.NO_MAGNITUDE})
NEED_LUMA = frozenset({"Color", "Contrast"})

# Takes one image and one step.
Apply = Callable[[Tensor, Tensor], Tensor]


def is_any(codes: Tensor, names: Collection[str]) -> Tensor:
    return ops.take(np.array([op in names for op in OPS]), codes)


def matrices(codes: Tensor, values: Tensor, height: Any, width: Any) -> Tensor:
    """Each step's matrix; the identity for those that are no warps."""
    degrees = ops.where(ops.equal(codes, OPS.index("Rotate")), values, 0.0)
    chosen = ops.take(np.stack([_warp.entry_of(op) for op in OPS]), codes, axis=0)
    turns = _warp.matrices("Rotate", degrees, height, width)
    return ops.where(chosen, ops.expand_dims(values, -1), turns)


def on_levels(
    rows: Tensor,
    *parameter: Tensor,
    op: str,
    channels: int,
    value_range: tuple[float, float],
) -> Tensor:
    """Applies one of the pixel ops to all images."""
    kernel = {**_WITH_VALUE, **_WITHOUT_VALUE}[op]
    if not keras.backend.is_float_dtype(rows.dtype):
        return kernel(rows, *parameter, channels=channels)
    levels = kernel(to_levels(rows, value_range), *parameter, channels=channels)
    return from_levels(levels, value_range, rows.dtype)


def apply_steps_in_boxes(
    rows: Tensor,
    codes: Tensor,
    values: Tensor,
    places: Tensor,
    windows: Tensor,
    fill: Tensor,
    **options: Any,
) -> Tensor:
    """As `apply_steps`, with the box-only ops too, and a window for each step."""
    return apply_steps(
        rows, codes, values, places, fill, names=OPS[1:], windows=windows, **options
    )


def apply_steps(
    rows: Tensor,
    codes: Tensor,
    values: Tensor,
    places: Tensor,
    fill: Tensor,
    *,
    channels: int,
    interpolation: str,
    value_range: tuple[float, float] | None,
    names: tuple[str, ...] = IMAGE_OPS,
    whole_shifts: bool = False,
    batched: bool = False,
    windows: Tensor | None = None,
) -> Tensor:
    """Runs a loop over the steps that fire, with a switch over the ops inside.

    Args:
        rows: uint8, or floats in `value_range`. A float image that gets no op
            comes back as it was; any other is rounded to 256 levels.
        codes: Int32 `(count, slots)`: each image's ops. Identity costs nothing.
        values: Their parameters.
        places: For Cutout, the centre's place among the pixels, from 0 to 1.
        fill: `(1, channels)` levels.
        channels: The number of channels.
        interpolation: How warps sample.
        value_range: The values of black and white in float images. `None` leaves
            any dtype as it is, for masks, which are only warped.
        names: The ops to compile. Steps with others are left out.
        whole_shifts: Whether all translations are by whole pixels.
        batched: Whether to compute every op on all images and select, with no loop
            and no branch. That suits a GPU. Box-only ops have too many slots for it.
        windows: `(count, slots, 4)`: where the box-only ops act.
    """
    # Block updates exist only under XLA, where sizes are known.
    in_place = None not in rows.shape[1:]

    # Warps share one branch, which saves most of a second in compiling.
    batched = batched and windows is None
    is_whole = whole_shifts or interpolation == "nearest"
    can_shift = in_place and is_whole and not batched
    branch_of = {op: _branch_name(op, can_shift) for op in names}
    distinct = list(dict.fromkeys(branch_of.values()))
    branches = [
        functools.partial(_apply, name, channels, interpolation) for name in distinct
    ]
    numbers = [distinct.index(branch_of[op]) if op in names else -1 for op in OPS]
    branch = ops.take(np.array(numbers, "float32"), codes)
    fires = branch >= 0
    steps = ops.stack([branch, float32(codes), values, places], -1)
    if windows is not None:
        steps = ops.concatenate([steps, windows], -1)

    def apply(image: Tensor, step: Tensor) -> Tensor:
        result = ops.switch(int32(step[0]), branches, image, step[None], fill)
        return ops.reshape(result, ops.shape(image))

    def run(rows: Tensor) -> Tensor:
        if batched:
            return _slot_by_slot(branches, rows, steps, fill)
        return (_step_by_step if in_place else _image_by_image)(
            apply, rows, steps, fires
        )

    if value_range is None or not keras.backend.is_float_dtype(rows.dtype):
        return run(rows)
    levels = run(to_levels(rows, value_range))
    changed = each(ops.any(fires, axis=1))
    return ops.where(changed, from_levels(levels, value_range, rows.dtype), rows)


def _slot_by_slot(
    branches: Sequence[Callable[..., Tensor]], rows: Tensor, steps: Tensor, fill: Tensor
) -> Tensor:
    for step in ops.unstack(steps, steps.shape[1], axis=1):
        before = rows
        for number, branch in enumerate(branches):
            result = ops.reshape(branch(before, step, fill), ops.shape(rows))
            rows = ops.where(each(ops.equal(step[:, 0], number)), result, rows)
    return rows


def _step_by_step(apply: Apply, rows: Tensor, steps: Tensor, fires: Tensor) -> Tensor:
    """Works through the list of all fired steps, updating the batch in place."""
    count, slots = ops.shape(fires)
    size = count * slots
    fires = ops.reshape(float32(fires), (1, size))
    # XLA has a ready-made `top_k` for rows of floats; a running sum is ten compiles.
    priority = ops.pad(fires * float32(size - indices(size)), [[0, 0], [0, 1]])
    order = ops.minimum(int32(ops.top_k(priority, size)[1][0]), size - 1)
    steps = ops.take(ops.reshape(steps, (-1, steps.shape[-1])), order, axis=0)
    owners = order // slots

    def one_step(index: Tensor, rows: Tensor) -> Tensor:
        owner = ops.take(owners, index, axis=0)
        image = ops.expand_dims(ops.take(rows, owner, axis=0), 0)
        image = apply(image, ops.take(steps, index, axis=0))
        return ops.slice_update(rows, ops.stack([owner, 0, 0]), image)

    return ops.fori_loop(0, int32(ops.sum(fires)), one_step, rows)


def _image_by_image(apply: Apply, rows: Tensor, steps: Tensor, fires: Tensor) -> Tensor:
    def one_image(image: Tensor, steps: Tensor, fired: Tensor) -> Tensor:
        def one_step(index: Tensor, image: Tensor) -> Tensor:
            return apply(image, ops.take(steps, ops.sum(int32(fired <= index)), axis=0))

        return ops.fori_loop(0, fired[-1], one_step, image[None])[0]

    fired = ops.cumsum(int32(fires), axis=1)
    return tensorflow_glue.map_examples(one_image, rows, steps, fired)


def _branch_name(op: str, can_shift: bool) -> str:
    if op in _in_boxes.WARPS:
        return _in_boxes.WARPS[0]
    if can_shift and op.startswith("Translate"):
        return "Shift"
    return "Affine" if op in _warp.WARPS else op


def _apply(
    name: str,
    channels: int,
    interpolation: str,
    image: Tensor,
    step: Tensor,
    fill: Tensor,
) -> Tensor:
    _, code, value, place = ops.unstack(step, step.shape[1], axis=1)[:4]
    _, height, width = geometry(image, channels)
    if name in _in_boxes.OPS:
        window, matrix = step[:, 4:], None
        for op in _in_boxes.WARPS if name in _in_boxes.WARPS else ():
            one = _in_boxes.matrices(op, value, window)
            chosen = ops.equal(code, OPS.index(op))[:, None]
            matrix = one if matrix is None else ops.where(chosen, one, matrix)
        parameters = (value, place, matrix, window, fill)
        return _in_boxes.apply(name, image, *parameters, channels, interpolation)
    if name == "Affine":
        matrix = matrices(int32(code), value, height, width)
        return _warp.affine(
            image, matrix, fill, channels=channels, interpolation=interpolation
        )
    if name == "Shift":
        axes = np.array([OPS.index("TranslateX"), OPS.index("TranslateY")], "float32")
        return _window.shift(image, ops.where(ops.equal(code, axes), value, 0.0), fill)
    if name in NEED_LUMA and channels not in (1, 3):
        return image  # Never reached: the layers refuse such images.
    if name in _WITH_VALUE:
        return _WITH_VALUE[name](image, value, channels=channels)
    if name in _WITHOUT_VALUE:
        return _WITHOUT_VALUE[name](image, channels=channels)
    box = _window.placed_square(place, value, height, width)
    return _window.cutout(image, box, fill, channels=channels)
