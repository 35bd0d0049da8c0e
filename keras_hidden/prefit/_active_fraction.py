"""Aguirre and Fuentes's initialization of ReLU and output layers."""

import dataclasses
import math
import warnings
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core.data.labels import checked_ids
from keras_hidden._core.model import activation_trace, model_outputs, probe, walk
from keras_hidden._core.model.activation_trace import Head
from keras_hidden._core.model.kernel_layout import orthonormal
from keras_hidden._core.model.losses import describe_loss
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._fitting import fit_layers, prepare
from keras_hidden.prefit._shared._linear import Linear, unit_stddevs
from keras_hidden.prefit._shared._report import Report, Row


@dataclasses.dataclass(frozen=True)
class ActiveFractionRow(Row):
    """Adds how the layer was set, and the share of its outputs above zero."""

    method: str | None = None
    active_fraction: float | None = None


def active_fraction(
    model: keras.Model,
    data: Any,
    *,
    fraction: float = 0.8,
    stddev: float = 1.0,
    output_fit: str | None = "auto",
    layers: walk.Selection = None,
    samples: int | None = None,
    seed: int | None = None,
    verbose: int = 1,
) -> Report:
    """Makes each ReLU unit active on a set share of the data, and fits the output.

    In execution order, each Dense, EinsumDense and convolution layer gets a random
    orthonormal kernel. If a ReLU or leaky ReLU follows, fused or not, each unit's
    bias is `-z[floor(n * (1 - fraction))]` of its `n` sorted pre-activations. Then
    its weights and bias are scaled, to give its output the standard deviation
    `stddev`. Other layers get a zero bias, and that standard deviation before their
    activation.

    If `data` has labels `Y`, an output layer with inputs `X` gets `W = pinv(X) T` and
    `b = mean(T - X W)`, where `T = 4 Y - 2` for classes. Beyond the paper, `T = Y` for
    regression, and with under two examples per feature the fit is a ridge regression,
    with the penalty of least leave-one-out error.

    This **replaces trained weights**. To fine-tune, freeze the pretrained layers
    first, or name the new ones in `layers`.

    Args:
        model: Any Keras model. If the call fails, its weights are unchanged.
        data: Training data, in any form that `fit` takes. Sample weights are ignored.
        fraction: The share of inputs on which a unit is active.
        stddev: The standard deviation of each unit's output.
        output_fit: What the labels are: `"classes"` (ids, one-hot, soft or binary),
            `"values"`, or `"auto"` to tell from the last activation, the loss and
            the labels. `None` treats an output layer like any other.
        layers: The layers to set, as for `lsuv`.
        samples: How many examples to measure on, as for `lsuv`.
        seed: Makes the kernels and the sample repeatable.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report like that of `lsuv`. Each row has the measured `active_fraction` if a
        ReLU follows, and the `method` that set the layer: `"active fraction"`,
        `"scaled: no ReLU follows"`, `"scaled: no bias"`, `"least squares"` or
        `"ridge regression"`.

    Example:
        >>> dense = keras.layers.Dense
        >>> model = keras.Sequential([dense(8, "relu"), dense(2, "softmax")])
        >>> x = np.random.default_rng(0).normal(size=(101, 4))
        >>> report = kh.prefit.active_fraction(model, (x, x[:, 0] > 0), verbose=0)
        >>> round(report[0].active_fraction, 1), report[1].method
        (0.8, 'least squares')

    Reference:
        Aguirre and Fuentes, 2019, https://doi.org/10.1007/978-3-030-30484-3_15
    """
    _fitting.check_options(fraction=fraction, stddev=stddev, output_fit=output_fit)
    fraction, stddev = float(fraction), float(stddev)
    labeled = output_fit is not None
    (inputs, labels, _), rng = prepare(
        "active_fraction", model, data, layers, samples, seed, labeled
    )
    if labels is None and output_fit in ("classes", "values"):
        raise ValueError(
            f"output_fit={output_fit!r} needs labels. Pass `data` as `(x, y)`, or as "
            "a dataset of such pairs."
        )
    fitted: list[Linear] = []

    def fit(linear: Linear, visit: probe.Visit) -> Row:
        fields, key = _fitting.names(linear.layer), id(linear.layer)
        head = trace.heads.get(key)
        if head and labels is not None and _can_fit(linear):
            classes: bool | None = output_fit == "classes"
            if output_fit == "auto":
                classes = _wants_classes(model, head)
            own = _labels_of(model, head, labels)
            method = _fit_output(linear, visit, own, classes, rng)
            fitted.append(linear)
            return ActiveFractionRow(**fields, method=method)
        linear.set_kernels([orthonormal(rng, *k.matrix_shape) for k in linear.kernels])
        method, active = _scale(linear, visit, trace.slopes.get(key), fraction, stddev)
        return ActiveFractionRow(**fields, method=method, active_fraction=active)

    with _fitting.drafting(model, inputs) as draft:
        trace = activation_trace.trace(model, inputs)
        rows = fit_layers(model, inputs, draft, layers, fit, ActiveFractionRow, verbose)
        if output_fit in ("classes", "values") and not fitted:
            raise ValueError(
                f"output_fit={output_fit!r} needs a trainable dense or convolution "
                "layer that gives the model's output, directly or through a softmax "
                "or sigmoid. Pass `output_fit=None`."
            )
        _warn_if_no_fraction_was_set([str(row.method) for row in rows])
    return Report(rows)


