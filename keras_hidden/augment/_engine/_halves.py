"""Runs an augmentation on images that differ in size, and so cannot be batched yet.

The layer is cut in two. Its head sees single images, up to the crop that gives them one
size. Its tail sees batches.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, Self

import keras
import numpy as np
from keras import ops

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import ranges
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element, _inputs, _roles, _targets
from keras_hidden.augment._engine._files._readers import Reader
from keras_hidden.augment._engine._roles import (
    BOXES,
    IMAGES,
    KEYS,
    SHARES,
    Fields,
    having,
)
from keras_hidden.augment._engine._traits import Trait
from keras_hidden.augment.kernels import _images

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation


def _derived(seed: Tensor, purpose: int) -> Tensor:
    """A stream counts both numbers of a seed up together, so it never meets this."""
    return seed + tf.constant([0, purpose * 2**29], seed.dtype)


def _is_crop(layers: list[Augmentation]) -> bool:
    return len(layers) == 1 and Trait.CROPS in layers[0]._traits()


class Halves:
    """The two parts of a layer. Without a seed, they do what inference does.

    Args:
        layer: The whole.
        head, tail: Its members, in order. Either list may be empty.

    Attributes:
        crop: The head, if that is nothing but a `Crop`.
    """

    def __init__(
        self, layer: Augmentation, head: list[Augmentation], tail: list[Augmentation]
    ) -> None:
        self._layer = layer
        # Made now: a layer has variables, and tf.data would trace twice for them.
        self._head = layer._joined(head) if head else None
        self._tail = layer._joined(tail) if tail else None
        self.crop: Any = head[0] if _is_crop(head) else None

    @classmethod
    def of(cls, layer: Augmentation, size: Shape) -> Self:
        """Cuts the layer for images of a size that may be unknown."""
        head, tail = layer._split(size)
        if None in size or _is_crop(head):
            return cls(layer, head, tail)
        return cls(layer, [], [layer])

    def size_after_head(self, size: Shape) -> Shape:
        return size if self._head is None else self._head._output_size(size)

    def run_head(self, fields: Fields, seed: Tensor | None, epoch: Tensor) -> Fields:
        if self._head is None:
            return fields
        if seed is not None and self._head._find(Trait.SHARES_COIN):
            shape = tf.shape(fields[IMAGES])[: -self._layer._roles.rank]
            key_seed = _derived(seed, 1)
            keys = tf.random.stateless_uniform(shape, key_seed, 0, 2**30, tf.int32)
            fields = {**fields, KEYS: keys}
        if self._layer.min_box_visibility and fields.get(BOXES) is not None:
            boxes = tf.shape(_targets.padded(fields[BOXES]))[:-1]
            fields = {**fields, SHARES: tf.ones(boxes)}
        own_seed = None if seed is None else _derived(seed, 2)
        return _inputs.augment(self._head, fields, own_seed, epoch)

    def run_tail(self, fields: Fields, seed: Tensor | None, epoch: Tensor) -> Fields:
        if self._tail is not None:
            fields = _inputs.augment(self._tail, fields, seed, epoch)
        return {
            name: value for name, value in fields.items() if name not in (KEYS, SHARES)
        }

    def read_through_head(
        self,
        images: Reader,
        masks: dict[str, Reader],
        others: Fields,
        shape: Shape,
        seed: Tensor | None,
        epoch: Tensor,
    ) -> Fields:
        """Decodes a batch of images of `shape`, and gives what the head makes of it."""
        spatial = (*_roles.PICTURES, *_roles.PLANES, *_roles.OBJECTS)
        weights = having(others, _roles.WEIGHTS).values()
        has_targets = bool(masks or having(others, *spatial))
        has_targets = has_targets or any(len(_element.shape_of(w)) > 2 for w in weights)
        if self.crop is not None and self.crop.border == "fill" and not has_targets:
            windows = self._windows(images.sizes, seed, epoch)
            size, fill_value = self.crop._output_size(shape[:2]), self.crop.fill_value
            interpolation = self.crop.interpolation
            if not self._layer._roles.is_given:
                _element.warn_of_unmoved_parts(others, 1, self.crop._label())
        elif self._head is None and not masks and None not in shape:
            windows, size, fill_value = images.whole_windows(), shape[:2], None
            interpolation = "bilinear"
        else:
            return images.naming_bad_files(
                lambda: self._one_by_one(images, masks, others, shape, seed, epoch)
            )
        fill = _images.fill_values(fill_value, ranges.UINT8_RANGE, shape[2], True)
        pixels = images.naming_bad_files(
            lambda: images.crops(windows, size, fill, interpolation)
        )
        return {**others, IMAGES: self._in_data_format(pixels)}

    def _windows(self, sizes: Tensor, seed: Tensor | None, epoch: Tensor) -> Tensor:
        arguments = [sizes] if seed is None else [sizes, _derived(seed, 2), epoch]
        if tensorflow_glue.is_backend():
            return self.crop._windows_of_files(*arguments)

        def on_the_host(*arrays: np.ndarray) -> np.ndarray:
            with keras.device("cpu:0"):
                return np.asarray(self.crop._windows_of_files(*map(ops.array, arrays)))

        windows = tf.numpy_function(on_the_host, arguments, tf.float32)
        return tf.ensure_shape(windows, (None, 4))

    def _one_by_one(
        self,
        images: Reader,
        masks: dict[str, Reader],
        others: Fields,
        shape: Shape,
        seed: Tensor | None,
        epoch: Tensor,
    ) -> Fields:
        count = tf.shape(images.sizes)[0]
        readers = {IMAGES: (images.one_by_one(), shape)}
        for key, reader in masks.items():
            readers[key] = (reader.one_by_one(), (*shape[:2], 1))
        seeds = None
        if seed is not None:
            seeds = tf.random.stateless_uniform(
                (count, 2), _derived(seed, 3), 0, 2**30, tf.int64
            )

        @tensorflow_glue.without_autograph
        def one(place: Tensor, own_seed: Tensor | None, fields: Fields) -> Fields:
            for name, (read, own_shape) in readers.items():
                pixels = tf.ensure_shape(read(place), own_shape)
                fields = {**fields, name: self._in_data_format(pixels)}
            fields = self.run_head(fields, own_seed, epoch)
            # The files' masks have the size of their images.
            sides = list(fields[IMAGES].shape)
            sides[-1 if self._layer.data_format == "channels_last" else 0] = 1
            return fields | {key: tf.ensure_shape(fields[key], sides) for key in masks}

        rows = tf.data.Dataset.from_tensor_slices((tf.range(count), seeds, others))
        length = tf.cast(count, tf.int64)
        # `take` keeps tf.data from fusing the other two, which fails inside a function
        # if the map has state.
        return rows.map(one).take(length).batch(length).get_single_element()

    def _in_data_format(self, pixels: Tensor) -> Tensor:
        if self._layer.data_format == "channels_last":
            return pixels
        order = (2, 0, 1) if pixels.shape.rank == 3 else (0, 3, 1, 2)
        return tf.transpose(pixels, order)
