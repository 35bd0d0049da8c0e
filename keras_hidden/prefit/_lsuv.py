"""Layer-sequential unit-variance initialization."""

import dataclasses
import math
import warnings
from typing import Any

import keras
import numpy as np

from keras_hidden._core.model import probe, walk
from keras_hidden._core.model.kernel_layout import orthonormal
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._fitting import fit_layers, prepare
from keras_hidden.prefit._shared._linear import Linear
from keras_hidden.prefit._shared._report import Report, Row


@dataclasses.dataclass(frozen=True)
class LSUVRow(Row):
    """Adds the pre-activation variance before and after scaling, and the rounds."""

    variance_before: float | None = None
    variance: float | None = None
    iterations: int = 0


def lsuv(
    model: keras.Model,
    data: Any,
    *,
    layers: walk.Selection = None,
    samples: int | None = None,
    tolerance: float = 0.02,
    max_iterations: int = 20,
    seed: int | None = None,
    verbose: int = 1,
) -> Report:
    """Gives each layer an orthonormal kernel, scaled for outputs of variance 1.

    In execution order, each Dense, EinsumDense and convolution layer gets a random
    orthonormal kernel `W`. Then `W /= sqrt(v)` repeats until `|v - 1| < tolerance`,
    where `v` is the variance of all its outputs before a fused activation. Biases
    stay as they are. A shared layer is set at its first use. On a weight-normalized
    layer the gain is scaled; spectral-normalized layers and Fixup's zero layers are
    skipped.

    This **replaces trained weights**. To fine-tune, freeze the pretrained layers
    first, or name the new ones in `layers`.

    Args:
        model: Any Keras model. If the call fails, its weights are unchanged.
        data: Training inputs, in any form that `fit` takes. Labels are ignored.
        layers: The layers to set: names, layers, classes or a predicate. A nested
            model stands for all that it contains. Frozen layers are always skipped.
        samples: How many examples to measure on: random rows of arrays, or the first
            of a dataset. By default from 1,024 small examples to 16 large ones.
        tolerance: How far from 1 a variance may end.
        max_iterations: The most rescalings per layer.
        seed: Makes the kernels and the sample repeatable.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report that prints as a table. Each row has `name`, `path`, `skipped` (a
        reason, or `None`), `variance_before`, `variance` and `iterations`.

    Example:
        >>> model = keras.Sequential([keras.layers.Dense(8, "relu", name="hidden")])
        >>> x = np.random.default_rng(0).normal(0, 50, (64, 4))
        >>> round(kh.prefit.lsuv(model, x, verbose=0)["hidden"].variance, 3)
        1.0

    Reference:
        Mishkin and Matas, 2015, https://arxiv.org/abs/1511.06422
    """
    _fitting.check_options(tolerance=tolerance, max_iterations=max_iterations)
    tolerance, max_iterations = float(tolerance), int(max_iterations)
    (inputs, _, _), rng = prepare("lsuv", model, data, layers, samples, seed)

    def fit(linear: Linear, visit: probe.Visit) -> LSUVRow:
        linear.set_kernels([orthonormal(rng, *k.matrix_shape) for k in linear.kernels])
        before = variance = _variance(linear, visit)
        iterations = 0
        while abs(variance - 1) >= tolerance and iterations < max_iterations:
            linear.scale(1 / math.sqrt(variance))
            variance, iterations = _variance(linear, visit), iterations + 1
        if abs(variance - 1) >= tolerance:
            _explain_miss(linear, variance, tolerance)
        return LSUVRow(
            **_fitting.names(linear.layer),
            variance_before=before,
            variance=variance,
            iterations=iterations,
        )

    with _fitting.drafting(model, inputs) as draft:
        return Report(fit_layers(model, inputs, draft, layers, fit, LSUVRow, verbose))


def _variance(linear: Linear, visit: probe.Visit) -> float:
    variance = float(np.var(linear.measure(visit), dtype="float64"))
    if variance == 0:
        raise linear.unusable("constant")
    return variance


def _explain_miss(linear: Linear, variance: float, tolerance: float) -> None:
    name, bias = linear.layer.name, linear.layer.bias
    if bias is not None and (spread := np.var(linear.draft.read(bias))) >= 1:
        # Scaling has only driven the kernel towards zero.
        raise ValueError(
            f"The bias of layer {name!r} alone has variance {spread:.3g}, so no kernel "
            "can bring its output to 1. Leave it out with `layers=`, or reset the bias."
        )
    warnings.warn(
        f"LSUV left layer {name!r} at variance {variance:.3g}, not within {tolerance} "
        "of 1. Raise `max_iterations` or `tolerance`.",
        stacklevel=2,
    )
