"""What the choice of candidates depends on: the model, its data and its training."""

import dataclasses
import functools
import math
from typing import Any

import keras
import numpy as np
from keras import layers

from keras_hidden._core.data.source import Examples
from keras_hidden._core.model import (
    kernel_layout,
    layer_kinds,
    optimizers,
    restart,
    tasks,
    walk,
)
from keras_hidden.advice import _model_kinds
from keras_hidden.advice._improving._training import Training
from keras_hidden.augment import ImageFiles
from keras_hidden.search import comparing

_SMALLEST_IMAGE = 8


@dataclasses.dataclass
class Subject:
    """A built model that has not been trained here, with its data."""

    model: keras.Model
    split: comparing.Split
    training: Training

    @functools.cached_property
    def examples(self) -> Examples:
        """The training set if it is in memory; the validation set stands in."""
        is_read = isinstance(self.split.train, Examples)
        return self.split.train if is_read else self.split.validation.batches[0]

    @functools.cached_property
    def layers(self) -> list[keras.Layer]:
        return walk.all_layers(self.model)

    @functools.cached_property
    def kind(self) -> str | None:
        return _model_kinds.data_kind(self.model)

    @functools.cached_property
    def architecture(self) -> str:
        return _model_kinds.architecture(self.model)

    @functools.cached_property
    def is_pretrained(self) -> bool:
        """Whether layers that will train have learned before."""
        return any(restart.has_learned(one) for one in self.layers if one.trainable)

    @property
    def can_retrofit(self) -> bool:
        """A model's own step may ignore new layers and penalties."""
        return not tasks.has_own(self.model, "train_step")

    @property
    def has_training_mode(self) -> bool:
        """Whether new dropout or batch normalization would act."""
        return self.can_retrofit and not tasks.lacks_training_mode(self.model)

    @property
    def trained_kernels(self) -> int:
        kinds = kernel_layout.LINEAR
        return sum(isinstance(one, kinds) and one.trainable for one in self.layers)

    @property
    def has_normalization(self) -> bool:
        return any(
            "Norm" in type(one).__name__ and not isinstance(one, layers.Normalization)
            for one in self.layers
        )

    @property
    def trains_batch_norm(self) -> bool:
        norms = filter(layer_kinds.uses_batch_statistics, self.layers)
        return any(one.trainable for one in norms)

    @property
    def has_plain_rate(self) -> bool:
        """Whether it has one learning rate, which follows no schedule."""
        optimizer = self.model.optimizer
        if optimizer is None or optimizers.has_others(self.model):
            return False
        return optimizers.schedule_of(optimizer) is None

    @property
    def is_plain_pair(self) -> bool:
        """Whether the user gave `(x, y)`, as two arrays."""
        x, y, weights = self.examples
        are_arrays = isinstance(x, np.ndarray) and isinstance(y, np.ndarray)
        return self.training.form == "arrays" and are_arrays and weights is None

    @functools.cached_property
    def class_counts(self) -> dict[int, int]:
        """Empty unless a classifier gets one class for each example, unweighted."""
        labels: Any = self.examples.labels
        if isinstance(self.split.train, ImageFiles):
            labels = self.split.train.labels
        ids = comparing.class_ids(labels)
        if ids is None or self.examples.weights is not None:
            return {}
        if not _model_kinds.may_be_classifier(self.model):
            return {}
        classes, counts = np.unique(ids, return_counts=True)
        return dict(zip(classes.tolist(), counts.tolist(), strict=True))

    @functools.cached_property
    def image_size(self) -> tuple[int, ...] | None:
        """If the input is one picture, and its labels stay in place or are masks."""
        x, y, _ = self.examples
        if self.kind != "images" or not isinstance(x, np.ndarray):
            return None
        is_last = keras.config.image_data_format() == "channels_last"
        if x.ndim == 4 and x.shape[-1 if is_last else 1] in (1, 3):
            size = x.shape[1:3] if is_last else x.shape[2:]
        elif self.lacks_channels and is_last:
            size = x.shape[1:]
        else:
            return None
        is_one_label = isinstance(y, np.ndarray) and y.ndim <= 2
        is_usable = (is_one_label or self.has_masks) and x.dtype.kind in "uf"
        is_usable = is_usable and len(self.split.validation.batches) == 1
        return size if is_usable and min(size) >= _SMALLEST_IMAGE else None

    @property
    def lacks_channels(self) -> bool:
        """Whether grey images have no last axis. A graph drops one that is added."""
        is_grey = self.is_plain_pair and self.examples.inputs.ndim == 3
        return is_grey and walk.has_graph(self.model) and self.examples.labels.ndim <= 2

    @property
    def has_masks(self) -> bool:
        x, y, weights = self.examples
        is_map = isinstance(y, np.ndarray) and y.ndim > 2 and y.shape[:3] == x.shape[:3]
        return is_map and weights is None and np.array_equal(y[:64], np.round(y[:64]))

    @functools.cached_property
    def value_range(self) -> tuple[int, int] | None:
        """The pixels' range; `None` where the default of 0 to 255 holds."""
        x = self.examples.inputs[:1024]
        if x.dtype.kind == "u":
            return None
        low, high = float(x.min()), float(x.max())
        if low >= 0 and 32 < high <= 255:
            return None
        return min(0, math.floor(low)), math.ceil(high)
