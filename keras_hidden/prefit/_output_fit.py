"""Fits an output layer to the labels by least squares."""

import math
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core.model import probe
from keras_hidden.prefit import _trace
from keras_hidden.prefit._shared import _patches
from keras_hidden.prefit._shared._linear import Linear

_MOST_ROWS = 2**14
# Below this many rows a feature, an exact fit amplifies noise without bound.
_ROWS_PER_FEATURE = 2
# Singular values below this share of the largest are rounding error.
_CUTOFFS = {"float16": 3e-4, "bfloat16": 2e-3}
_FIX = "To scale the output layer like the others, pass `output_fit=None`."


def labels_by_output(model: keras.Layer, outputs: Any, labels: Any) -> list[np.ndarray]:
    """The labels in the order of the model's flattened outputs."""
    names = getattr(model, "output_names", None) or ()
    is_named = isinstance(labels, dict) and not isinstance(outputs, dict)
    if is_named and set(labels) == set(names):
        labels = [labels[name] for name in names]
    flat, count = tree.flatten(labels), len(tree.flatten(outputs))
    by_key = isinstance(labels, dict) and count > 1
    if len(flat) != count or (by_key and set(labels) != set(map(str, outputs))):
        found = list(labels) if isinstance(labels, dict) else f"{len(flat)} arrays"
        raise ValueError(
            f"The labels in `data` must match the model's {count} outputs. "
            f"Received: {found}. {_FIX}"
        )
    return flat


def can_fit(linear: Linear) -> bool:
    is_one_matrix = [kernel.matrix_shape[0] for kernel in linear.kernels] == [1]
    is_grouped = getattr(linear.layer, "groups", 1) > 1
    return is_one_matrix and not is_grouped and _patches.available(linear.layer)


def wants_classes(model: keras.Layer, head: _trace.Head) -> bool | None:
    """Whether the layer gives logits, if its activation or the model's loss tells."""
    if head.gives_logits_to_activation:
        return True
    losses = tree.flatten(getattr(model, "loss", None))
    if len(losses) != 1 or losses[0] is None:
        return None
    loss = losses[0]
    name = str(getattr(loss, "__name__", loss)).lower()
    if any(word in name for word in ("crossentropy", "hinge", "bce")):
        return True
    if any(word in name for word in ("error", "mse", "mae", "huber", "cosh")):
        return False
    return None


def fit(
    linear: Linear,
    visit: probe.Visit,
    labels: np.ndarray,
    classes: bool | None,
    rng: np.random.Generator,
) -> str:
    """Sets `W = pinv(X) T` and `b = mean(T - X W)`. Returns the method's name."""
    most = max(_MOST_ROWS, 2 * _ROWS_PER_FEATURE * linear.kernels[0].matrix_shape[1])
    (features,), rows = _patches.take(linear.layer, visit, most, rng)
    if not np.isfinite(features).all():
        raise linear.unusable("not finite")
    targets = _targets(linear, visit, labels, rows, classes)
    left, values, right = np.linalg.svd(features, full_matrices=False)
    kept = values > values[0] * _CUTOFFS.get(linear.layer.compute_dtype, 1e-6)
    if not kept.any():
        raise linear.unusable("constant")
    left, values, right = left[:, kept], values[kept], right[kept]
    is_exact = len(features) >= _ROWS_PER_FEATURE * len(values)
    penalty = 0.0 if is_exact else _best_penalty(left, values, targets)
    kernel = right.T * (values / (values**2 + penalty)) @ (left.T @ targets)
    linear.set_kernels([kernel[None]])
    linear.set_bias(np.mean(targets - features @ kernel, axis=0))
    return "least squares" if is_exact else "ridge regression"


def _targets(
    linear: Linear,
    visit: probe.Visit,
    labels: np.ndarray,
    rows: np.ndarray,
    classes: bool | None,
) -> np.ndarray:
    """`(len(rows), units)`: 2 and -2 for classes, else the labels themselves."""
    shape = linear.pre_activation(visit).shape
    if visit.steps is not None and labels.size % len(visit.steps) == 0:
        labels = labels.reshape(len(visit.steps), -1)[visit.steps]
    size, name = math.prod(shape), linear.layer.name
    if labels.dtype.kind in "OSU" or labels.size not in (size, size // linear.units):
        raise ValueError(
            f"The labels in `data` must be class ids, or numbers in the shape {shape} "
            f"of layer {name!r}. Received: {labels.dtype} of shape {labels.shape}. "
            + _FIX
        )
    if labels.size != size:
        ids = labels.ravel()[rows]
        if (wrong := ~np.isin(ids, range(linear.units))).any():
            raise ValueError(
                f"The class ids in `data` must be from 0 to {linear.units - 1} for "
                f"layer {name!r}. Received: {ids[wrong][0]}. {_FIX}"
            )
        return np.where(ids[:, None] == np.arange(linear.units), 2.0, -2.0)
    values = linear.by_unit(labels.reshape(shape)).reshape(-1, linear.units)[rows]
    values = values.astype("float64")
    if classes is None:
        sum_to_one = values.min() >= 0 and np.allclose(values.sum(1), 1, atol=1e-2)
        classes = bool(sum_to_one or np.isin(values, (0, 1)).all())
    if classes and not -1 <= values.min() <= values.max() <= 1.001:
        raise ValueError(
            f"Layer {name!r} gives logits, so its labels must be at most 1 in size. "
            f"Received values from {values.min():g} to {values.max():g}. For "
            'regression, pass `output_fit="values"`.'
        )
    # Hinge losses take -1 for 0.
    return 4 * np.maximum(values, 0) - 2 if classes else values


def _best_penalty(left: np.ndarray, values: np.ndarray, targets: np.ndarray) -> float:
    """The ridge penalty with the least leave-one-out error."""
    projected, squares = left.T @ targets, values**2

    def error(penalty: float) -> float:
        shrinkage = squares / (squares + penalty)
        residuals = targets - left @ (shrinkage[:, None] * projected)
        return np.square(residuals / (1 - left**2 @ shrinkage)[:, None]).sum()

    return min(squares.mean() * np.logspace(-6, 1, 15), key=error)
