"""The tf.data pipeline behind `layer.stream`."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.data import epochs, source, to_tf_data
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import _batching, _inputs, _reading
from keras_hidden.augment._engine._class_weight import Weigher
from keras_hidden.augment._engine._files import _readers
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._engine._halves import Halves
from keras_hidden.augment._engine._roles import (
    IMAGES,
    LABELS,
    MASKS,
    PICTURES,
    Fields,
)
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
        self._layer, self._roles = layer, layer._roles
        self._shuffle = checks.flag("shuffle", shuffle)
        self._training = checks.flag("training", training)
        self._drop_remainder = checks.flag("drop_remainder", drop_remainder)
        self._batch_size = None if batch_size is None else checks.batch_size(batch_size)
        if shuffle and not training:
            raise ValueError("With `training=False` nothing is random; drop `shuffle`.")
        self._any_rank = layer._takes_any_rank()
        self._channels_first = layer.data_format == "channels_first"
        self._class_weight = class_weight or {}
        self._weigher = Weigher(layer, class_weight)
        self._follows_epochs = training and bool(layer._find(Trait.FOLLOWS_EPOCHS))
        key, is_seeded = layer._make_key(), bool(layer._seeds)
        self._passes = epochs.Epochs(key, is_seeded, self._follows_epochs)

    @tensorflow_glue.without_autograph
    def build(self, data: Any) -> tf.data.Dataset:
        batch_size: int | None = self._batch_size or _BATCH_SIZE
        if isinstance(data, ImageFiles):
            count, result = len(data), self._from_files(data)
        elif source.is_arrays(data):
            fields, count = _reading.array_fields(data, self._roles, self._any_rank)

            def augment(rows: Tensor, seed: Tensor, epoch: Tensor) -> Any:
                return self._augment(data, to_tf_data.take(fields, rows), seed, epoch)

            result = self._map(self._rows(count), augment)
        else:
            batch_size, count = self._batch_size, Source(data).count
            result = self._from_dataset(_reading.as_dataset(data, self._roles))
        if self._drop_remainder:
            result = _with_known_size(result, count, batch_size)
        result = self._passes.finish(result, training=self._training)
        epochs.positions(self._layer).extend(epochs.positions(result))
        return result

    def _rows(self, count: int) -> tf.data.Dataset:
        size = self._batch_size or _BATCH_SIZE
        return self._passes.rows(count, size, self._shuffle, self._drop_remainder)

    def _batch(self, data: tf.data.Dataset, size: int) -> tf.data.Dataset:
        return _batching.batch(data, size, self._roles, self._drop_remainder)

    def _map(
        self, numbered: tf.data.Dataset, function: Callable[..., Any]
    ) -> tf.data.Dataset:
        """Maps `function(element, seed, epoch)`; outside training both are `None`."""
        if self._training:
            return epochs.map_seeded(numbered, function)
        return epochs.map_seeded(numbered, lambda one, *_: function(one, None, None))

    def _augment(self, form: Any, fields: Fields, seed: Tensor, epoch: Tensor) -> Any:
        """Gives an element in the `form` that the data came in."""
        fields = _inputs.augment(self._layer, self._weigher.before(fields), seed, epoch)
        return self._roles.join(form, self._weigher.after(fields))

    def _run_tail(self, halves: Halves, fields: Fields, *now: Tensor) -> Fields:
        return self._weigher.after(halves.run_tail(self._weigher.before(fields), *now))

    def _from_dataset(self, data: tf.data.Dataset) -> tf.data.Dataset:
        epochs.refuse_shuffle(self._shuffle)
        if self._follows_epochs and data.cardinality() == source.ENDLESS:
            raise ValueError(
                "A schedule needs epochs, but this dataset never ends. Call `repeat()` "
                "on the stream, not before it."
            )
        spec = self._roles.split(data.element_spec)[IMAGES]
        if self._batch_size is not None and self._is_batched(spec):
            raise ValueError(
                "`batch_size` was given, but the dataset is batched already: its "
                f"images have shape {spec.shape}. Leave `batch_size` out, or for "
                "clips and volumes give the layer `roles`."
            )
        if _reading.is_encoded(spec):
            return self._from_encoded(data, self._is_batched(spec))
        if self._batch_size is not None:
            if not spec.shape.is_fully_defined():
                return self._from_examples(data, spec.shape)
            data = self._batch(data, self._batch_size)
        return self._map(
            self._passes.beside(data),
            lambda one, *now: self._augment(one, self._roles.split(one), *now),
        )

    def _is_batched(self, spec: tf.TensorSpec) -> bool:
        shape = spec.shape
        if _reading.is_encoded(spec):
            return shape.rank == 1
        if self._roles.is_given:
            return shape.rank == self._roles.rank + 1
        if not self._any_rank:
            return shape.rank == 4
        # Rank 4 may also be a clip. Then only an unknown first axis shows a batch.
        return bool(shape.rank) and shape[0] is None and shape[1:].is_fully_defined()

    def _from_examples(
        self, data: tf.data.Dataset, shape: tf.TensorShape
    ) -> tf.data.Dataset:
        """Decoded examples whose sizes may differ."""
        axes, rank = PICTURES[self._roles.kind], self._roles.rank
        size: Shape = (None,) * axes
        if shape.rank == rank:
            size = tuple(
                shape[-axes:] if self._channels_first else shape[-axes - 1 : -1]
            )
        halves, padding = Halves.of(self._layer, size), _batching.Padding()
        has_channels = shape.rank != rank or shape[0 if self._channels_first else -1]
        if shape.rank is None or not has_channels:
            halves = Halves(self._layer, [self._layer], [])  # Its own checks refuse it.

        def head(element: Any, seed: Tensor, epoch: Tensor) -> Any:
            fields = halves.run_head(self._roles.split(element), seed, epoch)
            return padding.before(fields), seed, epoch

        @tensorflow_glue.without_autograph
        def tail(fields: Fields, seeds: Tensor, epoch: Tensor) -> Any:
            now = (seeds[0], epoch[0]) if self._training else (None, None)
            fields = self._run_tail(halves, padding.after(fields), *now)
            return self._roles.join(data.element_spec, fields)

        examples = self._map(self._passes.beside(data), head)
        batches = _batching.stacked(examples, self._batch_size, self._drop_remainder)
        return batches.map(tail, tf.data.AUTOTUNE, deterministic=True)

    def _from_encoded(self, data: tf.data.Dataset, is_batched: bool) -> tf.data.Dataset:
        template, shape = data.element_spec, (None, None, 3)
        if self._roles.kind != "image":
            raise ValueError(
                f"A {self._roles.kind} cannot be encoded. Decode it first."
            )
        halves = Halves.of(self._layer, shape[:2])
        stays_single = not is_batched and self._batch_size is None
        mixer = self._training and self._layer._find(Trait.MIXES_EXAMPLES)
        if stays_single and mixer:
            raise ValueError(
                f"{mixer} mixes the examples of a batch. Pass `batch_size`."
            )

        def augment(element: Any, seed: Tensor, epoch: Tensor) -> Any:
            fields = self._roles.split(element)
            images = _readers.for_strings(fields.pop(IMAGES))
            fields = halves.read_through_head(images, {}, fields, shape, seed, epoch)
            fields = self._run_tail(halves, fields, seed, epoch)
            if stays_single:
                fields = tf.nest.map_structure(lambda batch: batch[0], fields)
            return self._roles.join(template, fields)

        if not is_batched:
            data = self._batch(data, self._batch_size or 1)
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
        if (
            classes
            and files.labels is not None
            and max(self._class_weight, default=0) >= classes
        ):
            rule = f"for the class ids 0 to {classes - 1}"
            raise checks.invalid("class_weight", rule, self._class_weight)
        images = _readers.for_index(files._images)
        form, mask_key, label_key = _reading.form_of_files(files, self._roles)
        masks = {mask_key: _readers.for_index(files._masks)} if files._masks else {}
        labels = {}
        if files.labels is not None:
            labels[label_key] = to_tf_data.Rows.of(files.labels)

        def augment(rows: Tensor, seed: Tensor, epoch: Tensor) -> Any:
            readers = images(rows), {key: one(rows) for key, one in masks.items()}
            others = to_tf_data.take(labels, rows)
            fields = halves.read_through_head(*readers, others, shape, seed, epoch)
            fields = self._run_tail(halves, fields, seed, epoch)
            if masks and not labels and not self._roles.is_given:
                fields = {**fields, LABELS: fields[MASKS]}
            return self._roles.join(form, fields)

        return self._map(self._rows(len(files)), augment)


def _check_sizes(files: ImageFiles, halves: Halves) -> None:
    """Refuses now, and by a file's name, what would fail in the middle of an epoch."""
    sizes, paths = files._images.sizes, files._images.paths
    for row in sizes.argmin(axis=0):
        try:
            halves.size_after_head(tuple(sizes[row].tolist()))
        except ValueError as error:
            raise ValueError(f"For {paths[row]}: {error}") from None


def _with_known_size(
    batches: tf.data.Dataset, count: int, size: int | None
) -> tf.data.Dataset:
    """For the whole batches of `count` examples, puts their size into the shapes."""
    if size is None:
        raise ValueError(
            "`drop_remainder` needs `batch_size` and an unbatched dataset. Or batch it "
            "yourself, with `dataset.batch(size, drop_remainder=True)`."
        )
    if 0 <= count < size:
        rule = f"at most the {count} examples, with `drop_remainder`"
        raise checks.invalid("batch_size", rule, size)

    def sized(part: Any) -> Any:
        has_rows = isinstance(part, tf.Tensor) and bool(part.shape.rank)
        return tf.ensure_shape(part, (size, *part.shape[1:])) if has_rows else part

    return _batching.mapped_parts(batches, sized)
