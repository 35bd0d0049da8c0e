"""The tf.data pipeline behind `layer.stream`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import epochs, ranges, source, to_tf_data
from keras_hidden._core.data.labels import class_weights
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _element, _inputs
from keras_hidden.augment._engine._element import IMAGES, LABELS, MASKS, WEIGHTS
from keras_hidden.augment._engine._files import _readers
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._engine._halves import Halves
from keras_hidden.augment._engine._inputs import Fields
from keras_hidden.augment._engine._traits import Trait

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation

_BATCH_SIZE = 32


class Pipeline:
    """The checked options of `stream`, and a way to build it for each kind of data."""

    def __init__(
        self,
        layer: Augmentation,
        batch_size: int | None,
        shuffle: bool,
        training: bool,
        class_weight: Mapping[int, float] | None,
        drop_remainder: bool,
    ) -> None:
        self._layer = layer
        self._shuffle = checks.flag("shuffle", shuffle)
        self._training = checks.flag("training", training)
        self._drop_remainder = checks.flag("drop_remainder", drop_remainder)
        self._batch_size = None if batch_size is None else checks.batch_size(batch_size)
        if shuffle and not training:
            raise ValueError("With `training=False` nothing is random; drop `shuffle`.")
        self._any_rank = layer._takes_any_rank()
        self._channels_first = layer.data_format == "channels_first"
        self._class_weight = class_weight or {}
        self._weights = None if class_weight is None else _weight_table(class_weight)
        self._passes = epochs.Epochs(layer._make_key(), bool(layer._seeds))

    def _weigh(self, fields: Fields) -> Fields:
        """Turns `class_weight` into sample weights."""
        if self._weights is None:
            return fields
        if not tf.is_tensor(fields.get(LABELS)):
            raise ValueError("`class_weight` needs data with one tensor of labels.")
        is_single = _element.is_single(fields, self._any_rank, self._channels_first)
        weights = class_weights(fields[LABELS], self._weights, 0 if is_single else 1)
        if fields.get(WEIGHTS) is not None:
            given = tf.cast(fields[WEIGHTS], "float32")
            weights = given * tf.reshape(weights, tf.shape(given))
        return {**fields, WEIGHTS: weights}

    @tensorflow_glue.without_autograph
    def build(self, data: Any) -> tf.data.Dataset:
        batch_size: int | None = self._batch_size or _BATCH_SIZE
        if isinstance(data, ImageFiles):
            count, result = len(data), self._from_files(data)
        elif (given := Source(data)).is_arrays:
            fields, count = array_fields(given, self._any_rank)

            def augment(rows: Tensor, seed: Tensor, epoch: Tensor) -> Any:
                return self._augment(data, to_tf_data.take(fields, rows), seed, epoch)

            result = self._map(self._rows(count), augment)
        else:
            batch_size, count = self._batch_size, given.count
            result = self._from_dataset(given.dataset())
        if self._drop_remainder:
            result = _whole_batches(result, count, batch_size)
        result = self._passes.finish(result, training=self._training)
        epochs.positions(self._layer).extend(epochs.positions(result))
        return result

    def _rows(self, count: int) -> tf.data.Dataset:
        return self._passes.rows(count, self._batch_size or _BATCH_SIZE, self._shuffle)

    def _map(
        self, numbered: tf.data.Dataset, function: Callable[..., Any]
    ) -> tf.data.Dataset:
        """Maps `function(element, seed, epoch)`; outside training both are `None`."""
        if self._training:
            return epochs.map_seeded(numbered, function)
        return epochs.map_seeded(numbered, lambda one, *_: function(one, None, None))

    def _augment(self, form: Any, fields: Fields, seed: Tensor, epoch: Tensor) -> Any:
        """Gives an element in the `form` that the data came in."""
        fields = _inputs.augment(self._layer, self._weigh(fields), seed, epoch)
        return _element.join(form, fields)

    def _from_dataset(self, data: tf.data.Dataset) -> tf.data.Dataset:
        epochs.refuse_shuffle(self._shuffle)
        follows_epochs = self._training and self._layer._find(Trait.FOLLOWS_EPOCHS)
        if follows_epochs and data.cardinality() == source.ENDLESS:
            raise ValueError(
                "A schedule needs epochs, but this dataset never ends. Call `repeat()` "
                "on the stream, not before it."
            )
        spec = _element.split(data.element_spec)[IMAGES]
        if self._batch_size is not None and self._is_batched(spec):
            raise ValueError(
                "`batch_size` was given, but the dataset is batched already: its "
                f"images have shape {spec.shape}. Leave `batch_size` out."
            )
        if is_encoded(spec):
            return self._from_encoded(data, self._is_batched(spec))
        if self._batch_size is not None:
            if not spec.shape.is_fully_defined():
                return self._from_examples(data, spec.shape)
            data = data.batch(self._batch_size)
        return self._map(
            self._passes.beside(data),
            lambda one, *now: self._augment(one, _element.split(one), *now),
        )

    def _is_batched(self, spec: tf.TensorSpec) -> bool:
        shape = spec.shape
        if is_encoded(spec):
            return shape.rank == 1
        if not self._any_rank:
            return shape.rank == 4
        # Rank 4 may also be a clip. Then only an unknown first axis shows a batch.
        return bool(shape.rank) and shape[0] is None and shape[1:].is_fully_defined()

    def _from_examples(
        self, data: tf.data.Dataset, shape: tf.TensorShape
    ) -> tf.data.Dataset:
        """Decoded examples whose sizes may differ."""
        size: Shape = (None, None)
        if shape.rank == 3:
            size = tuple(shape[1:] if self._channels_first else shape[:2])
        halves = Halves.of(self._layer, size)
        if shape.rank is None or (shape.rank == 3 and None not in size):
            halves = Halves(self._layer, [self._layer], [])  # Its own checks refuse it.

        def head(element: Any, seed: Tensor, epoch: Tensor) -> Any:
            return halves.run_head(_element.split(element), seed, epoch), seed, epoch

        @tensorflow_glue.without_autograph
        def tail(fields: Fields, seeds: Tensor, epoch: Tensor) -> Any:
            now = (seeds[0], epoch[0]) if self._training else (None, None)
            fields = halves.run_tail(self._weigh(fields), *now)
            return _element.join(data.element_spec, fields)

        batches = self._map(self._passes.beside(data), head).batch(self._batch_size)
        return batches.map(tail, tf.data.AUTOTUNE, deterministic=True)

    def _from_encoded(self, data: tf.data.Dataset, is_batched: bool) -> tf.data.Dataset:
        template, shape = data.element_spec, (None, None, 3)
        halves = Halves.of(self._layer, shape[:2])
        stays_single = not is_batched and self._batch_size is None
        mixer = self._training and self._layer._find(Trait.MIXES_EXAMPLES)
        if stays_single and mixer:
            raise ValueError(
                f"{mixer} mixes the examples of a batch. Pass `batch_size`."
            )

        def augment(element: Any, seed: Tensor, epoch: Tensor) -> Any:
            fields = _element.split(element)
            images = _readers.for_strings(fields.pop(IMAGES))
            fields = halves.read_through_head(images, None, fields, shape, seed, epoch)
            fields = halves.run_tail(self._weigh(fields), seed, epoch)
            if stays_single:
                fields = tf.nest.map_structure(lambda batch: batch[0], fields)
            return _element.join(template, fields)

        data = data if is_batched else data.batch(self._batch_size or 1)
        return self._map(self._passes.beside(data), augment)

    def _from_files(self, files: ImageFiles) -> tf.data.Dataset:
        size: Shape = files._common_size() or (None, None)
        halves, shape = Halves.of(self._layer, size), (*size, files.channels)
        _check_sizes(files, halves)
        needs_one_size = self._batch_size != 1 and len(files) > 1
        if needs_one_size and None in halves.size_after_head(size):
            raise ValueError(
                f"The images differ in size ({files._describe_sizes()}), so they "
                "cannot be batched. Start with `RandomResizedCrop`, `Resize` or "
                "`RandomCrop`."
            )
        classes = len(files.class_names or ())
        if classes and max(self._class_weight, default=0) >= classes:
            rule = f"for the class ids 0 to {classes - 1}"
            raise checks.invalid("class_weight", rule, self._class_weight)
        images = _readers.for_index(files._images)
        masks = files._masks and _readers.for_index(files._masks)
        labels = {}
        if files.labels is not None:
            labels[LABELS] = to_tf_data.Rows.of(files.labels)

        def augment(rows: Tensor, seed: Tensor, epoch: Tensor) -> Any:
            readers = images(rows), masks(rows) if masks else None
            others = to_tf_data.take(labels, rows)
            fields = halves.read_through_head(*readers, others, shape, seed, epoch)
            fields = halves.run_tail(self._weigh(fields), seed, epoch)
            if masks:
                return fields if labels else (fields[IMAGES], fields[MASKS])
            return _element.join((IMAGES,), fields) if labels else fields[IMAGES]

        return self._map(self._rows(len(files)), augment)


def _weight_table(class_weight: Any) -> np.ndarray:
    """The weight of each class id, and a last one for all higher ids."""
    if not isinstance(class_weight, Mapping) or not class_weight:
        rule = "a dict from class ids to weights"
        raise checks.invalid("class_weight", rule, class_weight)
    ids = [checks.integer("class_weight key", key, 0, 10**7) for key in class_weight]
    table = np.ones(max(ids) + 2, "float32")
    table[ids] = [checks.number(f"class_weight[{i}]", class_weight[i], 0) for i in ids]
    return table


def is_encoded(spec: Any) -> bool:
    is_text = isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string
    return is_text and spec.shape.rank in (0, 1)


def _check_sizes(files: ImageFiles, halves: Halves) -> None:
    """Refuses now, and by a file's name, what would fail in the middle of an epoch."""
    sizes, paths = files._images.sizes, files._images.paths
    for row in sizes.argmin(axis=0):
        try:
            halves.size_after_head(tuple(sizes[row].tolist()))
        except ValueError as error:
            raise ValueError(f"For {paths[row]}: {error}") from None