def _scale(
    linear: Linear,
    visit: probe.Visit,
    slope: float | None,
    fraction: float,
    stddev: float,
) -> tuple[str, float | None]:
    linear.set_bias(0.0)
    values = linear.measure(visit)
    thresholds = np.zeros(linear.units, values.dtype)
    if slope is None:
        linear.normalize(unit_stddevs(values) / stddev, thresholds)
        return "scaled: no ReLU follows", None
    if linear.has_bias:
        # In floating point, 10 * (1 - 0.8) is just below 2.
        index = min(int(len(values) * (1 - fraction) + 1e-6), len(values) - 1)
        by_unit = values.T.copy()
        by_unit.partition(index)
        thresholds = by_unit[:, index]
    shifted = values - thresholds
    activated = np.maximum(shifted, slope * shifted)
    linear.normalize(unit_stddevs(activated) / stddev, thresholds)
    method = "active fraction" if linear.has_bias else "scaled: no bias"
    return method, float(np.mean(shifted > 0))


def _warn_if_no_fraction_was_set(methods: list[str]) -> None:
    scaled = sum(method.startswith("scaled") for method in methods)
    # One of them may be an output layer without labels.
    if scaled > 1 and "active fraction" not in methods:
        warnings.warn(
            "`fraction` had no effect: no layer with a bias feeds a ReLU directly (a "
            "normalization layer in between would undo the bias). The layers were "
            "only scaled.",
            stacklevel=3,
        )


_MOST_ROWS = 2**14
# Below this many rows a feature, an exact fit amplifies noise without bound.
_ROWS_PER_FEATURE = 2
# Singular values below this share of the largest are rounding error.
_CUTOFFS = {"float16": 3e-4, "bfloat16": 2e-3}
_FIX = "To scale the output layer like the others, pass `output_fit=None`."


def _labels_of(model: keras.Layer, head: Head, labels: Any) -> np.ndarray:
    own = model_outputs.pick(labels, model, head.output_index, head.path)
    if own is None or len(tree.flatten(labels)) != head.output_count:
        count = len(tree.flatten(labels))
        found = list(labels) if isinstance(labels, dict) else f"{count} arrays"
        raise ValueError(
            f"The labels in `data` must match the model's {head.output_count} outputs. "
            f"Received: {found}. {_FIX}"
        )
    return own


def _can_fit(linear: Linear) -> bool:
    is_one_matrix = [kernel.matrix_shape[0] for kernel in linear.kernels] == [1]
    is_grouped = getattr(linear.layer, "groups", 1) > 1
    return is_one_matrix and not is_grouped and linear.has_patches()


def _wants_classes(model: keras.Layer, head: Head) -> bool | None:
    """Whether the layer gives logits, if its activation or the model's loss tells."""
    if head.gives_logits_to_activation:
        return True
    loss = describe_loss(model_outputs.loss_of(model, head.output_index, head.path))
    return None if loss is None else loss.family != "regression"


def _fit_output(
    linear: Linear,
    visit: probe.Visit,
    labels: np.ndarray,
    classes: bool | None,
    rng: np.random.Generator,
) -> str:
    """Sets `W = pinv(X) T` and `b = mean(T - X W)`. Returns the method's name."""
    most = max(_MOST_ROWS, 2 * _ROWS_PER_FEATURE * linear.kernels[0].matrix_shape[1])
    (features,), rows = linear.patches(visit, most, rng)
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
        ids = checked_ids("labels", labels.ravel()[rows], linear.units, _FIX)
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
