"""Turns `stream(class_weight=)` into sample weights."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import tensorflow as tf

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _element
from keras_hidden.augment._engine._element import LABELS, WEIGHTS


def weigher(
    class_weight: Mapping[int, float] | None, is_single: Callable[[Any], bool]
) -> Callable[[Any], Any]:
    """A function that gives a dataset's element its weights."""
    if class_weight is None:
        return lambda element: element
    if not isinstance(class_weight, Mapping) or not class_weight:
        rule = "a dict from class ids to weights"
        raise checks.invalid("class_weight", rule, class_weight)
    ids = [checks.integer("class_weight key", key, 0, 10**7) for key in class_weight]
    # The last entry stands for all higher ids.
    table = np.ones(max(ids) + 2, "float32")
    table[ids] = [checks.number(f"class_weight[{i}]", class_weight[i], 0) for i in ids]

    def weigh(element: Any) -> Any:
        fields = _element.split(element)
        if not tf.is_tensor(fields.get(LABELS)):
            raise ValueError("`class_weight` needs data with one tensor of labels.")
        weights = _weights(fields[LABELS], table, 0 if is_single(fields) else 1)
        if fields.get(WEIGHTS) is not None:
            given = tf.cast(fields[WEIGHTS], "float32")
            weights = given * tf.reshape(weights, tf.shape(given))
        return _element.join(element, {**fields, WEIGHTS: weights})

    return weigh


def _weights(labels: Tensor, table: np.ndarray, batch_rank: int) -> Tensor:
    shape = tuple(labels.shape[batch_rank:])
    if len(shape) > 1 or None in shape or labels.dtype == tf.string:
        raise ValueError(
            "`class_weight` needs a class id or a vector of known length per image. "
            f"Received: {labels.dtype.name} labels of shape {labels.shape}"
        )
    labels = tf.cast(labels, "float32")
    if shape in ((), (1,)):
        labels = labels[..., 0] if shape else labels
        tensorflow_glue.require(
            tf.reduce_all(labels >= 0), "`class_weight` needs class ids from 0 up."
        )
        # A soft binary label lies between the weights of 0 and 1.
        low, high = (
            tf.gather(table, tf.minimum(tf.cast(end(labels), "int32"), len(table) - 1))
            for end in (tf.floor, tf.math.ceil)
        )
        return low + (high - low) * (labels % 1)
    if len(table) - 1 > shape[0]:
        raise ValueError(
            f"`class_weight` names class {len(table) - 2}, but the labels have only "
            f"{shape[0]} classes."
        )
    per_class = table[np.minimum(np.arange(shape[0]), len(table) - 1)]
    # The label-weighted mean; 1 for a multi-label row with no class.
    total = tf.reduce_sum(labels, -1)
    mean = tf.math.divide_no_nan(tf.reduce_sum(labels * per_class, -1), total)
    return tf.where(total > 0, mean, 1.0)
