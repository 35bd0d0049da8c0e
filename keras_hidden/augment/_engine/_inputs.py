"""Checks one element against an augmentation, and carries it into a `Batch` and out."""

from __future__ import annotations

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.data.labels import for_mixing, mixed_shape
from keras_hidden._core.lazy import tf
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element, _targets
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._element import BOXES, IMAGES, LABELS, MASKS, WEIGHTS
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _images

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

Fields = dict[str, Any]


def augment(
    layer: Augmentation, fields: Fields, seed: Tensor | None, epoch: Tensor | None
) -> Fields:
    """Runs a layer outside a model. Without a seed it does what inference does."""
    in_host_graph = tensorflow_glue.in_graph() and not tensorflow_glue.is_backend()
    if not in_host_graph:
        fields = {**fields, IMAGES: _images.as_tensor(fields[IMAGES])}
    adapter = InputAdapter(layer, fields, False, may_train=seed is not None)
    acts = seed is not None or layer._find(Trait.LEAVES_RANGE)
    if acts and adapter.is_image and layer._find(Trait.READS_RANGE):
        ranges.warn_of_wrong_range(
            fields[IMAGES], layer.value_range, layer._label(), layer._warnings
        )
    if in_host_graph:
        return merged(fields, adapter.run_on_host(seed, epoch))
    draws = None if seed is None else Draws(layer._generator, seed)
    return merged(fields, adapter.run(adapter.used, draws, epoch))