def _whole_batches(
    batches: tf.data.Dataset, count: int, size: int | None
) -> tf.data.Dataset:
    """Leaves out the short batch of `count` examples, and makes the size known."""
    if size is None:
        raise ValueError(
            "`drop_remainder` needs `batch_size` and an unbatched dataset. Or batch it "
            "yourself, with `dataset.batch(size, drop_remainder=True)`."
        )
    if 0 <= count < size:
        rule = f"at most the {count} examples, with `drop_remainder`"
        raise checks.invalid("batch_size", rule, size)
    is_tuple = isinstance(batches.element_spec, tuple)

    @tensorflow_glue.without_autograph
    def is_full(*parts: Any) -> Tensor:
        element = parts if is_tuple else parts[0]
        return tf.shape(_element.split(element)[IMAGES])[0] == size

    def sized(part: Any) -> Any:
        if not isinstance(part, tf.Tensor) or not part.shape.rank:
            return part
        return tf.ensure_shape(part, (size, *part.shape[1:]))

    @tensorflow_glue.without_autograph
    def with_size(*parts: Any) -> Any:
        return tf.nest.map_structure(sized, parts if is_tuple else parts[0])

    result = batches.filter(is_full).map(with_size)
    if count == tf.data.UNKNOWN_CARDINALITY:
        return result
    return epochs.with_length(result, count // size if count >= 0 else source.ENDLESS)


def array_fields(data: Source, any_rank: bool) -> tuple[Fields, int]:
    """The fields of arrays, as `Rows`, and the number of examples."""
    images = _element.split(data.data)[IMAGES]
    if isinstance(images, list) and len(images) == 1:
        (images,) = images
    if not hasattr(images, "shape"):
        raise TypeError(
            f"The images in `data` must be one array. Received: {type(images)}. Stack "
            "them with `np.stack`, and pass `(images, labels)` as a tuple."
        )
    shape = tuple(images.shape)
    if len(shape) == 1 and shape[0] and isinstance(images[0], str | os.PathLike):
        raise TypeError(
            "`data` has a path where images belong. Use `ImageFiles(paths, labels)`, "
            "or `ImageFiles.from_directory(folder)`."
        )
    ranges.check_dtype(images.dtype)
    if (len(shape) < 2 if any_rank else len(shape) != 4) or not shape[0]:
        raise ValueError(
            f"An array to stream must have rank {'2 or more' if any_rank else 4} and "
            f"at least one image. Received: shape={shape}. Grey images need a channel "
            "axis: `images[..., None]`."
        )
    rows, count = data.rows()
    return _element.split(rows), count
