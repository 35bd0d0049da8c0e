"""What RandAugment, TrivialAugment and AutoAugment share: applying drawn steps."""

import dataclasses
from collections.abc import Collection, Iterator, Sequence
from typing import Any, NamedTuple

from keras import ops

from keras_hidden._core import seeds
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import Augmentation, Batch, ImageBatch, Sampler, Trait
from keras_hidden.augment._engine._batch import select
from keras_hidden.augment._engine._image_batch import Plane
from keras_hidden.augment._engine._moves import Move, Warp
from keras_hidden.augment._policies import _drawn_steps, _own_ops
from keras_hidden.augment._policies._drawn_steps import Source, Steps
from keras_hidden.augment._policies._own_ops import Op
from keras_hidden.augment.kernels import _boxes, _images, _ops, _rows, _steps, _warp
from keras_hidden.augment.kernels._boxes import Boxes
from keras_hidden.augment.kernels._points import Points


def _own_warp(op: Op, step: Steps, size: Shape, **options: Any) -> Warp:
    """For the images whose one step is this op."""
    assert op.warp is not None
    entries = op.warp(ops.reshape(step.values, (-1, 1, 1, 1)), size)
    chosen = ops.equal(step.codes[:, 0], _own_ops.code(op))
    return Warp.of(entries, ops.shape(chosen)[0], only=chosen, **options)


