"""Cuts whatever `fit` takes into batches."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import tensorflow as tf
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.data import sampling
from keras_hidden._core.typing import Shape

# By default a batch has about this many input values, within these counts.
_VALUES, _FEWEST, _MOST = 2**20, 8, 256


def count_batches(dataset: Any) -> int | None:
    """`None` if only a pass through the dataset would tell. Refuses endless ones."""
    count = sampling.cardinality(dataset)
    if count == tf.data.INFINITE_CARDINALITY:
        raise ValueError(
            "`data` must be finite, but the dataset never ends. Leave out `repeat()`, "
            "or use `take(steps)`."
        )
    return count if count >= 0 else None


def not_empty(batches: Iterator[Any]) -> Any:
    """The next batch."""
    first = next(batches, None)
    if first is None:
        raise ValueError(sampling.EMPTY)
    return first


class Batches:
    """One pass through the inputs in `data`, in order.

    Args:
        data: What `fit` takes.
        batch_size: The user's limit, or `None`.
        fixed: The model's own batch size, or `None`.

    Attributes:
        size: No batch is larger.
        count: The number of batches, if known.
        first: The inputs of the first batch.
        shapes: One example's shape for each input, with `None` for sizes that vary.
    """

    def __init__(self, data: Any, batch_size: int | None, fixed: int | None) -> None:
        if batch_size is not None:
            batch_size = checks.integer("batch_size", batch_size, 1)
            if fixed not in (None, batch_size):
                rule = f"{fixed}, the size that the model was built for, or None"
                raise checks.invalid("batch_size", rule, batch_size)
        if sampling.is_dataset(data):
            self.count = count_batches(data)
            source = sampling.batches(data)
            first = not_empty(source)
            rows = sampling.length(first)
            self.size = fixed or min(batch_size or rows, rows)
            if self.size < rows:
                self.count = None
        else:
            source, first = iter(()), sampling.arrays(data)
            rows = sampling.length(first)
            self.count = math.ceil(rows / (fixed or batch_size or _default(first)))
            # Batches of nearly equal sizes leave the least to pad.
            self.size = fixed or math.ceil(rows / self.count)
        self._source = itertools.chain([first], source)
        self.first = sampling.rows_of(first, slice(self.size))
        described = first
        if isinstance(data, tf.data.Dataset):
            spec = data.element_spec
            spec = spec[0] if isinstance(spec, tuple) else spec
            if all(part.shape.rank for part in tree.flatten(spec)):
                described = spec
        self.shapes: list[Shape] = [tuple(x.shape[1:]) for x in tree.flatten(described)]

    def __iter__(self) -> Iterator[Any]:
        for inputs in self._source:
            for start in range(0, sampling.length(inputs), self.size):
                yield sampling.rows_of(inputs, slice(start, start + self.size))


def _default(inputs: Any) -> int:
    values = sum(math.prod(array.shape[1:]) for array in tree.flatten(inputs))
    return min(_MOST, max(_FEWEST, _VALUES // max(values, 1)))
