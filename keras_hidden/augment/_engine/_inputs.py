"""Carries an element into a `Batch`, through an augmentation, and out again."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.labels import for_mixing
from keras_hidden._core.lazy import tf
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _mistakes, _roles, _targets
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._image_batch import ImageBatch, Plane, ratio_of
from keras_hidden.augment._engine._roles import (
    BOX_LABELS,
    BOXES,
    IMAGES,
    KEYPOINTS,
    LABELS,
    MASKS,
    PICTURES,
    SHARES,
    Fields,
    having,
    role_of,
)
from keras_hidden.augment._engine._signature import Signature
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _images, _native_draws
from keras_hidden.augment.kernels._points import Points

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation


def augment(
    layer: Augmentation, fields: Fields, seed: Tensor | None, epoch: Tensor | None
) -> Fields:
    """Runs a layer outside a model. Without a seed it does what inference does."""
    in_host_graph = tensorflow_glue.in_graph() and not tensorflow_glue.is_backend()
    if not in_host_graph:
        for key, value in having(fields, *PICTURES).items():
            fields = {**fields, key: _images.as_tensor(value, with_16_bits=True)}
    adapter = InputAdapter(layer, fields, False, may_train=seed is not None)
    if seed is not None or layer._find(Trait.LEAVES_RANGE):
        adapter.warn_of_wrong_range()
    # Boxes that are only read come out as arrays too.
    fields = fields | adapter.used
    if in_host_graph:
        return fields | adapter.run_on_host(seed, epoch)
    draws = None if seed is None else _native_draws.draws(layer._generator, seed)
    return fields | adapter.run(adapter.used, draws, epoch)


class InputAdapter(Signature):
    """Does the work that its `Signature` has planned."""

    def warn_of_wrong_range(self) -> None:
        layer = self.layer
        if self.is_image and layer._reads_range(layer._roles.kind):
            for key in self.pictures:
                ranges.warn_of_wrong_range(
                    self.used[key], layer.value_range, layer._label(), layer._warnings
                )
                is_16_bit = (
                    _targets.dtype_of(self.used[key]) in ranges.RANGES_OF_16_BITS
                )
                if is_16_bit and layer._given_range is None:
                    _mistakes.warn_of_few_bits(layer, self.used[key])

    def run(self, used: Fields, draws: Draws | None, epoch: Tensor | None) -> Fields:
        """Applies the layer. Without draws it does what inference does."""
        used = self.tensors(used)
        if draws is not None and self.is_image:
            used[IMAGES] = tensorflow_glue.with_sides_checked(used[IMAGES], 3)
        batch = self.batch(used, epoch, stays_plain=self.in_model and draws is None)
        if draws is None:
            batch = self.layer._infer(batch)
        else:
            batch = self.layer._augment(batch, draws, ops.ones((batch.count,), "bool"))
        return self.results(batch, used)

    def run_on_host(self, seed: Tensor | None, epoch: Tensor) -> Fields:
        """Lets another backend work inside tf.data."""
        specs, tensors = tree.flatten(self.specs), tree.flatten(self.used)
        counts = [value for value in (seed, epoch) if value is not None]

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            used = tree.pack_sequence_as(self.used, arrays[: len(tensors)])
            seed, epoch = (*arrays[len(tensors) :], None, None)[:2]
            with keras.device("cpu:0"):
                draws = None if seed is None else Draws(self.layer._generator, seed)
                results = tree.flatten(self.run(used, draws, epoch))
            return [np.asarray(r, s.dtype) for r, s in zip(results, specs, strict=True)]

        results = tf.numpy_function(run, tensors + counts, [s.dtype for s in specs])
        pairs = zip(tree.flatten(results), specs, strict=True)
        results = [tf.ensure_shape(result, spec.shape) for result, spec in pairs]
        return tree.pack_sequence_as(self.specs, results)

    def tensors(self, used: Fields) -> Fields:
        """`used`, or arrays that stand for it, as tensors with a batch axis."""
        used = {key: ops.convert_to_tensor(value) for key, value in used.items()}
        if self.is_single:
            return {key: ops.expand_dims(value, 0) for key, value in used.items()}
        return used

    def batch(
        self, used: Fields, epoch: Tensor | None, stays_plain: bool = False
    ) -> Batch:
        """Reads those tensors. Their values can be checked outside a model only."""
        layer, check = self.layer, not self.in_model
        common = {"epoch": epoch, "in_model": self.in_model, "stays_plain": stays_plain}
        pictures = {key: self._picture(key, used[key], common) for key in self.pictures}
        size = pictures[IMAGES].extent
        for other in list(pictures.values())[1:] if check else ():
            message = "The pictures of an example differ in size."
            _require_size(other.extent, size, message)
        boxes = None
        if BOXES in used:
            form, labels = str(layer.bounding_box_format), used.get(BOX_LABELS)
            boxes = _targets.read_boxes(used[BOXES], labels, form, size, check)
            if check:
                starts = boxes.corners[..., :2]
                _mistakes.warn_of_places_outside(layer, BOXES, starts, boxes.real, size)
            if layer.min_box_visibility:
                shares = ops.ones(ops.shape(boxes.real), "float32")
                if SHARES in used:
                    shares = ops.reshape(used[SHARES], ops.shape(shares))
                boxes = boxes._replace(shares=shares)
        return Batch(
            ops.shape(used[IMAGES])[0],
            pictures,
            {key: self._plane(key, used[key], size, common) for key in self.planes},
            boxes,
            {
                key: self._points(one, size)
                for key, one in having(used, KEYPOINTS).items()
            },
            {key: self._for_mixing(key, used[key]) for key in self.mixed},
            used.get(_roles.KEYS),
        )

    def _points(self, given: Tensor, size: Shape) -> Points:
        points = _targets.read_points(given, size, not self.in_model)
        if not self.in_model:
            # With two columns this reads y, which is -1 for a point that is absent.
            is_seen = ops.reshape(given[..., -1] > 0, ops.shape(points.inside))
            _mistakes.warn_of_places_outside(
                self.layer, KEYPOINTS, points.places, is_seen, size
            )
        return points

    def _picture(self, key: str, values: Tensor, common: dict[str, Any]) -> ImageBatch:
        layer, dtype = self.layer, _targets.dtype_of(values)
        of_dtype = ranges.RANGES_OF_16_BITS.get(dtype)
        value_range = layer._given_range or of_dtype or ranges.UINT8_RANGE
        # Grey means nothing in a scan or a signal.
        is_zero_filled = layer._roles.kind in ("volume", "series")
        return ImageBatch(
            **self.pictures[key].read(_targets.blendable(values)),
            value_range=value_range,
            default_fill=0 if is_zero_filled else None,
            is_image=self.is_image,
            is_16_bit=of_dtype is not None,
            range_is_given=layer._given_range is not None,
            channels_first=self._first,
            **common,
        )

    def _plane(
        self, key: str, values: Tensor, size: Shape, common: dict[str, Any]
    ) -> Plane:
        fill = (self.layer.mask_fill or 0) if role_of(key) == MASKS else 0
        is_map = role_of(key) == "map"
        values = (
            _targets.blendable(values) if is_map else _targets.mask_values(values, fill)
        )
        plane = Plane(
            **self.planes[key].read(values),
            value_range=ranges.UINT8_RANGE,
            default_fill=fill,
            interpolation="bilinear" if is_map else "nearest",
            **common,
        )
        if not self.layer._roles.is_given:
            if not self.in_model:
                _require_size(
                    plane.extent, size, "A mask differs in size from its image."
                )
            return plane
        own = self.planes[key].size
        if None not in own and own == self._grid.size:
            return plane
        if None in own:
            # Its output's size is unknown, even where another backend has the values.
            sides = zip(plane.extent, own, strict=True)
            extent = [ops.array(one) if known is None else one for one, known in sides]
            return plane.replace(ratios=tuple(map(ratio_of, extent, size)))
        return plane.replace(ratios=tuple(map(ratio_of, own, self._grid.size)))

    def _for_mixing(self, key: str, values: Tensor) -> Tensor:
        if role_of(key) != LABELS:
            return _targets.in_dtype(values, self.specs[key].dtype)
        mixer = str(self.layer._find(Trait.MIXES_LABELS))
        return for_mixing(values, self.mixed[key], mixer, not self.in_model)

    def results(self, batch: Batch, used: Fields) -> Fields:
        """The fields of `specs`, from what became of this adapter's batch."""
        layer, result = self.layer, dict(batch.mixed)
        grids, pixels = self.pictures | self.planes, batch.pictures | batch.planes
        for key, grid in grids.items():
            result[key] = grid.write(pixels[key], used[key])
        for key, points in batch.points.items():
            result[key] = _targets.write_points(points, used[key], layer.keypoint_pairs)
        if (boxes := batch.boxes) is not None and BOXES in self.specs:
            if boxes.shares is not None:
                # The margin keeps whole boxes whole, for a share of 1.
                is_enough = boxes.shares >= layer.min_box_visibility - 1e-4
                boxes = boxes._replace(real=boxes.real & is_enough)
            if SHARES in used:
                result[SHARES] = ops.reshape(boxes.shares, ops.shape(used[SHARES]))
            form = str(layer.bounding_box_format)
            result[BOXES] = _targets.write_boxes(boxes, used[BOXES], form, batch.size)
            for key, labels in having(used, BOX_LABELS).items():
                result[key] = _targets.write_box_labels(boxes, labels)

        def finish(value: Tensor, spec: Tensor) -> Tensor:
            value = ops.squeeze(value, 0) if self.is_single else value
            return _targets.in_dtype(value, spec.dtype)

        return {key: finish(result[key], spec) for key, spec in self.specs.items()}


def _require_size(own: Shape, wanted: Shape, message: str) -> None:
    for mine, theirs in zip(own, wanted, strict=True):
        tensorflow_glue.require(mine == theirs, message)
