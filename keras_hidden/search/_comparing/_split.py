"""The training data and the validation data of a comparison."""

from __future__ import annotations

import dataclasses
import itertools
import math
import os
import warnings
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import checks, seeds
from keras_hidden._core.data import epochs, sampling, source
from keras_hidden._core.data.labels import are_ids
from keras_hidden._core.data.source import Examples, Source, length, rows_of
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import walk
from keras_hidden._core.store import fingerprint
from keras_hidden.augment import ImageFiles
from keras_hidden.search import _holding_out

# The validation set is scored in about this many parts, for the jackknife.
PARTS = 20
_BATCH_SIZE, _MOST_CLASSES, _MOST_GENERATED = 32, 1000, 100_000


def _arrays(examples: Examples) -> list[np.ndarray]:
    return [array for array in tree.flatten(tuple(examples)) if array is not None]


def _as_fit_reads(examples: Examples) -> Examples:
    """`fit` narrows float64 arrays, but not datasets."""

    def narrow(array: Any) -> Any:
        is_wide = array is not None and array.dtype == "float64"
        return array.astype(keras.config.floatx(), copy=False) if is_wide else array

    return tree.map_structure(narrow, examples)


def _digest(batches: list[Examples]) -> str:
    arrays = (array for batch in batches for array in _arrays(batch))
    digest = fingerprint.digest(list(map(fingerprint.of_array, arrays)))
    return f"{sum(map(length, batches))} examples, SHA-256 {digest[:16]}"


def _read(data: Source, keeps_order: bool) -> list[Examples]:
    """One batch of everything, unless the examples differ in shape.

    Data that shuffles itself gives the same each time, unless it `keeps_order`.
    """
    batches = list(map(_as_fit_reads, data.all_batches()))
    sampling.check_has_values(batches[0].inputs)
    if len({str(source.example_shapes(batch)) for batch in batches}) > 1:
        if keeps_order:
            return batches
        return sorted(batches, key=lambda batch: _digest([batch]))
    whole = source.concatenate(batches)
    if keeps_order or data.is_arrays:
        return [whole]
    return [rows_of(whole, np.argsort(fingerprint.of_rows(_arrays(whole))))]


def in_memory(data: Source, reason: str) -> Examples:
    """All examples in one set of arrays. `reason` says what needs that."""
    is_fixed = data.is_arrays or data.is_files
    batches = _read(data, is_fixed)
    if len(batches) > 1:
        raise ValueError(
            f"{reason} needs examples of one shape, but those of `{data.name}` differ."
        )
    is_checked = not is_fixed and data.can_repeat
    if is_checked and _digest(_read(data, False)) != _digest(batches):
        warnings.warn(
            f"`{data.name}` gives other examples on each pass, but {reason} reads it "
            "into memory once. If it augments, leave that out, and pass the "
            "augmentation as `common`.",
            stacklevel=2,
        )
    return batches[0]


def batches_of(examples: Examples, size: int, key: int | None) -> tf.data.Dataset:
    """With a `key`, each pass has an order of its own."""
    arrays = Source(keras.utils.pack_x_y_sample_weight(*examples))
    batches = epochs.Epochs(key or 0).batches(arrays, size, key is not None)
    return epochs.prefetched(batches)


@dataclasses.dataclass(frozen=True)
class _Batches:
    batches: list[Examples]

    def __len__(self) -> int:
        return len(self.batches)

    def __iter__(self) -> Iterator[Any]:
        return (keras.utils.pack_x_y_sample_weight(*one) for one in self.batches)


@dataclasses.dataclass(frozen=True)
class Validation:
    """Held in memory and in one order, so that all runs score the same parts of it."""

    batches: list[Examples]

    @classmethod
    def read(cls, data: Source, keeps_order: bool) -> Validation:
        return cls(_read(data, keeps_order))

    def image_size(self) -> tuple[int, int]:
        shape = self.batches[0].inputs.shape
        return shape[1:3] if checks.data_format(None) == "channels_last" else shape[2:]

    def dataset(self, batch_size: int, is_fixed: bool) -> tf.data.Dataset:
        """Shuffled once, as classes may be sorted. Small sets get small batches."""
        if len(self.batches) > 1:
            return Source(_Batches(self.batches)).dataset()
        count = length(self.batches[0])
        order = np.random.RandomState(0).permutation(count)
        size = batch_size if is_fixed else min(batch_size, math.ceil(count / PARTS))
        return batches_of(rows_of(self.batches[0], order), size, None)


def class_ids(labels: Any) -> np.ndarray | None:
    """The class of each example, if the labels are one-hot rows or whole numbers."""
    if not isinstance(labels, np.ndarray) or labels.ndim > 2:
        return None
    if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
        return None
    if not are_ids(labels.shape[1:]):
        is_one_hot = np.isin(labels, (0, 1)).all() and (labels.sum(1) == 1).all()
        return labels.argmax(1) if is_one_hot else None
    ids = labels.ravel().astype("int64")
    is_few = len(np.unique(ids)) <= min(_MOST_CLASSES, len(ids) / 2)
    return ids if is_few and (ids == labels.ravel()).all() else None


def _held_out(examples: Examples, key: int) -> tuple[Examples, Examples]:
    ids = class_ids(examples.labels)
    ids = np.zeros(length(examples)) if ids is None else ids
    kept, held = _holding_out.split(ids, _holding_out.SHARE, key)
    return rows_of(examples, kept), rows_of(examples, held)


