"""All that the checks of `diagnose` look at."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers, tree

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
from keras_hidden._core.model import layer_kinds, model_outputs, tasks, walk
from keras_hidden._core.model.signals import Measurement, Signals, statistics_of
from keras_hidden.advice._report import Finding

# A dataset is read up to this many examples, and inputs are kept up to these limits.
_MOST_READ, _MOST_KEPT, _MOST_BYTES = 4096, 512, 2**28
_FEWEST_KEPT = 16


@dataclasses.dataclass(frozen=True)
class Data:
    """What was read of the user's data, in one pass.

    Attributes:
        sample: Some examples, as the model's step gets them.
        raw_inputs: Their inputs before any preprocessor.
        all_labels, weights: For all examples that were read, for one output.
        batch_size: The size of a dataset's first batch; `None` for arrays.
        count: The number of examples in all, if that is known.
        is_whole: Whether all were read.
        non_finite: For `"inputs"` and `"labels"`, how many values read were so.
        is_mappable: Whether it is a `tf.data.Dataset`, or was read as one.
        is_files: Whether it is `ImageFiles`.
    """

    sample: Examples
    raw_inputs: Any
    all_labels: np.ndarray | None
    weights: np.ndarray | None
    batch_size: int | None
    count: int | None
    is_whole: bool
    non_finite: dict[str, int]
    is_mappable: bool
    is_files: bool

    @classmethod
    def read(cls, data: Any, model: keras.Layer) -> "Data":
        given = Source(data, model)
        kept: list[Any] = []
        labels: list[np.ndarray] = []
        weights, count, is_whole, bad = [], 0, True, {"inputs": 0, "labels": 0}
        for batch in given.examples():
            x, y, _ = batch
            if count >= _MOST_READ:
                is_whole = False
                break
            bad["inputs"] += count_non_finite(x)
            bad["labels"] += count_non_finite(y)
            size = sum(array.nbytes for array in tree.flatten(x)) * len(kept)
            fits = not kept or example_shapes(batch) == example_shapes(kept[0])
            if fits and count < _MOST_KEPT and size < _MOST_BYTES:
                kept.append(batch)
            count += length(x)
            fits = not labels or example_shapes(y) == example_shapes(labels[0])
            if isinstance(y, np.ndarray) and fits:
                labels.append(y)
                weights.append(_example_weights(batch))
        first, joined = length(kept[0]), concatenate(kept)
        order = np.random.default_rng(0).permutation(length(joined))
        sampling.check_has_values(joined.inputs)
        raw = rows_of(joined, order[: _count_to_keep(given, joined)])
        sample = given.preprocessed(raw)
        if not _are_equal(raw[1:], sample[1:]):
            # The labels that count are the preprocessor's.
            is_one = isinstance(sample.labels, np.ndarray)
            labels = [sample.labels] if is_one else []
            weights = [_example_weights(sample)] if is_one else []
        return cls(
            sample=sample,
            raw_inputs=raw.inputs,
            all_labels=concatenate(labels) if labels else None,
            weights=concatenate(weights) if weights else None,
            batch_size=None if given.is_arrays else first,
            count=count if is_whole else max(given.count, 0) * first or None,
            is_whole=is_whole,
            non_finite=bad,
            is_mappable=given.is_dataset,
            is_files=given.is_files,
        )

    @property
    def inputs(self) -> Any:
        return self.sample.inputs

    @property
    def labels(self) -> Any:
        return self.sample.labels

    def first(self, count: int) -> Examples:
        return rows_of(self.sample, slice(count))


def _example_weights(batch: Examples) -> np.ndarray:
    weights, count = batch.weights, length(batch)
    has_weights = isinstance(weights, np.ndarray) and weights.size == count
    return weights.ravel() if has_weights else np.ones(count)


def _count_to_keep(data: Source, examples: Examples) -> int:
    """Fewer, if a preprocessor makes them large."""
    if not tasks.is_task(data.model):
        return _MOST_KEPT
    one = data.preprocessed(rows_of(examples, slice(1))).inputs
    size = sum(array.nbytes for array in tree.flatten(one))
    return min(_MOST_KEPT, max(_FEWEST_KEPT, _MOST_BYTES // size))


def _are_equal(first: Any, second: Any) -> bool:
    first, second = tree.flatten(first), tree.flatten(second)
    return len(first) == len(second) and all(map(np.array_equal, first, second))


def count_non_finite(structure: Any) -> int:
    arrays = (array for array in tree.flatten(structure) if array is not None)
    floats = (array for array in arrays if array.dtype.kind in "fV")
    return sum(a.size - np.count_nonzero(np.isfinite(a)) for a in floats)


def see_also(problem: str) -> str:
    return f' See also `kh.recommend("{problem}", model)`.'


def architecture(model: keras.Layer) -> str:
    """A model's column in the guideline."""
    parts = walk.all_layers(model)
    if any(isinstance(layer, layers.RNN) for layer in parts):
        return "recurrent"
    return "convolutional" if any(hasattr(x, "kernel_size") for x in parts) else "dense"


