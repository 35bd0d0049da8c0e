"""The one reader of labels: a class id per example, or a row of each class's share."""

import numpy as np
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.lazy import tf
from keras_hidden._core.typing import Shape, Tensor


def are_ids(example_shape: Shape) -> bool:
    """Whether an example's label of this shape is one number, not a row of shares."""
    return tuple(example_shape) in ((), (1,))


def class_ids(labels: Tensor) -> Tensor:
    """From ids, or from one-hot or soft rows by their largest share."""
    if not are_ids(labels.shape[1:][-1:]):
        return ops.cast(ops.argmax(labels, -1), "int32")
    return ops.cast(ops.round(ops.cast(ops.reshape(labels, (-1,)), "float32")), "int32")


def checked_ids(name: str, ids: np.ndarray, classes: int, fix: str) -> np.ndarray:
    """As int64, if all are ids of a model with that many classes."""
    is_number = ids.dtype.kind in "biuf"
    if not is_number or not np.isin(ids, range(classes)).all():
        rule = f"class ids from 0 to {classes - 1}, as the model has {classes} classes"
        raise checks.invalid(name, rule, np.unique(ids), fix)
    return ids.astype("int64")


def mixed_shape(labels: Tensor, classes: int | None, user: str) -> Shape:
    """The shape of labels once they can be mixed."""
    shape = tuple(labels.shape)
    if len(shape) > 2 or None in shape[1:]:
        raise ValueError(
            f"{user} needs a class id or a vector of known length for each example. "
            f"Received: labels of shape {shape}. Name other targets in `roles`."
        )
    if not are_ids(shape[1:]):
        if classes not in (None, shape[1]):
            rule = f"{shape[1]}, the length of the labels, or left out"
            raise checks.invalid("num_classes", rule, classes)
        return shape
    if classes is None and "int" in str(labels.dtype):
        raise ValueError(
            f"{user} cannot mix class ids without `num_classes`. Pass it, and train "
            f"with a categorical loss, not a sparse one. For labels of 0 and 1 that "
            "go with one sigmoid unit, pass `num_classes=1`, and for the targets of a "
            'regression `roles`, such as `("image", "value")`.'
        )
    return shape if classes in (None, 1) else (shape[0], classes)


def for_mixing(labels: Tensor, classes: int | None, user: str, check: bool) -> Tensor:
    """Float32 shares of each class. With `check`, their values are checked."""
    shape = mixed_shape(labels, classes, user)
    values = ops.cast(labels, "float32")
    if shape[1:] == tuple(labels.shape[1:]):
        fits = (values >= 0) & (values <= 1.0001)
        message = (
            f"{user} mixes labels from 0 to 1, but received others. For class ids, "
            "pass the right `num_classes`. For the targets of a regression, pass "
            '`roles`, such as `("image", "value")`.'
        )
    else:
        ids = ops.reshape(values, (-1,))
        fits = (ids >= 0) & (ids < classes) & ops.equal(ids % 1, 0)
        message = f"Class ids must be whole, from 0 and below num_classes={classes}."
        values = ops.one_hot(ops.cast(ids, "int32"), classes, dtype="float32")
    if check:
        tensorflow_glue.require(ops.all(fits), message)
    return values


def class_weights(labels: Tensor, table: np.ndarray, batch_rank: int) -> Tensor:
    """Each example's weight, in tf.data. The table's last entry is for higher ids."""
    shape = tuple(labels.shape[batch_rank:])
    if len(shape) > 1 or None in shape or labels.dtype == tf.string:
        raise ValueError(
            "`class_weight` needs a class id or a vector of known length per image. "
            f"Received: {labels.dtype.name} labels of shape {labels.shape}. For "
            'masks, give the layer `roles=("image", "mask")`.'
        )
    labels = tf.cast(labels, "float32")
    if are_ids(shape):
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
