"""Each of a model's outputs, with its labels and its loss."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core.arrays import as_array, as_tensor
from keras_hidden._core.data.labels import are_ids
from keras_hidden._core.model import activations, model_outputs, tasks
from keras_hidden._core.model.losses import Loss, describe_loss
from keras_hidden.advice._data import Data

# The values that an activation can give.
REACH = {
    "relu": (0, math.inf),
    "relu6": (0, 6),
    "softplus": (0, math.inf),
    "exponential": (0, math.inf),
    "sigmoid": (0, 1),
    "hard_sigmoid": (0, 1),
    "softmax": (0, 1),
    "tanh": (-1, 1),
    "softsign": (-1, 1),
}


@dataclasses.dataclass(frozen=True)
class Output:
    """One output.

    Attributes:
        index, path: Its place among the model's outputs.
        is_alone: Whether it is the only one.
        values: What it gave for the examples that the layers were measured on.
        all_labels: Its part of all labels that were read, or `None`.
    """

    model: keras.Model
    index: int
    path: model_outputs.Path
    is_alone: bool
    values: np.ndarray
    all_labels: Any

    @classmethod
    def all_of(cls, model: keras.Model, outputs: Any, data: Data) -> list["Output"]:
        leaves, found = tree.flatten_with_path(outputs), []
        for index, (path, values) in enumerate(leaves):
            one = cls(model, index, path, len(leaves) == 1, values, None)
            labels = one.part_of(data.all_labels)
            is_number = labels is not None and labels.dtype.kind in "biuf"
            found.append(
                dataclasses.replace(one, all_labels=labels) if is_number else one
            )
        return found

    def part_of(self, structure: Any) -> Any:
        """This output's part of the labels or the weights."""
        if self.is_alone:
            leaves = tree.flatten(structure)
            return leaves[0] if len(leaves) == 1 else None
        return model_outputs.pick(structure, self.model, self.index, self.path)

    @property
    def title(self) -> str:
        """What starts a message about it."""
        names = getattr(self.model, "output_names", None) or ()
        name = names[self.index] if self.index < len(names) else (*self.path, "")[0]
        return "" if self.is_alone else f"Output {name!r}: "

    @functools.cached_property
    def loss(self) -> Any:
        return model_outputs.loss_of(self.model, self.index, self.path)

    @functools.cached_property
    def known(self) -> Loss | None:
        return describe_loss(self.loss)

    @property
    def family(self) -> str | None:
        return self.known.family if self.known else None

    def option(self, name: str, default: Any = None) -> Any:
        return self.known.config.get(name, default) if self.known else default

    @property
    def takes_ids(self) -> bool:
        return self.known is not None and self.known.takes_ids

    @property
    def is_compared(self) -> bool:
        """Whether the compiled loss holds it against its labels."""
        is_own = tasks.has_own(self.model, "compute_loss")
        return self.loss is not None and self.all_labels is not None and not is_own

    @property
    def has_label_per_value(self) -> bool:
        labels = self.all_labels
        return labels is not None and labels[0].size == self.values[0].size

    @functools.cached_property
    def ending(self) -> activations.Activation:
        """Its last activation, if the values bear that out."""
        found = activations.last_of(self.model, self.index, not self.is_alone)
        low, high = REACH.get(found.name, (-math.inf, math.inf))
        is_outside = self.values.min() < low - 0.01 or self.values.max() > high + 0.01
        return activations.LINEAR if is_outside else found

    @functools.cached_property
    def reading(self) -> model_outputs.Reading | None:
        """What it means, if it picks one class for each example, pixel or token."""
        reading = model_outputs.reading_by_loss(self.loss)
        if self.loss is None or reading is None:
            reading = model_outputs.reading_by_activation(
                self.model, self.index, not self.is_alone
            )
        if reading is None or self.all_labels is None or self.values.ndim < 2:
            return None
        units = self.values.shape[reading.axis]
        is_binary = reading.result == "sigmoid" and units == 1
        is_binary = is_binary and bool(np.isin(self.all_labels[:64], (0, 1)).all())
        is_choice = reading.result == "softmax" and units > 1
        return reading if is_choice or is_binary else None

    @functools.cached_property
    def class_ids(self) -> np.ndarray | None:
        """For all examples that were read, if each has one class."""
        if self.reading is None or self.values.ndim != 2 or self.all_labels.ndim > 2:
            return None
        return ids_of(self.all_labels)

    def loss_on(self, labels: Any, values: np.ndarray, weights: Any = None) -> float:
        """The mean of its compiled loss, which may give one number for the batch."""
        function = keras.losses.get(self.loss)
        if not isinstance(function, keras.Loss):
            if labels.ndim < values.ndim and values.shape[-1] == 1:
                labels = labels[..., None]
            elif values.ndim < labels.ndim and labels.shape[-1] == 1:
                values = values[..., None]
        pair = (as_tensor(one.astype("float32")) for one in (labels, values))
        result = getattr(function, "call", function)(*pair)
        losses = as_array(ops.cast(result, "float32")).astype("float64")
        if weights is None or losses.shape[: weights.ndim] != weights.shape:
            return float(losses.mean())
        weights = weights.reshape(weights.shape + (1,) * (losses.ndim - weights.ndim))
        return float((losses * weights).mean() / (weights.mean() or 1))

    def guess(self, labels: np.ndarray, weights: Any) -> np.ndarray | None:
        """The best values for one example, from a model that ignores its inputs."""
        shape, axis = self.values.shape[1:], self.option("axis", -1)
        fits = weights is not None and weights.any()
        if self.takes_ids:
            ids = labels.ravel().astype(int)
            each = (
                weights.ravel() if fits and weights.size == ids.size else 1.0 + 0 * ids
            )
            classes = self.values.shape[axis]
            is_valid = (ids >= 0) & (ids < classes)
            mean = np.bincount(ids[is_valid], each[is_valid], classes)
            others = [a for a in range(len(shape) + 1) if a != axis % (len(shape) + 1)]
            mean = np.expand_dims(mean / (mean.sum() or 1), tuple(others))[0]
        elif labels[0].size == math.prod(shape):
            each = weights if fits and weights.shape == labels.shape[:1] else None
            mean = np.average(labels.astype("float64"), 0, each).reshape(shape)
        else:
            return None
        if self.option("from_logits"):
            mean = np.clip(mean, 1e-6, 1 - 1e-6)
            mean = np.log(mean / (1 - mean) if self.family == "binary" else mean)
        return np.broadcast_to(mean.astype("float32"), shape)


def ids_of(labels: np.ndarray) -> np.ndarray:
    """From a class id or a one-hot row for each example."""
    if are_ids(labels.shape[1:]):
        return np.rint(labels.ravel().astype("float64")).astype(int)
    return labels.argmax(-1)
