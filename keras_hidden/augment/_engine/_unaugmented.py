"""Reads what `stream` takes as it is, for a preview or a statistic."""

from __future__ import annotations

from typing import Any

import numpy as np

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.data import epochs, to_tf_data
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _element, _stream
from keras_hidden.augment._engine._element import IMAGES, LABELS, MASKS
from keras_hidden.augment._engine._files import _readers
from keras_hidden.augment._engine._files._image_files import ImageFiles
from keras_hidden.augment._engine._inputs import Fields


@tensorflow_glue.without_autograph
def dataset(data: Any, batch_size: int, channels_first: bool) -> tf.data.Dataset:
    """Arrays come in batches, and files and encoded images one by one."""

    def first_of(reader: _readers.Reader) -> Tensor:
        pixels = reader.one_by_one()(0)
        return tf.transpose(pixels, (2, 0, 1)) if channels_first else pixels

    @tensorflow_glue.without_autograph
    def decoded(*parts: Any) -> Fields:
        fields = _element.split(parts if parts[1:] else parts[0])
        return {**fields, IMAGES: first_of(_readers.for_strings(fields[IMAGES][None]))}

    if isinstance(data, ImageFiles):
        readers = {IMAGES: _readers.for_index(data._images)}
        if data._masks:
            readers[MASKS] = _readers.for_index(data._masks)

        @tensorflow_glue.without_autograph
        def read(row: Tensor, label: Tensor | None) -> Fields:
            fields = {name: first_of(one(row[None])) for name, one in readers.items()}
            return {**fields, LABELS: label}

        # The first files would all be of one class.
        rows = np.random.RandomState(0).permutation(len(data))
        labels = None if data.labels is None else data.labels[rows]
        examples = tf.data.Dataset.from_tensor_slices((rows, labels))
        return examples.map(read, tf.data.AUTOTUNE)

    if not (given := Source(data)).is_arrays:
        data = given.dataset()
        spec = _element.split(data.element_spec)[IMAGES]
        if not _stream.is_encoded(spec):
            return data
        return (data.unbatch() if spec.shape.rank else data).map(decoded)
    fields = _element.split(given.data)
    if len(getattr(fields[IMAGES], "shape", ())) == 3:
        _element.check_channel_axis(fields, channels_first)
        return tf.data.Dataset.from_tensors(fields)
    fields, count = _stream.array_fields(given, any_rank=False)
    rows = epochs.Epochs(0).rows(count, batch_size, shuffle=False)
    return rows.map(
        tensorflow_glue.without_autograph(lambda _, r: to_tf_data.take(fields, r))
    )
