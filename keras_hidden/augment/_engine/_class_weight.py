"""Turns `stream(class_weight=)` into sample weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.data.labels import class_weights
from keras_hidden._core.lazy import tf
from keras_hidden.augment._engine._element import LABELS, WEIGHTS


def weigher(
    class_weight: Mapping[int, float] | None, is_single: Callable[[Any], bool]
) -> Callable[[Any], Any]:
    """A function that gives the fields of an element their weights."""
    if class_weight is None:
        return lambda fields: fields
    if not isinstance(class_weight, Mapping) or not class_weight:
        rule = "a dict from class ids to weights"
        raise checks.invalid("class_weight", rule, class_weight)
    ids = [checks.integer("class_weight key", key, 0, 10**7) for key in class_weight]
    table = np.ones(max(ids) + 2, "float32")
    table[ids] = [checks.number(f"class_weight[{i}]", class_weight[i], 0) for i in ids]

    def weigh(fields: dict[str, Any]) -> dict[str, Any]:
        if not tf.is_tensor(fields.get(LABELS)):
            raise ValueError("`class_weight` needs data with one tensor of labels.")
        weights = class_weights(fields[LABELS], table, 0 if is_single(fields) else 1)
        if fields.get(WEIGHTS) is not None:
            given = tf.cast(fields[WEIGHTS], "float32")
            weights = given * tf.reshape(weights, tf.shape(given))
        return {**fields, WEIGHTS: weights}

    return weigh