@dataclasses.dataclass(frozen=True)
class _TargetsFollow(Move):
    """Takes the targets through the steps' warps. `apply` does the pictures."""

    steps: Steps
    own_ops: Sequence[Op]

    def _slots(self, size: Shape) -> Iterator[list[Warp]]:
        """The warps of each slot, of which an image gets at most one."""
        codes = self.steps.built_in().codes
        matrices = _steps.matrices(codes, self.steps.values, *size)
        is_warp = _steps.is_any(codes, _ops.WARPS)
        for slot in range(codes.shape[1]):
            own = [op for op in self.own_ops if op.warp]
            warps = [_own_warp(op, self.steps.slot(slot), size) for op in own]
            yield [Warp(matrices[:, slot], only=is_warp[:, slot]), *warps]

    def _warps(self, size: Shape) -> Iterator[Warp]:
        return (warp for slot in self._slots(size) for warp in slot)

    def picture(self, images: ImageBatch) -> ImageBatch:
        return images

    def plane(self, plane: Plane, before: Shape) -> Plane:
        for warp in self._warps(before):
            plane = warp.plane(plane, before)
        return plane

    def trail(self, boxes: Boxes, size: Shape) -> list[Boxes]:
        """The boxes before each step, and after the last."""
        trail = [boxes]
        for slot in self._slots(size):
            for warp in slot:
                boxes = select(warp.only, warp.boxes(boxes, size), boxes)
            trail.append(boxes)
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
        steps: The drawn steps, unless the kernel is to draw them itself.
        in_boxes: With box-only ops, what `_box_by_box` makes of them.
    """

    keys: Tensor
    steps: Steps | None = None
    in_boxes: list[Tensor] | None = None

    def slot(self, index: int) -> "Drawn":
        assert self.steps is not None
        boxes = self.in_boxes and [one[:, index : index + 1] for one in self.in_boxes]
        return Drawn(self.keys, self.steps.slot(index).built_in(), boxes)


def _box_by_box(
    keys: Tensor, steps: Steps, trail: list[Boxes], size: Any
) -> list[Tensor]:
    """Codes, values, places and windows, in shapes that start `(count, slots, boxes)`.

    An op on the whole image takes the place of the first box.
    """
    windows = [_boxes.windows(boxes, size) for boxes in trail[:-1]]
    windows = [ops.pad(one, [[0, 0], [0, 1], [0, 0]]) for one in windows]
    windows = ops.stack([_rows.padded_to_multiple(one, 128) for one in windows], 1)
    _, slots, boxes, _ = ops.shape(windows)
    places = ops.add(_rows.indices(boxes) * slots, _rows.indices(slots)[:, None])
    passes = seeds.uniform_at(keys, places, "box") < steps.box_chances[..., None]
    fires = ops.where(
        _steps.is_any(steps.codes, _ops.BOX_OPS)[..., None],
        passes & ops.all(windows[..., 2:] > windows[..., :2], axis=-1),
        ops.equal(_rows.indices(boxes), 0),
    )
    return [
        ops.where(fires, steps.codes[..., None], 0),
        ops.where(fires, steps.values[..., None], 0.0),
        seeds.uniform_at(keys, places, "place"),
        windows,
    ]


def _in_one_list(column: Tensor) -> Tensor:
    count, slots, boxes, *others = ops.shape(column)
    return ops.reshape(column, (count, slots * boxes, *others))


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

    def _own_ops(self) -> list[Op]:
        return _own_ops.among(self._op_names())

    def _compiled_names(self) -> tuple[str, ...]:
        """The built-in ops that XLA is to compile. Layers with the same ones share."""
        return _ops.IMAGE_OPS

    def _draw_steps(self, keys: Tensor, random: Sampler) -> Steps | None:
        images = random.batch.images
        source, epoch = self._source(images), _epoch(images)
        if images.is_native():
            return _drawn_steps.draw_natively(keys, source, epoch, random.size)
        if not (random.batch.has_targets or self._own_ops()):
            return None
        encoded = source.draw(keys, source.table, epoch, source.slots)
        return _drawn_steps.decode(encoded, keys, random.size)

    def draw(self, random: Sampler) -> Drawn:
        keys = random.keys() * _rows.int32(random.active)
        return self._drawn(keys, self._draw_steps(keys, random), random.batch)

    def _drawn(self, keys: Tensor, steps: Steps | None, batch: Batch) -> Drawn:
        if steps and batch.boxes is not None and Trait.NEEDS_BOXES in self._traits():
            follow = _TargetsFollow(steps, self._own_ops())
            trail = follow.trail(batch.boxes, batch.size)
            in_boxes = _box_by_box(keys, steps.built_in(), trail, batch.size)
            return Drawn(keys, steps, in_boxes)
        return Drawn(keys, steps)

    def warp(self, drawn: Drawn, size: Shape) -> Move | None:
        return _TargetsFollow(drawn.steps, self._own_ops()) if drawn.steps else None

    def apply(self, images: ImageBatch, drawn: Drawn) -> ImageBatch:
        if not (own_ops := self._own_ops()):
            return self._apply_built_in(images, drawn)
        assert drawn.steps is not None
        for slot in range(drawn.steps.codes.shape[1]):
            images = self._apply_built_in(images, drawn.slot(slot))
            for op in own_ops:
                images = self._apply_own(op, images, drawn.steps.slot(slot))
        return images

    def _apply_own(self, op: Op, images: ImageBatch, step: Steps) -> ImageBatch:
        if op.warp is None:
            chosen = ops.equal(step.codes[:, 0], _own_ops.code(op))
            return _own_ops.change(op, images, step.values[:, 0], chosen)
        warp = _own_warp(op, step, images.size, **self._sampling())
        # The steps have a row for each frame already.
        return warp.picture(images.replace(frames=1)).replace(frames=images.frames)

    def _apply_built_in(self, images: ImageBatch, drawn: Drawn) -> ImageBatch:
        fill = images.fill(self.fill_value, as_levels=True)
        options: dict[str, Any] = {
            "interpolation": self.interpolation,
            "value_range": images.value_range,
        }
        if drawn.in_boxes is not None:
            in_boxes = _steps.apply_steps_in_boxes
            columns = map(_in_one_list, drawn.in_boxes)
            return images.run(in_boxes, *columns, shared=[fill], **options)
        options |= {"batched": images.is_batched, "names": self._compiled_names()}
        if drawn.steps is not None:
            steps = drawn.steps[:3]
            return images.run(_steps.apply_steps, *steps, shared=[fill], **options)
        source = self._source(images)
        options |= {"draw": source.draw, "slots": source.slots}
        shared = [source.table, _epoch(images), fill]
        kernel = _drawn_steps.draw_and_apply
        return images.run(kernel, drawn.keys, shared=shared, **options)

    def _check_channels(self, channels: int) -> None:
        _drawn_steps.check_channels(self._op_names(), channels)

    def _traits(self) -> Trait:
        return _drawn_steps.traits_of(self._op_names())

    def _users_objects(self) -> list[Any]:
        return super()._users_objects() + self._own_ops()