class InputAdapter:
    """All that shapes and dtypes tell about an element. Nothing is computed yet.

    Attributes:
        used: The fields that the layer reads. All others pass through.
        specs: What comes out for each of them, as symbolic tensors.
        is_image: Whether they are pictures, not other features.
    """

    def __init__(
        self,
        layer: Augmentation,
        fields: Fields,
        in_model: bool,
        may_train: bool = True,
    ) -> None:
        self._layer, self._in_model = layer, in_model
        self._first = layer.data_format == "channels_first"
        self.used: Fields = {IMAGES: fields[IMAGES]}
        self.specs: Fields = {}
        self._take_images(fields)
        if self._has_size:
            self._take_masks_and_boxes(fields)
        elif any(fields.get(name) is not None for name in (MASKS, BOXES)):
            self._refuse(Trait.REFUSES_TARGETS, "masks and boxes")
        if not may_train and fields.get(LABELS) is None:
            return  # There is nothing to mix, and no label to turn one-hot.
        if (mixer := layer._find(Trait.MIXES_EXAMPLES)) and self._single:
            raise ValueError(
                f"{mixer} mixes the examples of a batch, so batch first, or give "
                "`stream` a `batch_size`. Received one example of shape "
                f"{tuple(fields[IMAGES].shape)}, or labels for another number of "
                "examples."
            )
        if mixer := layer._find(Trait.MIXES_LABELS):
            self._take_labels(fields, mixer)
        if _element.KEYS in fields:
            self.used[_element.KEYS] = fields[_element.KEYS]

    def _take_images(self, fields: Fields) -> None:
        layer, images = self._layer, fields[IMAGES]
        any_rank = layer._takes_any_rank()
        ranges.check_dtype(images.dtype)
        if not any_rank or getattr(images.shape, "rank", 0) is None:
            if self._in_model and len(images.shape) != 4:
                raise ValueError(
                    "Inside a model, images must have rank 4: a batch axis, height, "
                    f"width and channels. Received: shape={tuple(images.shape)}. Grey "
                    "images need a channel axis."
                )
            _images.check_shape(images.shape, channels_first=self._first)
        shape = tuple(images.shape)
        self._single = not self._in_model and _element.is_single(
            fields, any_rank, self._first
        )
        self._batch_shape = shape[: 1 - self._single]
        example = shape[1 - self._single :]
        channels = example[0 if self._first else -1] if len(example) == 3 else None
        self._has_size = channels is not None
        self.is_image = channels is not None and (not any_rank or channels <= 4)
        if channels is not None:
            layer._check_channels(channels)
            self._size = example[1:] if self._first else example[:2]
            self._new_size = tuple(layer._output_size(self._size))
            shape = self._resized(channels)
        if not any_rank:
            _element.check_channel_axis(fields, self._first)
        dtype = layer._output_dtype(_targets.dtype_of(images))
        self.specs[IMAGES] = keras.KerasTensor(shape, dtype)

    def _resized(self, *channels: int, size: Shape | None = None) -> Shape:
        size = size or self._new_size
        parts = (*channels, *size) if self._first else (*size, *channels)
        return (*self._batch_shape, *parts)

    def _refuse(self, trait: Trait, targets: str) -> None:
        if name := self._layer._find(trait):
            raise ValueError(
                f"{name} cannot keep {targets} true to the images. Leave that layer "
                "out, or put a target that must not change under a key of your own."
            )

    def _take_masks_and_boxes(self, fields: Fields) -> None:
        layer = self._layer
        masks, boxes = fields.get(MASKS), fields.get(BOXES)
        mover = layer._find(Trait.MOVES | Trait.REFUSES_TARGETS)
        misplaced = _element.misplaced_target(fields, self._first)
        if misplaced and mover:
            raise ValueError(
                f"{mover} moves pixels, and received {misplaced}. Pass a dict with the "
                f"keys {IMAGES!r} and {MASKS!r} or {BOXES!r}, and turn it into a tuple "
                "afterwards. A target that must not move goes under a key of your own."
            )
        if masks is not None and mover:
            self._refuse(Trait.REFUSES_MASKS, "masks")
            self._take_masks(_targets.dense("Masks", masks))
        reader = layer._find(Trait.NEEDS_BOXES)
        if reader and boxes is None:
            raise ValueError(
                f"{reader} works inside boxes, but there are none. Pass a dict with "
                f"the keys {IMAGES!r} and {BOXES!r}."
            )
        if boxes is not None and (mover or reader):
            self._refuse(Trait.REFUSES_BOXES, "boxes")
            self._take_boxes(boxes, mover or reader)
        has_targets = masks is not None or boxes is not None
        is_traced = tensorflow_glue.in_graph() or not tensorflow_glue.is_backend()
        if (misplaced or has_targets) and not mover and is_traced:
            for member in layer._walk():
                member._note_unmoved_targets()

    def _take_masks(self, masks: Tensor) -> None:
        shape, flat = tuple(masks.shape), self._resized(size=self._size)
        channel_axis = -3 if self._first else -1
        channels = shape[channel_axis:][:1] if len(shape) > len(flat) else ()
        expected = self._resized(*channels, size=self._size)
        if None in channels or not checks.shapes_agree(shape, expected):
            raise ValueError(
                f"Masks must have the shape {flat} of their images, with or without a "
                f"channel axis of known size. Received: shape={shape}"
            )
        self.used[MASKS] = masks
        dtype = _targets.dtype_of(masks)
        self.specs[MASKS] = keras.KerasTensor(self._resized(*channels), dtype)

    def _take_boxes(self, boxes: Any, user: str | None) -> None:
        self.used[BOXES] = _targets.check_boxes(boxes, self._batch_shape)
        if self._layer.bounding_box_format is None:
            raise ValueError(
                f"{user} needs `bounding_box_format` to read the boxes: one of "
                f"{', '.join(_targets.BOX_FORMATS)}."
            )
        if self._layer._find(Trait.MOVES):
            self.specs[BOXES] = {}
            for name, value in self.used[BOXES].items():
                dtype = _targets.dtype_of(value)
                if name == "boxes" and dtype != "float64":
                    dtype = "float32"
                self.specs[BOXES][name] = keras.KerasTensor(tuple(value.shape), dtype)

    def _take_labels(self, fields: Fields, mixer: str) -> None:
        if fields.get(LABELS) is None:
            if MASKS in self.used:
                return
            raise ValueError(
                f"{mixer} mixes labels with their examples, but received none. Inside "
                "a model it cannot reach them: use `layer.stream((images, labels))`."
            )
        for name in (LABELS, WEIGHTS):
            if fields.get(name) is not None:
                value = self.used[name] = _targets.dense(f"The {name}", fields[name])
                shape = tuple(value.shape)
                if not checks.shapes_agree(shape[:1], self._batch_shape):
                    raise ValueError(
                        f"There are {self._batch_shape[0]} examples, but the {name} "
                        f"have the shape {shape}."
                    )
                if name == LABELS:
                    shape = mixed_shape(value, self._layer.num_classes, mixer)
                self.specs[name] = keras.KerasTensor(shape, "float32")

    def run(self, used: Fields, draws: Draws | None, epoch: Tensor | None) -> Fields:
        """Applies the layer. Without draws it does what inference does."""
        used = self.tensors(used)
        batch = self.batch(used, epoch)
        if draws is None:
            batch = self._layer._infer(batch.replace(stays_plain=batch.in_model))
        else:
            batch = self._layer._augment(batch, draws, ops.ones((batch.count,), "bool"))
        return self.results(batch, used)

    def run_on_host(self, seed: Tensor | None, epoch: Tensor) -> Fields:
        """Lets another backend work inside tf.data."""
        specs, tensors = tree.flatten(self.specs), tree.flatten(self.used)
        counts = [value for value in (seed, epoch) if value is not None]

        def run(*arrays: np.ndarray) -> list[np.ndarray]:
            used = tree.pack_sequence_as(self.used, arrays[: len(tensors)])
            seed, epoch = (*arrays[len(tensors) :], None, None)[:2]
            with keras.device("cpu:0"):
                draws = None if seed is None else Draws(self._layer._generator, seed)
                results = tree.flatten(self.run(used, draws, epoch))
            return [np.asarray(r, s.dtype) for r, s in zip(results, specs, strict=True)]

        results = tf.numpy_function(run, tensors + counts, [s.dtype for s in specs])
        pairs = zip(tree.flatten(results), specs, strict=True)
        results = [tf.ensure_shape(result, spec.shape) for result, spec in pairs]
        return tree.pack_sequence_as(self.specs, results)

    def tensors(self, used: Fields) -> Fields:
        """`used`, or arrays that stand for it, as tensors with a batch axis."""
        used = tree.map_structure(ops.convert_to_tensor, used)
        return tree.map_structure(lambda one: one[None], used) if self._single else used

    def batch(self, used: Fields, epoch: Tensor | None) -> Batch:
        """Reads those tensors. Their values can be checked outside a model only."""
        layer, check = self._layer, not self._in_model
        pixels = used[IMAGES]
        if self._has_size:
            pixels = self._channels_last(pixels)
        else:
            count, *sides = ops.shape(pixels)
            pixels = ops.reshape(pixels, (count, 1, math.prod(sides), 1))
        batch = Batch(
            pixels,
            layer.value_range,
            keys=used.get(_element.KEYS),
            epoch=epoch,
            is_image=self.is_image,
            range_is_given=layer._given_range is not None,
            channels_first=self._first,
            in_model=self._in_model,
        )
        if MASKS in used:
            masks = self._channels_last(used[MASKS])
            if check:
                for mine, theirs in zip(ops.shape(masks)[1:3], batch.size, strict=True):
                    message = "A mask differs in size from its image."
                    tensorflow_glue.require(mine == theirs, message)
            mask_fill = layer.mask_fill or 0
            masks, fill = _targets.read_masks(masks, mask_fill, self._in_model)
            batch = batch.replace(masks=masks, mask_fill=fill)
        if BOXES in used:
            form = str(layer.bounding_box_format)
            boxes = _targets.read_boxes(used[BOXES], form, batch.size, check)
            batch = batch.replace(boxes=boxes)
        if LABELS in used:
            mixer = str(layer._find(Trait.MIXES_LABELS))
            labels = for_mixing(used[LABELS], layer.num_classes, mixer, check)
            batch = batch.replace(labels=labels)
        if WEIGHTS in used:
            batch = batch.replace(weights=ops.cast(used[WEIGHTS], "float32"))
        return batch

    def _channels_last(self, values: Tensor) -> Tensor:
        if len(values.shape) == 3:
            return values[..., None]
        return ops.transpose(values, (0, 2, 3, 1)) if self._first else values

    def _as_given(self, values: Tensor, given: Tensor) -> Tensor:
        if not self._has_size:
            return ops.reshape(values, ops.shape(given))
        if len(given.shape) == 3:
            return values[..., 0]
        return ops.transpose(values, (0, 3, 1, 2)) if self._first else values

    def results(self, batch: Batch, used: Fields) -> Fields:
        """The fields of `specs`, from what became of this adapter's batch."""
        result = {IMAGES: self._as_given(batch.pixels, used[IMAGES])}
        if batch.masks is not None:
            result[MASKS] = self._as_given(batch.masks.pixels, used[MASKS])
        if batch.boxes is not None and BOXES in self.specs:
            form = str(self._layer.bounding_box_format)
            given = used[BOXES]
            result[BOXES] = _targets.write_boxes(batch.boxes, given, form, batch.size)
        for name, value in ((LABELS, batch.labels), (WEIGHTS, batch.weights)):
            if value is not None:
                result[name] = value

        def finish(value: Tensor, spec: Tensor) -> Tensor:
            value = value[0] if self._single else value
            narrowed = spec.dtype.endswith("64") and not tensorflow_glue.is_backend()
            return value if narrowed else ops.cast(value, spec.dtype)

        return tree.map_structure(finish, result, self.specs)


def merged(fields: Fields, results: Mapping[str, Any]) -> Fields:
    """A copy of `fields` with the results in their places."""
    boxes = {BOXES: {**fields[BOXES], **results[BOXES]}} if BOXES in results else {}
    return {**fields, **results, **boxes}
