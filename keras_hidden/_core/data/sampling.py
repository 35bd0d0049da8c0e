"""Takes examples from whatever `fit` takes."""

import abc
import contextlib
import itertools
import math
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeAlias

import keras
import numpy as np
import tensorflow as tf
from keras import tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.model import walk

# By default a sample has about this many input values, within these counts.
_VALUES, _FEWEST, _MOST = 2**20, 16, 1024
# A token id becomes a whole vector in the first layer.
_VALUES_PER_ID = 64
EMPTY = "`data` is empty: the dataset has no batches."
CONSTANT = (
    "`data` is constant: its examples are all the same, so they say nothing about "
    "the scale of real ones. Pass a sample of the training data."
)

# The inputs, and perhaps their labels.
Fields: TypeAlias = tuple[Any, ...]


class Files(abc.ABC):
    """What the functions that take `data` need of `ImageFiles`."""

    channels: int

    @abc.abstractmethod
    def _batches(
        self, size: tuple[int, int] | None, batch_size: int, shuffle: bool, seed: int
    ) -> tf.data.Dataset:
        """The images, stretched to `size` if that is given, and their targets."""


def for_model(
    data: Any,
    model: keras.Layer,
    *,
    batch_size: int | None = None,
    shuffle: bool = True,
    seed: int | None = None,
) -> Any:
    """Files as a dataset of images of the model's size; any other data as it is.

    Files are sorted by class, so those that are only sampled must be shuffled.
    """
    if not isinstance(data, Files):
        return data
    inputs = getattr(model, "inputs", None)
    shape = (
        inputs[0].shape
        if inputs
        else (model.get_build_config() or {}).get("input_shape")
    )
    size = None
    if isinstance(shape, tuple | list) and len(shape) == 4:
        first = checks.data_format(None) == "channels_first"
        channels, height, width = shape[1:] if first else (shape[3], *shape[1:3])
        if channels not in (None, data.channels):
            raise ValueError(
                f"The model takes images with {channels} channel(s), but the files "
                f"give {data.channels}. Make them with `channels={channels}`."
            )
        size = (height, width) if height and width else None
    batch_size = declared_batch_size(model) or batch_size or 32
    return data._batches(size, batch_size, shuffle, seed or 0)


def take(data: Any, count: int | None, seed: int | None) -> Any:
    """Model inputs as NumPy arrays: random rows of arrays, or a dataset's first.

    Raises:
        ValueError: If they are empty, constant or not finite.
    """
    return _take(data, count, seed, lambda batch: (arrays(batch),))[0]


def take_labeled(data: Any, count: int | None, seed: int | None) -> tuple[Any, Any]:
    """The inputs that `take` gives, and their labels: `None` if there are none."""
    inputs, *labels = _take(data, count, seed, with_labels)
    return inputs, labels[0] if labels else None


def in_batches(
    data: Any, count: int | None, batch_size: int, seed: int | None
) -> tuple[Iterator[Any], int | None]:
    """Batches of at most `count` inputs in all, and their number if that is known.

    Arrays are shuffled and cut evenly; a dataset keeps its batches.
    """
    if not is_dataset(data):
        inputs = arrays(data)
        rows = _generator(seed).permutation(length(inputs))[:count]
        parts = np.array_split(rows, math.ceil(len(rows) / batch_size))
        return _checked((rows_of(inputs, part) for part in parts), None), len(parts)
    total = cardinality(data)
    if total == tf.data.INFINITE_CARDINALITY and count is None:
        raise ValueError(
            "`data` never ends. Pass `samples`, the number of examples to use."
        )
    return _checked(batches(data), count), None if count or total < 0 else total


def arrays(data: Any) -> Any:
    """The inputs of `x`, `(x, y)` or `(x, y, weights)`, as NumPy arrays."""
    if isinstance(data, Iterator) or data is None or isinstance(data, str):
        raise TypeError(
            "`data` must be an array, an (x, y) tuple, ImageFiles, a tf.data.Dataset "
            f"or a PyDataset. Received: {type(data)}. From a generator, pass "
            "`next(data)`."
        )
    # A list is the inputs of a model that has several.
    if isinstance(data, tuple):
        data = keras.utils.unpack_x_y_sample_weight(data)[0]
    inputs = tree.map_structure(_as_array, data)
    shapes = [array.shape for array in tree.flatten(inputs)]
    if len({shape[:1] for shape in shapes}) != 1 or not shapes[0][:1] > (0,):
        raise ValueError(
            "The inputs in `data` must be batches with one length, of at least 1. "
            f"Received shapes: {shapes[:8]}"
        )
    return inputs


def batches(data: tf.data.Dataset | keras.utils.PyDataset) -> Iterator[Any]:
    """The inputs of each batch, as NumPy arrays."""
    return map(arrays, data)


