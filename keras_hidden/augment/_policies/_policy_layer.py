"""What RandAugment, TrivialAugment and AutoAugment share: applying drawn steps."""

import functools
from collections.abc import Callable, Collection
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Trait
from keras_hidden.augment._policies import _mappings
from keras_hidden.augment._policies._policy import MAX_STEPS
from keras_hidden.augment.kernels import (
    _boxes,
    _images,
    _native_calls,
    _ops,
    _rows,
    _steps,
    _warp,
)
from keras_hidden.augment.kernels._boxes import Boxes

# All that steps draw for, in the order in which the native op takes their salts.
_PURPOSES = ("op", "sub-policy", "fire", "order", "coin", "place")
# Masks take only the warps, and keep their ids.
_FOR_MASKS = {"names": _ops.WARPS, "interpolation": "nearest", "value_range": None}


def encode(
    mapping: _mappings.Mapping, op: str, magnitude: float | None, probability: float = 1
) -> list[float]:
    """A step as numbers: the op's code, its `Parameter`, and its chance on a box."""
    return [_ops.CODES[op], *mapping.parameter(op, magnitude), probability / 3]


def traits_of(names: Collection[str]) -> Trait:
    traits = Trait.READS_RANGE
    for op in (_ops.BY_NAME[name] for name in names):
        if op.in_boxes:
            traits |= Trait.NEEDS_BOXES
        elif op.moves:
            traits |= Trait.MOVES
    return traits


def check_channels(names: Collection[str], channels: int) -> None:
    if needing := sorted(name for name in names if _ops.BY_NAME[name].needs_colour):
        _images.check_colour_channels(channels, f"The op {needing[0]}")


def pick(uniform: Tensor, count: Tensor) -> Tensor:
    """Turns draws in [0, 1) into indices below `count`."""
    return ops.cast(uniform * ops.cast(count, "float32"), "int32")


class Source(NamedTuple):
    """Where a layer's steps come from.

    Attributes:
        draw: A module-level function of `(keys, table, epoch, slots)` that gives
            encoded steps `(count, slots, 5)`.
        table: Its data.
        slots: The most steps per image.
    """

    draw: Callable[..., Tensor]
    table: Tensor
    slots: int


class Steps(NamedTuple):
    """Each image's drawn steps; all `(count, slots)`."""

    codes: Tensor
    values: Tensor
    places: Tensor
    box_chances: Tensor


def _decode(encoded: Tensor, keys: Tensor, size: Any) -> Steps:
    """Draws each step's direction and place. An image whose key is 0 gets no step."""
    slots = encoded.shape[1]
    code, value, mirrored, unit, box_chance = ops.unstack(encoded, 5, axis=-1)
    coin = seeds.uniform_from_keys(keys, slots, "coin")
    value = ops.where(coin < 0.5, value, mirrored)

    height, width = map(_rows.float32, size)
    pixels = value * ops.where(code == _ops.CODES["TranslateY"], height, width)
    # The factor undoes float32 rounding where the true product is whole.
    whole = _rows.float32(_rows.int32(pixels * (1 + 1e-6)))
    value = ops.where(unit == _mappings.SHARE_OF_SIDE, pixels, value)
    value = ops.where(unit == _mappings.WHOLE_PIXELS_OF_SIDE, whole, value)

    code = ops.where(keys[:, None] > 0, _rows.int32(code), 0)
    return Steps(code, value, seeds.uniform_from_keys(keys, slots, "place"), box_chance)


@functools.cache
def _salts(count: int) -> np.ndarray:
    return np.stack([seeds.salts(purpose, count) for purpose in _PURPOSES])


def _draw_steps_natively(
    keys: Tensor, source: Source, epoch: Tensor, size: Any
) -> Steps:
    """Draws and decodes. The table's width tells the op how to draw from it."""
    _, table, slots = source
    salts = _salts(max(slots, MAX_STEPS["budget"]))
    drawn = _native_calls.call("draw_steps", keys, table, salts, epoch, slots, size)
    if tensorflow_glue.in_graph():
        for column in drawn:
            column.set_shape((keys.shape[0], slots))
    return Steps(*drawn)


def apply_encoded(
    rows: Tensor, keys: Tensor, encoded: Tensor, fill: Tensor, **options: Any
) -> Tensor:
    """The kernel for encoded steps `(count, slots, 5)`."""
    steps = _decode(encoded, keys, _rows.geometry(rows, options["channels"])[1:])
    return _steps.apply_steps(rows, *steps[:3], fill, **options)


