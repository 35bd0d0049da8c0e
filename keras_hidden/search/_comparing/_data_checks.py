"""Finds data on which the scores of a comparison would mean nothing."""

import warnings
from typing import Any

import keras
import numpy as np

from keras_hidden._core.arrays import has_text
from keras_hidden._core.data.source import Examples
from keras_hidden._core.model import probe, tasks
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.model.signals import statistics_of
from keras_hidden.search._comparing._split import Split, class_ids

# Values that a resampler makes so many times larger or smaller count as rescaled.
_RESCALED, _MEASURED_ROWS = 8, 1024


def _are_numbers(values: Any) -> bool:
    return isinstance(values, np.ndarray) and values.dtype.kind in "fiu"


def check_labels(model: keras.Model, split: Split) -> None:
    """Keras has no error for these, or one that does not name the cause."""
    if not probe.has_call(model) and not tasks.has_own(model, "test_step"):
        raise ValueError("The model cannot be scored. Give it `call` or a `test_step`.")
    if tasks.is_task(model) or tasks.has_own_training(model) or model.loss is None:
        return
    known = describe_loss(model.loss)
    is_binary = known is not None and known.family == "binary"
    for name, batches in split.in_memory().items():
        if (labels := batches[0].labels) is None:
            raise ValueError(f"`{name}` has no labels. Pass a tuple, `(x, y)`.")
        if has_text(labels):
            raise ValueError(
                f"The labels of `{name}` are texts. Number them, as by "
                "`np.unique(y, return_inverse=True)`."
            )
        # A label whose weight is 0 may be anything.
        if is_binary and _are_numbers(labels) and batches[0].weights is None:
            low, high = labels.min(), labels.max()
            if low < -0.01 or high > 1.01:
                raise ValueError(
                    f"A binary loss needs labels from 0 to 1, but those of `{name}` go "
                    f"from {low:g} to {high:g}. `kh.diagnose` says how to mend that."
                )


def _size(values: np.ndarray) -> float:
    return statistics_of(values[:: max(1, len(values) // _MEASURED_ROWS)]).size


def warn_if_rescaled(before: Examples, after: Examples) -> None:
    """For a function of `(x, y)`, which the validation data does not pass."""
    pairs = {"inputs": (before.inputs, after.inputs)}
    if class_ids(before.labels) is None:
        pairs["targets"] = before.labels, after.labels
    for name, pair in pairs.items():
        if not all(map(_are_numbers, pair)):
            continue
        low, high = sorted(map(_size, pair))
        if high > _RESCALED * low:
            warnings.warn(
                f"A function of `(x, y)` has rescaled the training {name}, but those "
                "for validation stay as they are, so its scores mean nothing. Scale "
                "within the model, as `kh.retrofit.normalize_inputs` does for inputs.",
                stacklevel=2,
            )
