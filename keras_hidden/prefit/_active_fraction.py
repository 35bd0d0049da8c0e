"""Aguirre and Fuentes's initialization of ReLU and output layers."""

import dataclasses
import warnings
from typing import Any

import keras
import numpy as np

from keras_hidden._core import seeds
from keras_hidden._core.data import sampling
from keras_hidden._core.model import probe, walk
from keras_hidden._core.orthonormal import orthonormal
from keras_hidden.prefit import _output_fit, _trace
from keras_hidden.prefit._shared import _fitting, _options
from keras_hidden.prefit._shared._linear import Linear, spread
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
    its weights and bias are scaled, to give its output the deviation `stddev`. Other
    layers get a zero bias, and that deviation before their activation.

    If `data` has labels `Y`, an output layer with inputs `X` gets `W = pinv(X) T` and
    `b = mean(T - X W)`, where `T = 4 Y - 2` for classes. Beyond the paper, `T = Y` for
    regression, and with under two examples per feature the fit is a ridge regression.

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
        A report like that of `lsuv`. Each row has the `method` that set the layer,
        and its measured `active_fraction` if a ReLU follows.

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
    walk.check_model(model)
    _options.check(
        fraction=fraction,
        stddev=stddev,
        output_fit=output_fit,
        layers=layers,
        samples=samples,
        seed=seed,
    )
    rng = np.random.default_rng(seeds.make_key("active_fraction", seed))
    data = sampling.for_model(data, model, seed=seed)
    inputs, labels = _take(data, samples, seed, output_fit)
    fitted: list[Linear] = []

    def fit(linear: Linear, visit: probe.Visit) -> Row:
        names, key = _fitting.names(linear.layer), id(linear.layer)
        head = trace.heads.get(key)
        if head and labels is not None and _output_fit.can_fit(linear):
            found = _output_fit.labels_by_output(model, trace.outputs, labels)
            classes: bool | None = output_fit == "classes"
            if output_fit == "auto":
                classes = _output_fit.wants_classes(model, head)
            own = found[head.output_index]
            method = _output_fit.fit(linear, visit, own, classes, rng)
            fitted.append(linear)
            return ActiveFractionRow(**names, method=method)
        linear.set_kernels([orthonormal(rng, *k.matrix_shape) for k in linear.kernels])
        method, active = _scale(linear, visit, trace.slopes.get(key), fraction, stddev)
        return ActiveFractionRow(**names, method=method, active_fraction=active)

    with _fitting.drafting(model, inputs) as draft:
        trace = _trace.trace(model, inputs, draft)
        row_type = ActiveFractionRow
        report = _fitting.fit_layers(
            model, inputs, draft, layers, fit, row_type, verbose
        )
        if output_fit in ("classes", "values") and not fitted:
            raise ValueError(
                f"output_fit={output_fit!r} needs a trainable dense or convolution "
                "layer that gives the model's output, directly or through a softmax "
                "or sigmoid. Pass `output_fit=None`."
            )
        _warn_if_no_fraction_was_set(report)
    return report


def _take(
    data: Any, samples: int | None, seed: int | None, output_fit: str | None
) -> tuple[Any, Any]:
    if output_fit is None:
        return sampling.take(data, samples, seed), None
    inputs, labels = sampling.take_labeled(data, samples, seed)
    if labels is None and output_fit != "auto":
        raise ValueError(
            f"output_fit={output_fit!r} needs labels. Pass `data` as `(x, y)`, or as "
            "a dataset of such pairs."
        )
    return inputs, labels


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
        linear.normalize(spread(values) / stddev, thresholds)
        return "scaled: no ReLU follows", None
    if linear.has_bias:
        # In floating point, 10 * (1 - 0.8) is just below 2.
        index = min(int(len(values) * (1 - fraction) + 1e-6), len(values) - 1)
        by_unit = values.T.copy()
        by_unit.partition(index)
        thresholds = by_unit[:, index]
    shifted = values - thresholds
    linear.normalize(spread(np.maximum(shifted, slope * shifted)) / stddev, thresholds)
    method = "active fraction" if linear.has_bias else "scaled: no bias"
    return method, float(np.mean(shifted > 0))


def _warn_if_no_fraction_was_set(report: Report) -> None:
    methods = [str(vars(row)["method"]) for row in report]
    scaled = sum(method.startswith("scaled") for method in methods)
    # One of them may be an output layer without labels.
    if scaled > 1 and "active fraction" not in methods:
        warnings.warn(
            "`fraction` had no effect: no layer with a bias feeds a ReLU directly (a "
            "normalization layer in between would undo the bias). The layers were "
            "only scaled.",
            stacklevel=3,
        )
