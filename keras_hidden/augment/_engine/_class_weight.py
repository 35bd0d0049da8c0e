"""Turns `class_weight` into a weight for each example, or for each pixel."""

from __future__ import annotations

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.data.labels import class_weights
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import _signature
from keras_hidden.augment._engine._roles import IMAGES, LABELS, MASKS, WEIGHTS, Fields

if TYPE_CHECKING:
    from keras_hidden.augment._engine._base import Augmentation


class Weigher:
    """Labels are weighed before they are mixed, and masks after they have moved."""

    def __init__(self, layer: Augmentation, class_weight: Any) -> None:
        self._layer = layer
        self._table = None if class_weight is None else _table(class_weight)

    def before(self, fields: Fields) -> Fields:
        if self._table is None or _is_by_pixel(fields):
            return fields
        if not tf.is_tensor(fields.get(LABELS)):
            raise ValueError(
                "`class_weight` needs data with one tensor of labels, or with a mask."
            )
        is_single = _signature.is_single(self._layer, fields)
        weights = class_weights(fields[LABELS], self._table, 0 if is_single else 1)
        return _with_weights(fields, weights)

    def after(self, fields: Fields) -> Fields:
        if self._table is None or not _is_by_pixel(fields):
            return fields
        mask, table = fields[MASKS], self._table
        if mask.shape.rank is None:
            rank = fields[IMAGES].shape.rank
            mask = tf.reshape(mask, tf.concat([tf.shape(mask)[: rank - 1], [-1]], 0))
            mask = tf.ensure_shape(mask, [None] * rank)
        elif mask.shape.rank < fields[IMAGES].shape.rank:
            mask = mask[..., None]
        elif self._layer.data_format == "channels_first":
            channel_axis = 0 if _signature.is_single(self._layer, fields) else 1
            mask = tf.experimental.numpy.moveaxis(mask, channel_axis, -1)

        def by_id() -> Tensor:
            ids = tf.cast(mask[..., 0], "int32")
            weights = tf.gather(table, tf.clip_by_value(ids, 0, len(table) - 1))
            return tf.where(ids < 0, 0.0, weights)

        def by_share() -> Tensor:
            classes = tf.minimum(tf.range(tf.shape(mask)[-1]), len(table) - 1)
            shares = tf.cast(mask, "float32")
            # Anything else is `mask_fill`.
            shares = tf.where((shares >= 0) & (shares <= 1), shares, 0.0)
            return tf.reduce_sum(shares * tf.gather(table, classes), -1)

        if mask.shape[-1] is None:
            weights = tf.cond(tf.shape(mask)[-1] == 1, by_id, by_share)
        else:
            weights = by_id() if mask.shape[-1] == 1 else by_share()
        return _with_weights(fields, weights)


def _is_by_pixel(fields: Fields) -> bool:
    return fields.get(LABELS) is None and fields.get(MASKS) is not None


def _with_weights(fields: Fields, weights: Tensor) -> Fields:
    """Multiplies those that there are, from the first axis on."""
    if fields.get(WEIGHTS) is not None:
        given = tf.cast(fields[WEIGHTS], "float32")
        missing = given.shape.rank - weights.shape.rank
        weights = given[(..., *[None] * -missing)] * weights[(..., *[None] * missing)]
    return {**fields, WEIGHTS: weights}


def _table(class_weight: Any) -> np.ndarray:
    """The weight of each class id, and a last one for all higher ids."""
    if not isinstance(class_weight, Mapping) or not class_weight:
        rule = "a dict from class ids to weights"
        raise checks.invalid("class_weight", rule, class_weight)
    ids = [checks.integer("class_weight key", key, 0, 10**7) for key in class_weight]
    table = np.ones(max(ids) + 2, "float32")
    table[ids] = [checks.number(f"class_weight[{i}]", class_weight[i], 0) for i in ids]
    return table