@dataclasses.dataclass(frozen=True)
class Split:
    """The data of all runs.

    Attributes:
        train: `Examples`, `ImageFiles`, or the user's own batches.
        validation: As the plain model gets it.
        validation_files: Where that came from, if from files.
        image_size: What files are stretched to.
        has_fixed_batch: Whether the model takes batches of one size only.
        steps: The batches that every run trains on in an epoch.
        is_whole_pass: Whether those are one pass over `train`.
    """

    train: Any
    validation: Validation
    validation_files: ImageFiles | None
    image_size: tuple[int, int] | None
    batch_size: int
    has_fixed_batch: bool
    steps: int
    is_whole_pass: bool

    @classmethod
    def read(
        cls,
        data: Any,
        validation_data: Any,
        model: keras.Model,
        *,
        batch_size: int | None,
        steps: int | None,
        seed: int | None,
        is_for_ray: bool,
    ) -> Split:
        data = rereadable(data)
        given, key = Source(data, model), seeds.make_key("split", seed or 0)
        declared = walk.declared_batch_size(model)
        if not (given.is_arrays or given.is_files):
            if batch_size is not None:
                fix = "`data` has batches of its own."
                raise checks.invalid("batch_size", "left out", batch_size, fix)
            with epochs.uncounted(data):
                batch_size = length(next(given.examples()))
        batch_size = batch_size or declared or _BATCH_SIZE

        train = data
        if given.is_files:
            if validation_data is None:
                train, validation_data = data.split(_holding_out.SHARE, seed=key)
        elif validation_data is None:
            train, held = _held_out(in_memory(given, "holding a part of it out"), key)
            validation_data = held.for_fit()
        elif given.is_arrays or (given.is_dataset and is_for_ray):
            train = in_memory(given, "`ray`")

        if isinstance(validation_data, list) and len(validation_data) in (2, 3):
            validation_data = tuple(validation_data)  # As in `fit`.
        held_out = Source(validation_data, model, name="validation_data", shuffle=False)
        validation = Validation.read(held_out, held_out.is_files)
        if isinstance(train, Examples) and _digest([train]) == _digest(
            validation.batches
        ):
            warnings.warn(
                "`validation_data` is the training data, so whatever fights "
                "overfitting will look worse. Leave it out, and a fifth is held out.",
                stacklevel=4,
            )
        count = _count_batches(train, batch_size, steps)
        return cls(
            train,
            validation,
            validation_data if held_out.is_files else None,
            validation.image_size() if given.is_files else None,
            batch_size,
            declared is not None,
            steps or count,
            steps in (None, count),
        )

    @property
    def training_data(self) -> Any:
        """In a form that the package's functions take as `data`."""
        return self.train.for_fit() if isinstance(self.train, Examples) else self.train

    def in_memory(self) -> dict[str, list[Examples]]:
        """The batches that have been read, by the name of their argument."""
        train = {"data": [self.train]} if isinstance(self.train, Examples) else {}
        return train | {"validation_data": self.validation.batches}

    def rows_with_gaps(self) -> dict[str, Examples]:
        """An example with NaN or infinity from each set that has any."""
        found = {}
        for name, batches in self.in_memory().items():
            for batch in batches:
                for array in (one for one in _arrays(batch) if one.dtype.kind == "f"):
                    sums = array.sum(tuple(range(1, array.ndim)), "float64")
                    if len(rows := np.flatnonzero(~np.isfinite(sums))):
                        found[name] = rows_of(batch, rows[:1])
        return found

    def settings(self) -> dict[str, Any]:
        """What tells a directory's data from other data."""
        if isinstance(self.train, Examples):
            train = _digest([self.train])
        elif isinstance(self.train, ImageFiles):
            files = [
                (os.path.basename(path), os.path.getsize(path))
                for path in self.train.paths
            ]
            labels = fingerprint.Describer().describe(self.train.labels)
            train = f"{len(files)} files, SHA-256 {fingerprint.digest([files, labels])}"
        else:
            # Its passes may all differ.
            train = "batches"
        return {
            "data": train,
            "validation_data": _digest(self.validation.batches),
            "batch_size": self.batch_size,
            "steps_per_epoch": self.steps,
        }


def rereadable(data: Any) -> Any:
    """All runs need the batches, which a generator gives only once."""
    if not isinstance(data, Iterator):
        return data
    batches = list(itertools.islice(Source(data).all_batches(), _MOST_GENERATED + 1))
    if len(batches) > _MOST_GENERATED:
        raise ValueError(
            f"`data` is a generator of more than {_MOST_GENERATED:,} batches, and "
            "cannot start again for each run. Pass a `PyDataset` or a dataset."
        )
    return _Batches(batches)


def _count_batches(train: Any, batch_size: int, steps: int | None) -> int:
    """In one pass. Where that is unknown, the given `steps` spare the counting."""
    if isinstance(train, Examples | ImageFiles):
        count = length(train) if isinstance(train, Examples) else len(train)
        return math.ceil(count / batch_size)
    data = Source(train)
    if data.count >= 0 or steps:
        return data.count
    data.require_end("Pass `steps_per_epoch`.")
    with epochs.uncounted(train):
        return sum(1 for _ in train)