@dataclasses.dataclass
class Evidence:
    model: keras.Model
    data: Data
    measured: Measurement
    batch_size: int
    probed: int

    @functools.cached_property
    def kernels(self) -> list[Signals]:
        return [row for row in self.measured.layers if row.has_kernel]

    @functools.cached_property
    def entries(self) -> list[Signals]:
        """The first layer with a kernel, and any other that gets an input as it is."""
        inputs = tree.flatten(self.data.first(self.probed)[0])
        sizes = [statistics_of(x).size for x in inputs if x.dtype.kind in "fiu"]
        found = [row for row in self.kernels[:1] if row.received]
        for row in self.kernels[1:]:
            got = row.received
            if got and any(math.isclose(got.size, s, rel_tol=1e-5) for s in sizes):
                found.append(row)
        return found

    @functools.cached_property
    def hidden(self) -> list[Signals]:
        """The layers before the last one with a kernel, which gives predictions."""
        rows = self.measured.layers
        with_kernels = [index for index, row in enumerate(rows) if row.has_kernel]
        return rows[: with_kernels[-1]] if with_kernels else rows

    @functools.cached_property
    def is_trained(self) -> bool:
        """As far as its optimizer, its batch statistics and its frozen weights tell."""
        optimizer = getattr(self.model, "optimizer", None)
        parts = [row.layer for row in self.measured.layers]
        norms = [x for x in parts if isinstance(x, layers.BatchNormalization)]
        return (
            bool(optimizer and optimizer.iterations.numpy())
            or any(map(layer_kinds.has_seen_data, norms))
            or any(not row.layer.trainable for row in self.kernels)
        )

    @functools.cached_property
    def reading(self) -> model_outputs.Reading | None:
        """What the output means, if it picks one class per example and has labels."""
        outputs, labels = self.measured.outputs, self.data.all_labels
        if labels is None or tree.is_nested(outputs) or outputs.ndim != 2:
            return None
        try:
            reading = model_outputs.read_one(self.model, outputs)
        except ValueError:
            return None
        is_binary = reading.result == "sigmoid" and outputs.shape[1] == 1
        return reading if reading.result == "softmax" or is_binary else None

    @functools.cached_property
    def class_masses(self) -> np.ndarray | None:
        """The weight of each class among the labels, where they stand for the whole."""
        if self.reading is None or self.data.all_labels is None:
            return None
        ids, weights = as_array(class_ids(self.data.all_labels)), self.data.weights
        is_sorted_part = not self.data.is_whole and (np.diff(ids) != 0).mean() < 0.002
        if is_sorted_part or ids.min() < 0 or weights is None or not weights.any():
            return None
        return np.bincount(ids, weights / weights.mean())

    def retrofit(self, line: str, by_hand: str) -> str:
        """A line that copies the model, if it can be copied."""
        if walk.has_graph(self.model):
            return f"model = kh.retrofit.{line}"
        return f"# In the model's class: {by_hand}."

    def finding(
        self, problem: str, message: str, fix: str, rows: Any = (), **numbers: float
    ) -> Finding:
        if "kh.prefit." in fix and self.is_trained:
            message += (
                " The line draws new weights, which suits training from scratch. To "
                "fine-tune, give it only your new layers, with `layers=`."
            )
        names = tuple(row.name for row in rows)
        numbers = {name: float(value) for name, value in numbers.items()}
        return Finding(problem, message, fix, names, numbers)