def _draw_and_apply(
    rows: Tensor,
    keys: Tensor,
    table: Tensor,
    epoch: Tensor,
    fill: Tensor,
    *,
    draw: Callable[..., Tensor],
    slots: int,
    **options: Any,
) -> Tensor:
    """The kernel. Drawing here, under XLA, saves hundreds of small ops per batch."""
    return apply_encoded(rows, keys, draw(keys, table, epoch, slots), fill, **options)


def _moved_boxes(boxes: Boxes, steps: Steps, size: Any) -> list[Boxes]:
    """The boxes before each step, and after the last."""
    matrices = _steps.matrices(steps.codes, steps.values, *size)
    is_warp = _steps.is_any(steps.codes, _ops.WARPS)
    trail = [boxes]
    for slot in range(steps.codes.shape[1]):
        moved = _boxes.moved(trail[-1], matrices[:, slot], size, size, is_warp[:, slot])
        trail.append(moved)
    return trail


def _box_by_box(
    keys: Tensor, steps: Steps, trail: list[Boxes], size: Any
) -> list[Tensor]:
    """Gives each slot a step per box: codes, values, places and windows.

    An op on the whole image takes the first of them.
    """
    windows = [_boxes.windows(boxes, size) for boxes in trail[:-1]]
    windows = [ops.pad(one, [[0, 0], [0, 1], [0, 0]]) for one in windows]
    windows = ops.stack([_rows.padded_to_multiple(one, 128) for one in windows], 1)
    count, slots, boxes, _ = ops.shape(windows)
    places = ops.add(_rows.indices(boxes) * slots, _rows.indices(slots)[:, None])
    passes = seeds.uniform_at(keys, places, "box") < steps.box_chances[..., None]
    fires = ops.where(
        _steps.is_any(steps.codes, _ops.BOX_OPS)[..., None],
        passes & ops.all(windows[..., 2:] > windows[..., :2], axis=-1),
        ops.equal(_rows.indices(boxes), 0),
    )
    columns = (
        ops.where(fires, steps.codes[..., None], 0),
        ops.where(fires, steps.values[..., None], 0.0),
        seeds.uniform_at(keys, places, "place"),
    )
    flat = [ops.reshape(column, (count, slots * boxes)) for column in columns]
    return [*flat, ops.reshape(windows, (count, slots * boxes, 4))]


class PolicyLayer(Augmentation):
    """An augmentation that draws a sequence of the 256-level ops for each image."""

    _ARGUMENTS: tuple[str, ...] = ("interpolation", "fill_value")

    def __init__(
        self,
        *,
        interpolation: str = "nearest",
        fill_value: _images.Fill = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.interpolation = _warp.check_interpolation(interpolation)
        self.fill_value = _images.check_fill(fill_value)
        if self._given_range is not None:
            _images.check_fill_in_range(self.fill_value, self.value_range)

    def _op_names(self) -> Collection[str]:
        raise NotImplementedError

    def _source(self, batch: Batch) -> Source:
        raise NotImplementedError

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        source = self._source(batch)
        epoch = ops.cast(0 if batch.epoch is None else batch.epoch, "int32")
        keys = draws.keys(batch.count) * ops.cast(active, "int32")

        steps = None
        if is_native := batch.is_native():
            steps = _draw_steps_natively(keys, source, epoch, batch.size)
        elif batch.boxes is not None:
            encoded = source.draw(keys, source.table, epoch, source.slots)
            steps = _decode(encoded, keys, batch.size)

        def run(images: Any, fill: Tensor, **options: Any) -> Any:
            options["batched"] = batch.is_batched
            if is_native and steps:
                kernel = _steps.apply_steps
                return images.run(kernel, *steps[:3], shared=[fill], **options)
            options |= {"draw": source.draw, "slots": source.slots}
            shared = [source.table, epoch, fill]
            return images.run(_draw_and_apply, keys, shared=shared, **options)

        if batch.masks is not None:
            batch = batch.replace(masks=run(batch.masks, batch.mask_fill, **_FOR_MASKS))
        fill = batch.fill(self.fill_value, as_levels=True)
        options = {
            "interpolation": self.interpolation,
            "value_range": batch.value_range,
        }
        if batch.boxes is not None and steps:
            trail = _moved_boxes(batch.boxes, steps, batch.size)
            batch = batch.replace(boxes=trail[-1])
            if Trait.NEEDS_BOXES in self._traits():
                columns = _box_by_box(keys, steps, trail, batch.size)
                kernel = _steps.apply_steps_in_boxes
                return batch.run(kernel, *columns, shared=[fill], **options)
        return run(batch, fill, **options)

    def _check_channels(self, channels: int) -> None:
        check_channels(self._op_names(), channels)

    def _traits(self) -> Trait:
        return traits_of(self._op_names())
