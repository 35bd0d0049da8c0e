"""The frame of a pre-fitting function: check, select, visit in order, and commit."""

import collections
import math
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, lazy, seeds
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Examples, Source
from keras_hidden._core.model import kernel_layout, probe, walk
from keras_hidden._core.model.layer_kinds import WrapsKernels
from keras_hidden._core.typing import Layer
from keras_hidden.initializers import Fixup
from keras_hidden.layers import SpectralNormalization
from keras_hidden.prefit._shared._linear import Linear
from keras_hidden.prefit._shared._report import Row

_SPECTRAL = (SpectralNormalization, keras.layers.SpectralNormalization)


def clustering() -> Any:
    return lazy.require("sklearn.cluster", "kmeans", 'method="kmeans"')


def _check_fraction(name: str, value: Any) -> None:
    if not (checks.is_number(value) and 0 < value <= 1):
        raise checks.invalid(name, "a share of outputs, above 0 and at most 1", value)


def _check_method(name: str, value: Any) -> None:
    if checks.choice(name, value, ("random", "pca", "kmeans")) == "kmeans":
        clustering()


def _check_output_fit(name: str, value: Any) -> None:
    if value is not None and value not in ("auto", "classes", "values"):
        raise checks.invalid(name, '"auto", "classes", "values" or None', value)


def _check_samples(name: str, value: Any) -> None:
    if value is not None:
        checks.integer(name, value, 1, checks.MOST_EXAMPLES)


# An option's name means the same in every pre-fitting function.
_RULES: dict[str, Callable[[str, Any], object]] = {
    "batch_size": lambda name, value: checks.integer(name, value, 2, math.inf),
    "between_layers": checks.flag,
    "fraction": _check_fraction,
    "layers": lambda name, value: walk.check_selection(value),
    "max_iterations": lambda name, value: checks.integer(name, value, 1, 10**5),
    "mean": checks.number,
    "method": _check_method,
    "output_fit": _check_output_fit,
    "samples": _check_samples,
    "seed": lambda name, value: checks.seed(value),
    "stddev": checks.positive,
    "tolerance": checks.positive,
}


def check_options(**options: Any) -> None:
    for name, value in options.items():
        if name in _RULES:
            _RULES[name](name, value)


def names(layer: Layer) -> dict[str, Any]:
    """The fields that identify a layer's row."""
    return {"name": layer.name, "path": layer.path or layer.name}


def wrappers_around(model: Layer) -> dict[int, list[Layer]]:
    """By the `id` of any layer, the kernel wrappers around it, outermost first."""
    around = collections.defaultdict(list)
    for wrapper in walk.all_layers(model):
        if isinstance(wrapper, (WrapsKernels, *_SPECTRAL)):
            for layer in walk.all_layers(wrapper.layer):
                around[id(layer)].append(wrapper)
    return around


def reason_to_skip(layer: Layer, wrappers: Sequence[Layer]) -> str | None:
    """Why the kernels of a layer, within these `wrappers`, must stay as they are."""
    if not layer.built:
        return "never called"
    if not kernel_layout.has_plain_kernels(layer):
        return "quantized or under LoRA"
    is_known = isinstance(layer, kernel_layout.WITH_KERNELS)
    kernels = kernel_layout.kernels(layer) if is_known else []
    if not (layer.trainable and all(k.variable.trainable for k in kernels)):
        return "frozen"
    if any(isinstance(wrapper, _SPECTRAL) for wrapper in wrappers):
        return "spectral-normalized"
    initializer = getattr(layer, "kernel_initializer", None)
    if isinstance(initializer, Fixup) and initializer.zero:
        return "zero by Fixup"
    return None


def nothing_to_do(
    needed: str, selection: walk.Selection, rows: Iterable[Row]
) -> ValueError:
    """The error for a call that has skipped every layer, or found none."""
    reasons = sorted({str(row.skipped) for row in rows})
    return ValueError(
        f"There is no layer to initialize: that takes a trainable {needed}"
        + ("" if selection is None else f" among layers={selection!r}")
        + (f". Those found are {' or '.join(reasons)}." if reasons else ".")
    )


def prepare(
    purpose: str,
    model: Layer,
    data: Any,
    selection: walk.Selection,
    samples: int | None,
    seed: int | None,
    labeled: bool = False,
) -> tuple[Examples, np.random.Generator]:
    """Checks the common arguments. Gives the sample, and the source of new weights."""
    walk.check_model(model)
    check_options(layers=selection, samples=samples, seed=seed)
    rng = seeds.generator(purpose, seed)
    source = Source(data, model, seed=seed)
    return sampling.take(source, checks.plain(samples), seed, labeled=labeled), rng


def drafting(model: Layer, inputs: Any) -> probe.Draft:
    """Builds the model, and gives a block that changes it only if it ends well."""
    probe.build(model, inputs)
    return probe.Draft()


def fit_layers(
    model: Layer,
    inputs: Any,
    draft: probe.Draft,
    selection: walk.Selection,
    fit: Callable[[Linear, probe.Visit], Row],
    row_type: type[Row],
    verbose: int,
) -> list[Any]:
    """The rows from `fit` for each selected linear layer, in execution order."""
    around = wrappers_around(model)
    selected = walk.select(model, selection)
    layers = [layer for layer in selected if isinstance(layer, kernel_layout.LINEAR)]
    # A wrapper puts a kernel of its own in place for its call, so stop before that.
    stops = [(around[id(layer)] or [layer])[0] for layer in layers]
    layer_at = dict(zip(map(id, stops), layers, strict=True))
    rows: dict[int, Row] = {}
    fitted_kernels: set[int] = set()
    verbose = checks.verbose(verbose)
    progress = keras.utils.Progbar(len(layers), verbose=verbose, unit_name="layer")

    def visit(visit: probe.Visit) -> None:
        layer = layer_at[id(visit.layer)]
        reason = reason_to_skip(layer, around[id(layer)])
        if reason is None:
            kernel = id(kernel_layout.kernels(layer)[-1].variable)
            if kernel in fitted_kernels:
                reason = "shares an earlier layer's kernel"
            fitted_kernels.add(kernel)
        if reason:
            rows[id(layer)] = row_type(**names(layer), skipped=reason)
        else:
            rows[id(layer)] = fit(Linear(layer, around[id(layer)], draft), visit)
        progress.update(len(rows), finalize=False)

    probe.run(model, inputs, stops, visit)
    for layer in layers:
        rows.setdefault(id(layer), row_type(**names(layer), skipped="never called"))
    if not fitted_kernels:
        needed = "Dense, EinsumDense or convolution layer"
        raise nothing_to_do(needed, selection, rows.values())
    progress.update(len(layers), finalize=True)
    return list(rows.values())
