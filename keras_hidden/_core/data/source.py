"""The one reader of `data`, in every form that `fit` takes.

Arrays, tensors, frames and lists of numbers or texts stand in `x`, `(x, y)` or
`(x, y, weights)`. A dict, or a list of arrays, is several inputs or outputs. Anything
else that can be iterated gives batches of those: a `tf.data.Dataset`, a `PyDataset`, a
generator or another library's loader.
"""

from __future__ import annotations

import abc
import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import keras
import numpy as np
from keras import tree

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.arrays import is_text
from keras_hidden._core.data import to_tf_data
from keras_hidden._core.data.to_arrays import to_numpy, with_arrays
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import tasks, walk
from keras_hidden._core.typing import Layer

# tf.data's numbers for these counts of batches.
ENDLESS, UNKNOWN = -1, -2
# The papers search on 4,000 to 6,000 images. This holds 110,000 of 224 px.
MOST_BYTES = 2**34


class Examples(NamedTuple):
    """NumPy arrays, or structures of them, with a row for each example."""

    inputs: Any
    labels: Any = None
    weights: Any = None

    def for_fit(self) -> tuple[Any, ...]:
        return tuple(part for part in self if part is not None)


class Files(abc.ABC):
    """What the functions that take `data` need of `ImageFiles`."""

    channels: int

    @abc.abstractmethod
    def _batches(
        self, size: tuple[int, int] | None, batch_size: int, shuffle: bool, seed: int
    ) -> tf.data.Dataset:
        """The images, stretched to `size` if that is given, and their targets."""


def length(structure: Any) -> int:
    return len(tree.flatten(structure)[0])


def rows_of(structure: Any, rows: np.ndarray | slice) -> Any:
    return tree.map_structure(lambda a: None if a is None else a[rows], structure)


def example_shapes(structure: Any) -> list[tuple[int, ...]]:
    return [np.shape(array)[1:] for array in tree.flatten(structure)]


def concatenate(parts: list[Any]) -> Any:
    def join(*arrays: Any) -> Any:
        return None if arrays[0] is None else np.concatenate(arrays)

    return parts[0] if len(parts) == 1 else tree.map_structure(join, *parts)


