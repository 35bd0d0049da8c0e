"""Applies to each image its own sequence of policy ops, and only those."""

import functools
from collections.abc import Callable, Collection, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Tensor
from keras_hidden.augment.kernels import _ops, _pixel_ops, _warp, _window
from keras_hidden.augment.kernels._rows import (
    float32,
    from_levels,
    geometry,
    indices,
    int32,
    per_channel,
    per_image,
    to_levels,
)

# Takes one image and one step.
Apply = Callable[[Tensor, Tensor], Tensor]


def is_any(codes: Tensor, names: Collection[str]) -> Tensor:
    return ops.take(np.array([op.name in names for op in _ops.TABLE]), codes)


def matrices(codes: Tensor, values: Tensor, height: Any, width: Any) -> Tensor:
    """Each step's matrix; the identity for those that are not warps."""
    degrees = ops.where(ops.equal(codes, _ops.CODES["Rotate"]), values, 0.0)
    entries = np.stack([np.arange(6) == op.entry for op in _ops.TABLE])
    chosen = ops.take(entries, codes, axis=0)
    turns = _warp.matrices(None, degrees, height, width)
    return ops.where(chosen, ops.expand_dims(values, -1), turns)


def on_levels(
    rows: Tensor,
    *parameter: Tensor,
    op: str,
    channels: int,
    value_range: tuple[float, float],
) -> Tensor:
    """Applies one of the pixel ops to all images."""
    kernel = _ops.BY_NAME[op].kernel
    assert kernel is not None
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
    options |= {"names": _ops.IMAGE_OPS + _ops.BOX_OPS, "windows": windows}
    return apply_steps(rows, codes, values, places, fill, **options)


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
    names: tuple[str, ...] = _ops.IMAGE_OPS,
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
        batched: Whether to compute every op on all images and select, with no
            branch. That suits a GPU. Box-only ops have too many slots for it.
        windows: `(count, slots, 4)`: where the box-only ops act.
    """
    # Block updates exist only under XLA, where sizes are known.
    in_place = None not in rows.shape[1:]

    batched = batched and windows is None
    is_whole = whole_shifts or interpolation == "nearest"
    can_shift = in_place and is_whole and not batched
    # Warps share one branch, which saves most of a second in compiling.
    branch_of = {name: _branch(_ops.BY_NAME[name], can_shift) for name in names}
    distinct = list(dict.fromkeys(branch_of.values()))
    branches = [
        functools.partial(function, *op, channels=channels, interpolation=interpolation)
        for function, *op in distinct
    ]
    numbers = [
        distinct.index(branch_of[op.name]) if op.name in names else -1
        for op in _ops.TABLE
    ]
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
        loop = _step_by_step if in_place else _image_by_image
        return loop(apply, rows, steps, fires)

    if value_range is None or not keras.backend.is_float_dtype(rows.dtype):
        return run(rows)
    levels = run(to_levels(rows, value_range))
    changed = per_image(ops.any(fires, axis=1))
    return ops.where(changed, from_levels(levels, value_range, rows.dtype), rows)


def _slot_by_slot(
    branches: Sequence[Callable[..., Tensor]], rows: Tensor, steps: Tensor, fill: Tensor
) -> Tensor:
    """Stops after the last slot that any image uses. A policy has some to spare."""

    def one_slot(slot: Tensor, before: Tensor) -> Tensor:
        step, rows = ops.take(steps, slot, axis=1), before
        for number, branch in enumerate(branches):
            result = ops.reshape(branch(before, step, fill), ops.shape(rows))
            rows = ops.where(per_image(ops.equal(step[:, 0], number)), result, rows)
        return rows

    slots = steps.shape[1]
    if slots <= 2:
        return functools.reduce(lambda rows, i: one_slot(i, rows), range(slots), rows)
    used = ops.max(int32(steps[..., 0] >= 0) * (indices(slots) + 1), initial=0)
    return ops.fori_loop(0, used, one_slot, rows)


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


def _branch(op: _ops.Op, can_shift: bool) -> tuple[Any, ...]:
    """The function that applies an op, and the op too if it has that branch alone.

    All take the images, their steps and the fill.
    """
    if op.in_boxes:
        return (_warp_in_box,) if op.moves else (_change_in_box, op)
    if op.moves:
        return (_shift,) if can_shift and op.family == "translate" else (_affine,)
    return (_cutout,) if op.kernel is None else (_change, op)


def _columns(step: Tensor) -> list[Tensor]:
    """The code, the value and the place."""
    return ops.unstack(step, step.shape[1], axis=1)[1:4]


def _affine(image: Tensor, step: Tensor, fill: Tensor, **options: Any) -> Tensor:
    code, value, _ = _columns(step)
    matrix = matrices(int32(code), value, *geometry(image, options["channels"])[1:])
    return _warp.affine(image, matrix, fill, **options)


def _shift(image: Tensor, step: Tensor, fill: Tensor, **_: Any) -> Tensor:
    code, value = _columns(step)[:2]
    axes = np.array([_ops.CODES["TranslateX"], _ops.CODES["TranslateY"]], "float32")
    return _window.shift(image, ops.where(ops.equal(code, axes), value, 0.0), fill)


def _change(
    op: Any, image: Tensor, step: Tensor, fill: Tensor, channels: int, **_: Any
) -> Tensor:
    if op.needs_colour and channels not in (1, 3):
        return image  # Never reached: the layers refuse such images.
    value = [_columns(step)[1]] if op.family else []
    return op.kernel(image, *value, channels=channels)


def _cutout(
    image: Tensor, step: Tensor, fill: Tensor, channels: int, **_: Any
) -> Tensor:
    value, place = _columns(step)[1:]
    box = _window.placed_square(place, value, *geometry(image, channels)[1:])
    return _window.cutout(image, box, fill, channels=channels)


# The box-only ops treat a window as the whole image. It is top, left, bottom and right
# in whole pixels, the last two excluded.


def _matrices_in_box(op: _ops.Op, amount: Tensor, window: Tensor) -> Tensor:
    """In the image's coordinates."""
    top, left, bottom, right = ops.unstack(window, 4, axis=-1)
    if op.base == "Flip":
        zero = ops.zeros_like(left)
        return ops.stack([zero - 1, zero, left + right, zero, zero + 1, zero], -1)
    local = _warp.matrices(op.entry, amount, bottom - top, right - left)
    a, b, c, d, e, f = ops.unstack(local, 6, axis=-1)
    c, f = c + (1 - a) * left - b * top, f + (1 - e) * top - d * left
    return ops.stack([a, b, c, d, e, f], -1)


