"""What RandAugment, TrivialAugment and AutoAugment share: applying drawn steps."""

import dataclasses
import functools
from collections.abc import Callable, Collection, Iterator
from typing import Any, NamedTuple

import numpy as np
from keras import ops

from keras_hidden._core import seeds, tensorflow_glue
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    ImageBatch,
    Sampler,
    Trait,
)
from keras_hidden.augment._engine._batch import select
from keras_hidden.augment._engine._image_batch import Plane
from keras_hidden.augment._engine._moves import Move, Warp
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
from keras_hidden.augment.kernels._points import Points

# All that steps draw for, in the order in which the native op takes their salts.
_PURPOSES = ("op", "sub-policy", "fire", "order", "coin", "place")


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


@dataclasses.dataclass(frozen=True)
class _TargetsFollow(Move):
    """Takes the targets through the warps among the steps. `apply` does the pictures."""

    steps: Steps

    def _warps(self, size: Shape) -> Iterator[Warp]:
        codes = self.steps.codes
        matrices = _steps.matrices(codes, self.steps.values, *size)
        is_warp = _steps.is_any(codes, _ops.WARPS)
        for slot in range(codes.shape[1]):
            yield Warp(matrices[:, slot], only=is_warp[:, slot])

    def picture(self, images: ImageBatch) -> ImageBatch:
        return images

    def plane(self, plane: Plane, before: Shape) -> Plane:
        for warp in self._warps(before):
            plane = warp.plane(plane, before)
        return plane

    def trail(self, boxes: Boxes, size: Shape) -> list[Boxes]:
        """The boxes before each step, and after the last."""
        trail = [boxes]
        for warp in self._warps(size):
            trail.append(select(warp.only, warp.boxes(trail[-1], size), trail[-1]))
        return trail

    def boxes(self, boxes: Boxes, before: Shape) -> Boxes:
        return self.trail(boxes, before)[-1]

    def points(self, points: Points, before: Shape) -> Points:
        for warp in self._warps(before):
            points = select(warp.only, warp.points(points, before), points)
        return points


class Drawn(NamedTuple):
    """A policy layer's parameters.

    Attributes:
        keys: What all steps derive from; 0 for an image that gets none.
        steps: Those steps, unless the kernel is to draw them itself.
        in_boxes: With box-only ops, what `_box_by_box` makes of them.
    """

    keys: Tensor
    steps: Steps | None = None
    in_boxes: list[Tensor] | None = None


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


def _epoch(images: ImageBatch) -> Tensor:
    return ops.cast(0 if images.epoch is None else images.epoch, "int32")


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

    def _source(self, images: ImageBatch) -> Source:
        raise NotImplementedError

    def _draw_steps(self, keys: Tensor, batch: Batch) -> Steps | None:
        images = batch.images
        source, epoch = self._source(images), _epoch(images)
        if images.is_native():
            return _draw_steps_natively(keys, source, epoch, batch.size)
        if not batch.has_targets:
            return None
        encoded = source.draw(keys, source.table, epoch, source.slots)
        return _decode(encoded, keys, batch.size)

    def draw(self, random: Sampler) -> Drawn:
        keys, batch = random.keys() * _rows.int32(random.active), random.batch
        steps = self._draw_steps(keys, batch)
        if steps and batch.boxes is not None and Trait.NEEDS_BOXES in self._traits():
            trail = _TargetsFollow(steps).trail(batch.boxes, batch.size)
            return Drawn(keys, steps, _box_by_box(keys, steps, trail, batch.size))
        return Drawn(keys, steps)

    def warp(self, drawn: Drawn, size: Shape) -> Move | None:
        return drawn.steps and _TargetsFollow(drawn.steps)

    def apply(self, images: ImageBatch, drawn: Drawn) -> ImageBatch:
        fill = images.fill(self.fill_value, as_levels=True)
        options: dict[str, Any] = {
            "interpolation": self.interpolation,
            "value_range": images.value_range,
        }
        if drawn.in_boxes is not None:
            kernel = _steps.apply_steps_in_boxes
            return images.run(kernel, *drawn.in_boxes, shared=[fill], **options)
        options["batched"] = images.is_batched
        if drawn.steps is not None:
            steps = drawn.steps[:3]
            return images.run(_steps.apply_steps, *steps, shared=[fill], **options)
        source = self._source(images)
        options |= {"draw": source.draw, "slots": source.slots}
        shared = [source.table, _epoch(images), fill]
        return images.run(_draw_and_apply, drawn.keys, shared=shared, **options)

    def _check_channels(self, channels: int) -> None:
        check_channels(self._op_names(), channels)

    def _traits(self) -> Trait:
        return traits_of(self._op_names())