class Source:
    """The user's data. Nothing is read until it is asked for.

    Args:
        data: In any form that `fit` takes.
        model: The model that it is for, or a function that gives it. `ImageFiles` get
            its input size, and `preprocessed` applies its preprocessor.
        name: What errors call the data.
        batch_size, shuffle, seed: For `ImageFiles`. They are sorted by class, so those
            that are only sampled must be shuffled.

    Attributes:
        is_arrays: Whether it is one set of arrays, not a series of batches.
        can_repeat: Whether it can be read again, which a generator cannot.
        count: The number of batches, `ENDLESS` or `UNKNOWN`. Arrays are one batch.
    """

    def __init__(
        self,
        data: Any,
        model: Layer | Callable[[], Layer] | None = None,
        *,
        name: str = "data",
        batch_size: int | None = None,
        shuffle: bool = True,
        seed: int | None = None,
    ) -> None:
        self.name, self.is_files = name, isinstance(data, Files)
        self._model = model
        if isinstance(data, Files) and (model := self.model) is not None:
            size = tasks.image_size(model, data.channels)
            batch_size = walk.declared_batch_size(model) or batch_size or 32
            data = data._batches(size, batch_size, shuffle, seed or 0)
        self.is_dataset = tensorflow_glue.is_dataset(data)
        self.is_arrays = is_arrays(data)
        is_batches = isinstance(data, Iterable) and not isinstance(data, str | bytes)
        if not (self.is_arrays or is_batches):
            fix = (
                " Use `ImageFiles(paths, labels)` or `ImageFiles.from_directory(path)`."
            )
            raise TypeError(
                f"`{name}` must be an array, an (x, y) tuple, ImageFiles, a "
                f"tf.data.Dataset, a PyDataset or a generator. Received: {type(data)}."
                + (fix if isinstance(data, str | os.PathLike) else "")
            )
        self.data = with_arrays(data, name) if self.is_arrays else data
        self.can_repeat = not isinstance(data, Iterator)
        self.count = 1 if self.is_arrays else _count_batches(data)

    @property
    def model(self) -> Layer | None:
        is_function = not isinstance(self._model, keras.Layer | None)
        return self._model() if is_function else self._model  # type: ignore[misc]

    def require_end(self, fix: str = "Leave out `repeat()`, or use `take`.") -> None:
        if self.count == ENDLESS:
            raise ValueError(f"`{self.name}` must be finite, but it never ends. {fix}")

    def _batches(self, batches: Iterable[Any] | None = None) -> Iterator[Any]:
        if self.is_arrays:
            yield self.data
            return
        is_empty = True
        for batch in self.data if batches is None else batches:
            is_empty = False
            # As in `fit`, a batch that is a list stands for a tuple.
            batch = tuple(batch) if isinstance(batch, list) else batch
            yield with_arrays(batch, self.name)
        if is_empty:
            why = " A generator can be read only once."
            raise ValueError(
                f"`{self.name}` is empty: it has no batches."
                + ("" if self.can_repeat else why)
            )

    def inputs(self) -> Iterator[Any]:
        """The inputs of each batch. Its labels are not looked at."""
        return map(self._inputs_of, self._batches())

    def examples(self) -> Iterator[Examples]:
        return map(self._examples_of, self._batches())

    def preprocessed(self, examples: Examples) -> Examples:
        """Some of the data as the model's step gets it. All else here gives it raw.

        Pick the rows first: a preprocessor may make each many times as large.
        """
        if not tasks.is_task(self.model):
            return examples
        self.refuse_bare_pairs()
        return Examples(*self._preprocess(*examples))

    @functools.cached_property
    def _preprocess(self) -> tasks.OnArrays:
        return tasks.OnArrays(tasks.preprocess, self.model)

    def refuse_bare_pairs(self) -> None:
        """A task's `predict` takes a tuple of texts for pairs, which here is (x, y)."""
        parts = self.data[:2] if isinstance(self.data, tuple) else ()
        if len(parts) < 2 or not all(map(is_text, parts)):
            return
        first = [to_numpy(part[:1]) for part in parts]
        if is_text(self._preprocess(*first)[1]):
            raise ValueError(
                f"`{self.name}` is a tuple, so it stands for `(x, y)`, but its labels "
                "are texts. For pairs of texts, pass `((first, second),)` or "
                "`((first, second), y)`."
            )

    def _inputs_of(self, batch: Any) -> Any:
        inputs = tree.map_structure(to_numpy, _unpack(batch)[0])
        shapes = [array.shape for array in tree.flatten(inputs)]
        if len({shape[:1] for shape in shapes}) != 1 or not shapes[0][:1] > (0,):
            raise ValueError(
                f"The inputs in `{self.name}` must be batches with one length, of at "
                f"least 1: none may be empty. Received shapes: {shapes[:8]}"
            )
        return inputs

    def _examples_of(self, batch: Any) -> Examples:
        inputs = self._inputs_of(batch)
        parts: dict[str, Any] = {}
        for name, part in zip(("labels", "weights"), _unpack(batch)[1:], strict=True):
            if part is not None:
                parts[name] = tree.map_structure(to_numpy, part)
                shapes = [array.shape for array in tree.flatten(parts[name])]
                if any(shape[:1] != (length(inputs),) for shape in shapes):
                    raise ValueError(
                        f"The arrays in `{self.name}` must have one length. The {name} "
                        f"must have a row for each of its {length(inputs)} inputs. "
                        f"Received shapes: {shapes[:8]}"
                        + ("" if self.is_arrays else ". Is it batched?")
                    )
        return Examples(inputs, **parts)

    def all_batches(self) -> Iterator[Examples]:
        """For a caller that keeps them. It raises if they would not fit into memory."""
        self.require_end()
        size = 0
        for part in self.examples():
            size += sum(array.nbytes for array in tree.flatten(part.inputs))
            if size > MOST_BYTES and not self.is_arrays:
                raise ValueError(
                    f"`{self.name}` is read into memory, and has more than 16 GiB. "
                    "Pass a part of it, as by `dataset.take(count)`."
                )
            yield part

    def in_memory(self) -> tuple[Examples, int | None]:
        """All of it, and the size of its batches.

        It must have labels, unless the model's preprocessor makes them.
        """
        parts = []
        for part in self.all_batches():
            if part.labels is None and not self._gets_labels(part):
                raise TypeError(
                    f"`{self.name}` has no labels. It must be `(x, y)`, such as "
                    "(images, labels), the same with weights, or batches of those."
                )
            if not any(array.size for array in tree.flatten(part.inputs)):
                shapes = example_shapes(part)
                raise ValueError(f"The examples in `{self.name}` are empty: {shapes}.")
            parts.append(part)
            if example_shapes(part) != example_shapes(parts[0]):
                raise ValueError(
                    f"The examples in `{self.name}` must have one shape, since they "
                    "are drawn across batches. Pad or resize them all to one size."
                )
        return concatenate(parts), None if self.is_arrays else length(parts[0])

    def _gets_labels(self, examples: Examples) -> bool:
        return self.preprocessed(rows_of(examples, slice(1))).labels is not None

    def dataset(
        self,
        prepare: Callable[[Any], Any] = lambda batch: batch,
        loosen: Callable[[Any], Any] = lambda specs: specs,
    ) -> tf.data.Dataset:
        """Data other than arrays, as a dataset of the same elements.

        For batches from Python, `prepare` may change each, and `loosen` their specs.
        """
        data = self.data
        if self.is_dataset:
            return data
        is_indexed = isinstance(data, keras.utils.PyDataset)
        if is_indexed:
            last = 1 if self.count == ENDLESS else self.count - 1
            samples = [data[i] for i in sorted({0, 1, last}) if 0 <= i <= last]
        else:
            samples = list(itertools.islice(data, 2))
            if not self.can_repeat:
                data = itertools.chain(samples, data)

        def for_tf_data(batches: Iterable[Any]) -> Iterator[Any]:
            for batch in self._batches(map(prepare, batches)):
                self._inputs_of(batch)
                yield tree.lists_to_tuples(tree.map_structure(to_numpy, batch))

        dataset = tf.data.Dataset.from_generator(
            lambda: for_tf_data(to_tf_data.load_epoch(data) if is_indexed else data),
            output_signature=loosen(to_tf_data.specs_of(list(for_tf_data(samples)))),
        )
        if self.count == UNKNOWN:
            return dataset
        return dataset.apply(tf.data.experimental.assert_cardinality(self.count))

    def rows(self) -> tuple[Any, int]:
        """Arrays as `Rows`, in a structure that tf.data takes, and their length."""
        first = tree.flatten(self.data)[0]
        count = (*np.shape(first), 0)[0]
        if not count:
            raise ValueError(f"`{self.name}` is empty: its arrays have no rows.")

        def convert(value: Any, name: str) -> Any:
            if isinstance(value, list):
                if len(value) == 1 and (count > 1 or value[0] is first):
                    return convert(value[0], name)
                is_rows = len(value) == count and value[0] is not first
                value = np.asarray(value) if is_rows else tuple(value)
            if isinstance(value, Mapping):
                return {k: convert(v, f"{name}[{k!r}]") for k, v in value.items()}
            if isinstance(value, tuple):
                return tuple(convert(v, f"{name}[{i}]") for i, v in enumerate(value))
            rows = None if value is None else to_tf_data.Rows.of(value)
            if rows is not None and rows.shape[:1] != (count,):
                raise ValueError(
                    f"The arrays must have one length. There are {count} examples, but "
                    f"{name} has shape {rows.shape}."
                )
            return rows

        return convert(self.data, self.name), count


def is_arrays(data: Any) -> bool:
    return isinstance(data, tuple | list | Mapping) or hasattr(data, "shape")


def _unpack(batch: Any) -> tuple[Any, Any, Any]:
    if isinstance(batch, tuple):
        return keras.utils.unpack_x_y_sample_weight(batch)
    return batch, None, None


def _count_batches(data: Any) -> int:
    if tensorflow_glue.is_dataset(data):
        return int(data.cardinality())
    if not isinstance(data, keras.utils.PyDataset):
        with contextlib.suppress(TypeError):  # A loader may have no length after all.
            return len(data)
        return UNKNOWN
    with contextlib.suppress(NotImplementedError):
        if data.num_batches is not None:
            return data.num_batches
    return ENDLESS