def fixed_batch_size(model: keras.Layer) -> int | None:
    """The one that a stateful recurrent layer demands, if there is any."""
    for layer in walk.all_layers(model):
        if isinstance(layer, keras.layers.RNN) and layer.stateful and layer.built:
            return tree.flatten(layer.states)[0].shape[0]
    return None


def declared_batch_size(model: keras.Layer) -> int | None:
    """The one that the model's inputs declare, or else its `fixed_batch_size`."""
    declared = (x.shape[0] for x in getattr(model, "inputs", None) or ())
    return next(filter(None, declared), None) or fixed_batch_size(model)


def length(inputs: Any) -> int:
    return len(tree.flatten(inputs)[0])


def _as_array(value: Any) -> np.ndarray:
    if isinstance(value, tf.SparseTensor):
        value = tf.sparse.to_dense(value)
    return np.asarray(value.toarray() if hasattr(value, "toarray") else value)


def default_count(inputs: Any) -> int:
    values = sum(
        math.prod(array.shape[1:]) * (_VALUES_PER_ID if array.dtype.kind == "i" else 1)
        for array in tree.flatten(inputs)
    )
    return min(_MOST, max(_FEWEST, _VALUES // max(values, 1)))


def is_dataset(data: Any) -> bool:
    return isinstance(data, tf.data.Dataset | keras.utils.PyDataset)


def cardinality(data: tf.data.Dataset | keras.utils.PyDataset) -> int:
    if isinstance(data, tf.data.Dataset):
        return int(data.cardinality())
    with contextlib.suppress(NotImplementedError):
        if data.num_batches is not None:
            return data.num_batches
    return tf.data.INFINITE_CARDINALITY


def _generator(seed: int | None) -> np.random.Generator:
    return np.random.default_rng(seeds.make_key("sample", seed))


def rows_of(structure: Any, rows: np.ndarray | slice) -> Any:
    return tree.map_structure(lambda a: None if a is None else a[rows], structure)


def with_labels(data: Any) -> Fields:
    inputs = arrays(data)
    if not isinstance(data, tuple) or len(data) < 2 or data[1] is None:
        return (inputs,)
    # Unlike a list of arrays, a list of numbers is the labels of one output.
    is_plain = isinstance(data[1], list) and all(map(np.isscalar, data[1]))
    labels = tree.map_structure(_as_array, np.array(data[1]) if is_plain else data[1])
    shapes = [array.shape for array in tree.flatten(labels)]
    if any(shape[:1] != (length(inputs),) for shape in shapes):
        raise ValueError(
            f"The labels in `data` must have a row for each of its {length(inputs)} "
            f"inputs. Received shapes: {shapes[:8]}"
        )
    return inputs, labels


def _take(
    data: Any, count: int | None, seed: int | None, read: Callable[[Any], Fields]
) -> Fields:
    if is_dataset(data):
        fields = _first_rows(map(read, data), count)
        _check_finite(fields)
    else:
        fields = read(data)
        _check_finite(fields)
        total = length(fields)
        size = min(total, count or default_count(fields[0]))
        rows = _generator(seed).choice(total, size, replace=False)
        fields = rows_of(fields, np.sort(rows))
    if all(map(is_constant, tree.flatten(fields[0]))):
        raise ValueError(CONSTANT)
    return fields


def _first_rows(source: Iterator[Fields], count: int | None) -> Fields:
    first = next(source, None)
    if first is None:
        raise ValueError(EMPTY)
    count = count or default_count(first[0])

    def example_shapes(fields: Fields) -> list[tuple[int, ...]]:
        return [array.shape[1:] for array in tree.flatten(fields)]

    # Batches of another size or sequence length cannot be joined to the first.
    parts, total = [first], length(first)
    others: Iterable[Any] = itertools.islice(source, count) if total < count else ()
    for batch in others:
        if example_shapes(batch) == example_shapes(first):
            parts.append(batch)
            total += length(batch)
        if total >= count:
            break
    return tree.map_structure(lambda *rows: np.concatenate(rows)[:count], *parts)


def _checked(source: Iterator[Any], count: int | None) -> Iterator[Any]:
    seen, varies = 0, False
    for batch in source:
        inputs = batch if count is None else rows_of(batch, slice(count - seen))
        _check_finite(inputs)
        varies = varies or not all(map(is_constant, tree.flatten(inputs)))
        seen += length(inputs)
        yield inputs
        if seen == count:
            break
    if not varies:
        raise ValueError(CONSTANT if seen else EMPTY)


def _check_finite(inputs: Any) -> None:
    for array in tree.flatten(inputs):
        is_float = array.dtype.kind in "fV" and array.size
        if is_float and not (np.isfinite(array.min()) and np.isfinite(array.max())):
            raise ValueError(
                "`data` is not finite: it contains NaN or infinity. Remove or impute "
                "those values."
            )


def is_constant(array: np.ndarray) -> bool:
    rows = array if len(array) > 1 else array.reshape(-1)
    return bool((rows == rows[:1]).all())
