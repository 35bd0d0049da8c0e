"""Cuts whatever `fit` takes into batches."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.data.source import Source, length, rows_of
from keras_hidden._core.typing import Shape

# By default a batch has about this many input values, within these counts.
_VALUES, _FEWEST, _MOST = 2**20, 8, 256


class Batches:
    """One pass through the inputs in `data`, in order.

    Args:
        data: The data.
        batch_size: The user's limit, or `None`.
        fixed: The model's own batch size, or `None`.

    Attributes:
        size: No batch is larger.
        count: The number of batches, if known.
        first: The inputs of the first batch.
        shapes: One example's shape for each input, with `None` for sizes that vary.
    """

    def __init__(self, data: Source, batch_size: int | None, fixed: int | None) -> None:
        if batch_size is not None:
            batch_size = checks.integer("batch_size", batch_size, 1)
            if fixed not in (None, batch_size):
                rule = f"{fixed}, the size that the model was built for, or None"
                raise checks.invalid("batch_size", rule, batch_size)
        data.require_end()
        batches = data.inputs()
        first = next(batches)
        rows = length(first)
        if not data.is_arrays:
            self.size = fixed or min(batch_size or rows, rows)
            self.count = data.count if self.size >= rows and data.count > 0 else None
        else:
            self.count = math.ceil(rows / (fixed or batch_size or _default(first)))
            # Batches of nearly equal sizes leave the least to pad.
            self.size = fixed or math.ceil(rows / self.count)
        self._source = itertools.chain([first], batches)
        self.first = rows_of(first, slice(self.size))
        described = first
        if data.is_dataset:
            spec = data.data.element_spec
            spec = spec[0] if isinstance(spec, tuple) else spec
            if all(part.shape.rank for part in tree.flatten(spec)):
                described = spec
        self.shapes: list[Shape] = [tuple(x.shape[1:]) for x in tree.flatten(described)]

    def __iter__(self) -> Iterator[Any]:
        for inputs in self._source:
            for start in range(0, length(inputs), self.size):
                yield rows_of(inputs, slice(start, start + self.size))


def _default(inputs: Any) -> int:
    values = sum(math.prod(array.shape[1:]) for array in tree.flatten(inputs))
    return min(_MOST, max(_FEWEST, _VALUES // max(values, 1)))
