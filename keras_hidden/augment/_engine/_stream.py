"""The tf.data pipeline behind `layer.stream`."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np
import tensorflow as tf

from keras_hidden._core import checks, epochs, tensorflow_glue
from keras_hidden._core.epochs import Dataset, Position
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _class_weight, _element
from keras_hidden.augment._engine._element import IMAGES
from keras_hidden.augment.kernels import _images

# Takes an element, a seed (or None for inference) and the epoch.
Transform = Callable[[Any, Tensor | None, Tensor | None], Any]


@dataclasses.dataclass
class Positions:
    """Those of a layer's training streams, out of the sight of Keras's tracking."""

    all: list[Position] = dataclasses.field(default_factory=list)


@tensorflow_glue.without_autograph
def stream(
    transform: Transform,
    data: Any,
    *,
    key: int,
    is_seeded: bool,
    batch_size: int | None,
    shuffle: bool,
    training: bool,
    class_weight: Mapping[int, float] | None,
    needs_epochs: bool,
    any_rank: bool,
    channels_first: bool,
) -> Dataset:
    shuffle, training = (
        checks.flag("shuffle", shuffle),
        checks.flag("training", training),
    )
    if batch_size is not None:
        batch_size = checks.integer("batch_size", batch_size, 1)
    if shuffle and not training:
        raise ValueError("With `training=False` nothing is random; drop `shuffle`.")
    weigh = _class_weight.weigher(
        class_weight,
        lambda fields: _element.is_single(fields, any_rank, channels_first),
    )
    if isinstance(data, keras.utils.PyDataset):
        data = epochs.from_py_dataset(data)

    passes = epochs.Epochs(key, is_seeded)
    batch_afterwards = False
    if isinstance(data, tf.data.Dataset):
        epochs.refuse_shuffle(shuffle)
        if needs_epochs and training and data.cardinality() == epochs.ENDLESS:
            raise ValueError(
                "A schedule needs epochs, but this dataset never ends. Call `repeat()` "
                "on the stream, not before it."
            )
        if batch_size is not None:
            batch_afterwards = not _unbatched_shape(data, any_rank).is_fully_defined()
            data = data if batch_afterwards else data.batch(batch_size)
        numbered = passes.beside(data)
    else:
        numbered = _from_arrays(data, passes.now, batch_size or 32, shuffle, any_rank)

    def augment(element: Any, seed: Tensor, epoch: Tensor) -> Any:
        return transform(weigh(element), *((seed, epoch) if training else (None, None)))

    result = epochs.map_seeded(numbered, augment)
    if batch_afterwards:
        result = result.batch(batch_size)
    return passes.finish(result, training=training)


def batches(data: Any, batch_size: int, channels_first: bool) -> Dataset:
    """One image, or what `stream` takes, as a plain dataset."""
    if isinstance(data, keras.utils.PyDataset):
        data = epochs.from_py_dataset(data)
    elif not isinstance(data, tf.data.Dataset):
        fields = _element.split(data)
        if len(getattr(fields[IMAGES], "shape", ())) == 3:
            _element.check_channel_axis(fields, channels_first)
            return Dataset.from_tensors(fields)
        epoch = Dataset.from_tensors(0)
        data = _from_arrays(data, epoch, batch_size, False, False).map(lambda _, x: x)
    return data


def _unbatched_shape(dataset: Dataset, any_rank: bool) -> tf.TensorShape:
    shape = _element.split(dataset.element_spec)[IMAGES].shape
    # Rank 4 may also be one clip. Then only an unknown first axis shows a batch.
    only_first_unknown = (
        bool(shape.rank) and shape[0] is None and shape[1:].is_fully_defined()
    )
    if only_first_unknown if any_rank else shape.rank == 4:
        raise ValueError(
            f"`batch_size` was given, but the dataset is batched already: its images "
            f"have shape {shape}. Leave `batch_size` out."
        )
    return shape


def _from_arrays(
    data: Any, epoch: Dataset, batch_size: int, shuffle: bool, any_rank: bool
) -> Dataset:
    fields = _element.split(data)
    if isinstance(fields[IMAGES], list) or not hasattr(fields[IMAGES], "shape"):
        raise TypeError(
            "`data` must be a tf.data.Dataset, a PyDataset, an array of images, or a "
            f"tuple or dict of arrays. Received images of type {type(fields[IMAGES])}"
        )
    _images.check_dtype(fields[IMAGES].dtype)
    shape = tuple(fields[IMAGES].shape)
    if (len(shape) < 2 if any_rank else len(shape) != 4) or not shape[0]:
        raise ValueError(
            f"An array to stream must have rank {'2 or more' if any_rank else 4} and "
            "at least one image. Received: "
            f"shape={shape}. Grey images need a channel axis: `images[..., None]`."
        )
    count = shape[0]
    with tf.device("CPU"):
        tensors = {
            name: _as_tensors(name, value, count) for name, value in fields.items()
        }

    @tensorflow_glue.without_autograph
    def gather(epoch: Tensor, indices: Tensor) -> tuple[Tensor, Any]:
        def rows(tensor: Tensor) -> Tensor:
            return None if tensor is None else tf.gather(tensor, indices)

        return epoch, _element.join(data, tf.nest.map_structure(rows, tensors))

    return epochs.row_batches(epoch, count, batch_size, shuffle).map(gather)


def _as_tensors(name: str, value: Any, count: int) -> Any:
    if value is None:
        return None
    if isinstance(value, Mapping):
        return {k: _as_tensors(f"{name}[{k!r}]", v, count) for k, v in value.items()}
    if isinstance(value, tuple):
        return tuple(_as_tensors(name, part, count) for part in value)
    tensor = value if tf.is_tensor(value) else tf.convert_to_tensor(np.asarray(value))
    if tensor.shape[:1] != [count]:
        raise ValueError(
            f"There are {count} images, but {name} has shape {tuple(tensor.shape)}."
        )
    return tensor
