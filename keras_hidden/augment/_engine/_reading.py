"""Reads what `stream` takes as fields, before any augmentation."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import epochs, ranges, to_tf_data
from keras_hidden._core.data.source import Source, is_arrays
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _batching, _element
from keras_hidden.augment._engine._files import _readers
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._engine._roles import (
    BOX_LABELS,
    BOXES,
    IMAGES,
    LABELS,
    MASKS,
    PLANES,
    Fields,
    Roles,
    having,
)


def is_encoded(spec: Any) -> bool:
    is_text = isinstance(spec, tf.TensorSpec) and spec.dtype == tf.string
    return is_text and spec.shape.rank in (0, 1)


def array_fields(data: Any, roles: Roles, any_rank: bool) -> tuple[Fields, int]:
    """The fields of arrays, as `Rows`, and the number of examples."""
    if roles.is_given:
        fields = roles.split(_batching.with_objects_padded(roles, data))
        source = Source({key: one for key, one in fields.items() if one is not None})
        images = source.data[IMAGES]
    else:
        source = Source(_batching.with_objects_padded(roles, data))
        images = roles.split(source.data)[IMAGES]
    if isinstance(images, list) and len(images) == 1:
        (images,) = images
    if not hasattr(images, "shape"):
        raise TypeError(
            f"The images in `data` must be one array. Received: {type(images)}. Stack "
            "them with `np.stack`, and pass `(images, labels)` as a tuple. Those that "
            "differ in size come from `ImageFiles` or a `tf.data.Dataset`."
        )
    shape = tuple(images.shape)
    if len(shape) == 1 and shape[0] and isinstance(images[0], str | os.PathLike):
        raise TypeError(
            "`data` has a path where images belong. Use `ImageFiles(paths, labels)`, "
            "or `ImageFiles.from_directory(folder)`."
        )
    ranges.check_dtype(images.dtype, with_16_bits=True)
    any_rank = any_rank and not roles.is_given
    if (len(shape) < 2 if any_rank else len(shape) != roles.rank + 1) or not shape[0]:
        rank = "2 or more" if any_rank else roles.rank + 1
        raise ValueError(
            f"An array to stream must have rank {rank} and at least one {roles.kind}. "
            f"Received: shape={shape}. Grey images need a channel axis, "
            "`images[..., None]`, and clips, volumes and series `roles`."
        )
    rows, count = source.rows()
    return (fields | rows if roles.is_given else roles.split(rows)), count


def as_dataset(data: Any, roles: Roles) -> tf.data.Dataset:
    """Any batch from Python may have another number of boxes."""

    def prepare(batch: Any) -> Any:
        batch = tuple(batch) if isinstance(batch, list) else batch
        return _batching.with_objects_padded(roles, batch)

    def loosen(specs: Any) -> Any:
        fields = roles.split(specs)
        for key, spec in having(fields, BOXES, BOX_LABELS).items():
            shape = list(spec.shape)
            shape[-2 if key == BOXES else -1] = None
            fields[key] = tf.TensorSpec(shape, spec.dtype)
        return roles.join(specs, fields)

    return Source(data).dataset(prepare, loosen)


def form_of_files(files: ImageFiles, roles: Roles) -> tuple[Any, str, str]:
    """The structure of their examples, and the keys of their masks and labels."""
    has_masks, has_labels = bool(files._masks), files.labels is not None
    if not roles.is_given:
        if has_masks and has_labels:
            return (
                dict.fromkeys(("images", "labels", "segmentation_masks")),
                MASKS,
                LABELS,
            )
        return ((IMAGES, LABELS) if has_masks or has_labels else IMAGES), MASKS, LABELS
    if roles.kind == IMAGES and not (has_masks or has_labels):
        return np.empty(0), MASKS, LABELS  # A picture alone, as for prediction.
    masks = [role for role in roles.leaves if role in PLANES]
    labels = [role for role in roles.leaves if role in (LABELS, "value", "keep")]
    counts = len(masks), len(labels), len(roles.leaves)
    if roles.kind != IMAGES or counts != (
        has_masks,
        has_labels,
        1 + has_masks + has_labels,
    ):
        own = (IMAGES, *[MASKS] * has_masks, *[LABELS] * has_labels)
        raise ValueError(f"These files have the parts {own}, but `roles` is {roles}.")
    keys = roles.split(roles.structure)
    label_key = next((key for key, role in keys.items() if role in labels), LABELS)
    return roles.structure, (*masks, MASKS)[0], label_key


@tensorflow_glue.without_autograph
def unaugmented(
    data: Any, roles: Roles, batch_size: int, channels_first: bool
) -> tf.data.Dataset:
    """Fields. Arrays come in batches, and files and encoded images one by one."""

    def first_of(reader: _readers.Reader) -> Tensor:
        pixels = reader.one_by_one()(0)
        return tf.transpose(pixels, (2, 0, 1)) if channels_first else pixels

    if isinstance(data, ImageFiles):
        _, mask_key, label_key = form_of_files(data, roles)
        readers = {IMAGES: _readers.for_index(data._images)}
        if data._masks:
            readers[mask_key] = _readers.for_index(data._masks)

        @tensorflow_glue.without_autograph
        def read(row: Tensor, label: Tensor | None) -> Fields:
            fields = {name: first_of(one(row[None])) for name, one in readers.items()}
            return {**fields, label_key: label}

        # The first files would all be of one class.
        rows = np.random.RandomState(0).permutation(len(data))
        labels = None if data.labels is None else data.labels[rows]
        examples = tf.data.Dataset.from_tensor_slices((rows, labels))
        return examples.map(read, tf.data.AUTOTUNE)

    if not is_arrays(data):
        data = as_dataset(data, roles)
        spec = roles.split(data.element_spec)[IMAGES]

        @tensorflow_glue.without_autograph
        def split(*parts: Any) -> Fields:
            fields = roles.split(parts if parts[1:] else parts[0])
            if is_encoded(spec):
                fields[IMAGES] = first_of(_readers.for_strings(fields[IMAGES][None]))
            return fields

        return (data.unbatch() if is_encoded(spec) and spec.shape.rank else data).map(
            split
        )
    fields = roles.split(data)
    if len(_element.shape_of(fields[IMAGES])) == roles.rank:
        if not roles.is_given:
            _element.check_channel_axis(fields, channels_first)
        return tf.data.Dataset.from_tensors(_batching.padded_objects(fields, ()))
    fields, count = array_fields(data, roles, any_rank=False)
    rows = epochs.Epochs(0).rows(count, batch_size, order=False)
    return rows.map(
        tensorflow_glue.without_autograph(lambda r, _: to_tf_data.take(fields, r))
    )