def _warp_in_box(image: Tensor, step: Tensor, fill: Tensor, **options: Any) -> Tensor:
    code, value, _ = _columns(step)
    window, channels = step[:, 4:], options["channels"]
    matrix = None
    for name in _ops.BOX_WARPS:
        one = _matrices_in_box(_ops.BY_NAME[name], value, window)
        chosen = ops.equal(code, _ops.CODES[name])[:, None]
        matrix = one if matrix is None else ops.where(chosen, one, matrix)
    inside = _window.within(image, window, channels)
    alone = ops.where(inside, image, per_channel(fill, geometry(image, channels)[2]))
    return ops.where(inside, _warp.affine(alone, matrix, fill, **options), image)


def _change_in_box(
    op: _ops.Op, image: Tensor, step: Tensor, fill: Tensor, channels: int, **_: Any
) -> Tensor:
    (value, place), window = _columns(step)[1:], step[:, 4:]
    inside = _window.within(image, window, channels)
    if op.base == "Cutout":
        top, left, bottom, right = ops.unstack(int32(window), 4, axis=1)
        hole = _window.placed_square(place, value, bottom - top, right - left)
        hole += ops.stack([top, left, top, left], -1)
        result = _window.cutout(image, hole, fill, channels=channels)
    elif op.base == "Equalize":
        result = _pixel_ops.equalize(image, channels=channels, counted=inside)
    else:
        result = _change(op, image, step, fill, channels)
    return ops.where(inside, result, image)
