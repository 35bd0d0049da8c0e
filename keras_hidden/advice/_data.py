"""Reads the user's data once, for all the checks of `diagnose`."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array
from keras_hidden._core.data import sampling
from keras_hidden._core.data.labels import class_ids
from keras_hidden._core.data.source import (
    Examples,
    Source,
    concatenate,
    example_shapes,
    length,
    rows_of,
)
from keras_hidden._core.model import tasks

# A dataset is read up to this many examples, and kept up to this size.
_MOST_READ, _MOST_BYTES = 4096, 2**28
_FEWEST_KEPT, _MOST_PREPROCESSED = 16, 512
PARTS = ("inputs", "labels", "weights")


@dataclasses.dataclass(frozen=True)
class BadValues:
    """The NaNs and infinities in one array of the inputs, labels or weights.

    Attributes:
        part: One of `PARTS`.
        path: Its place in a dict or a list of several.
        index: The first one's row, and its position in that row.
        count, rows: How many were read, and in how many rows.
    """

    part: str
    path: tuple[Any, ...]
    index: tuple[int, ...]
    count: int
    rows: int


@dataclasses.dataclass(frozen=True)
class Data:
    """What was read of the user's data, in one pass.

    Attributes:
        ordered: All of a set of arrays, or a dataset's first examples, as they came.
        sample: Random ones of those, as the model's step gets them.
        raw_inputs: Their inputs before any preprocessor.
        all_labels, weights: For all examples that were read, in their order.
        batch_size: The size of a dataset's first batch; `None` for arrays.
        count: The number of examples in all, if that is known.
        is_whole: Whether all were read.
        bad_values: Where the values that were read are not finite.
        is_mappable: Whether it is a `tf.data.Dataset`, or was read as one.
        is_files: Whether it is `ImageFiles`.
        is_tuple: Whether it has parts, and is not the inputs alone.
        column_names: The names of the columns, if the inputs are a frame.
        has_frames: Whether any part is from pandas.
    """

    ordered: Examples
    sample: Examples
    raw_inputs: Any
    all_labels: Any
    weights: np.ndarray
    batch_size: int | None
    count: int | None
    is_whole: bool
    bad_values: list[BadValues]
    is_mappable: bool
    is_files: bool
    is_tuple: bool
    column_names: list[Any]
    has_frames: bool

    @classmethod
    def read(
        cls,
        data: Any,
        model: keras.Layer,
        class_weight: Mapping[int, float] | None = None,
        name: str = "data",
    ) -> "Data":
        given = Source(data, model, name=name)
        kept: list[Examples] = []
        targets: list[Examples] = []
        bad: dict[Any, BadValues] = {}
        count, is_whole = 0, True
        for batch in given.examples():
            is_full = bool(targets) and _bytes(targets[0]) * len(targets) > _MOST_BYTES
            if count >= _MOST_READ or is_full:
                is_whole = False
                break
            _note_bad_values(batch, count, bad)
            count += length(batch)
            batch = _with_class_weights(batch, class_weight)
            _keep(batch, kept)
            _keep(Examples(_example_weights(batch), batch.labels), targets)
        first, ordered = length(kept[0]), concatenate(kept)
        sampling.check_has_values(ordered.inputs)
        order = np.random.default_rng(0).permutation(length(ordered))
        # A row with a gap shows whether the model copes with it.
        is_whole_row = ~np.isin(order, [one.index[0] for one in bad.values()])
        order = order[np.argsort(is_whole_row, kind="stable")]
        raw = rows_of(ordered, order[: _count_to_keep(given, ordered)])
        sample = given.preprocessed(raw)
        weights, labels, _ = concatenate(targets)
        if not _are_equal(raw[1:], sample[1:]):
            # The labels that count are the preprocessor's.
            weights, labels = _example_weights(sample), sample.labels
        inputs = data[0] if isinstance(data, tuple) else data
        return cls(
            ordered=ordered,
            sample=sample,
            raw_inputs=raw.inputs,
            all_labels=labels,
            weights=weights,
            batch_size=None if given.is_arrays else first,
            count=count if is_whole else max(given.count, 0) * first or None,
            is_whole=is_whole,
            bad_values=list(bad.values()),
            is_mappable=given.is_dataset,
            is_files=given.is_files,
            is_tuple=isinstance(data, tuple) or ordered.labels is not None,
            column_names=list(getattr(inputs, "columns", ())),
            has_frames=isinstance(data, tuple)
            and any(hasattr(x, "iloc") for x in data),
        )

    @property
    def inputs(self) -> Any:
        return self.sample.inputs

    @property
    def labels(self) -> Any:
        return self.sample.labels

    @property
    def is_arrays(self) -> bool:
        return self.batch_size is None

    def first(self, count: int) -> Examples:
        return rows_of(self.sample, slice(count))

    def column(self, index: int) -> str:
        """As a message calls it."""
        names = self.column_names[index : index + 1]
        return f"column {index}" + "".join(f" ({name!r})" for name in names)


def check_class_weight(value: Any) -> dict[int, float] | None:
    if value is None:
        return None
    if not isinstance(value, Mapping):
        raise checks.invalid("class_weight", "a dict from class id to weight", value)
    return {
        checks.integer("class_weight", key, 0): checks.number("class_weight", weight, 0)
        for key, weight in value.items()
    }


def _with_class_weights(batch: Examples, table: Mapping[int, float] | None) -> Examples:
    if not table:
        return batch
    labels = batch.labels
    if not isinstance(labels, np.ndarray) or labels.ndim > 2:
        raise ValueError(
            "`class_weight` needs one class for each example in `data`. For several "
            "outputs or per-pixel labels, put weights in the data: `(x, y, weights)`."
        )
    if batch.weights is not None:
        raise ValueError(
            "`data` has weights, so leave out `class_weight`, as in `fit`."
        )
    ids = as_array(class_ids(labels[:, None] if labels.ndim == 1 else labels))
    weights = np.array([table.get(one, 1) for one in ids.tolist()], "float32")
    return batch._replace(weights=weights)


def _bytes(structure: Any) -> int:
    return sum(array.nbytes for array in tree.flatten(structure) if array is not None)


def _keep(batch: Examples, kept: list[Examples]) -> None:
    """Batches of another sequence length cannot be joined to the first."""
    fits = not kept or example_shapes(batch) == example_shapes(kept[0])
    if fits and _bytes(batch) * len(kept) < _MOST_BYTES:
        kept.append(batch)


def _note_bad_values(batch: Examples, start: int, found: dict[Any, BadValues]) -> None:
    for part, structure in zip(PARTS, batch, strict=True):
        for path, array in tree.flatten_with_path(structure):
            if count := count_non_finite(array):
                is_bad = ~np.isfinite(array)
                row, *rest = map(int, np.unravel_index(is_bad.argmax(), array.shape))
                rows = int(is_bad.reshape(len(array), -1).any(1).sum())
                none = BadValues(part, path, (start + row, *rest), 0, 0)
                old = found.get((part, path), none)
                count, rows = old.count + count, old.rows + rows
                found[part, path] = dataclasses.replace(old, count=count, rows=rows)


def _example_weights(batch: Examples) -> np.ndarray:
    weights, count = batch.weights, length(batch)
    has_weights = isinstance(weights, np.ndarray) and weights.size == count
    return weights.ravel() if has_weights else np.ones(count)


def _count_to_keep(data: Source, examples: Examples) -> int:
    """Fewer if they are large, or if a preprocessor must go over them."""
    size = _bytes(data.preprocessed(rows_of(examples, slice(1))))
    most = _MOST_PREPROCESSED if tasks.is_task(data.model) else _MOST_READ
    return min(most, max(_FEWEST_KEPT, _MOST_BYTES // size))


def _are_equal(first: Any, second: Any) -> bool:
    first, second = tree.flatten(first), tree.flatten(second)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def count_non_finite(structure: Any) -> int:
    arrays = (array for array in tree.flatten(structure) if array is not None)
    floats = (array for array in arrays if array.dtype.kind in "fV")
    return sum(a.size - np.count_nonzero(np.isfinite(a)) for a in floats)
