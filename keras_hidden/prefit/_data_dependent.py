"""Krähenbühl's data-dependent initialization."""

import dataclasses
from typing import Any

import keras
import numpy as np

from keras_hidden._core.model import probe, walk
from keras_hidden.prefit._balancing import balance
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._fitting import fit_layers, prepare
from keras_hidden.prefit._shared._linear import Linear
from keras_hidden.prefit._shared._report import Report, Row


@dataclasses.dataclass(frozen=True)
class DataDependentRow(Row):
    """Adds where the directions came from, and the result of balancing."""

    units: int | None = None
    units_from_data: int | None = None
    scale: float | None = None
    change_rate: float | None = None


def data_dependent(
    model: keras.Model,
    data: Any,
    *,
    method: str = "random",
    mean: float = 0.1,
    between_layers: bool = True,
    max_iterations: int = 10,
    layers: walk.Selection = None,
    samples: int | None = None,
    seed: int | None = None,
    verbose: int = 1,
) -> Report:
    """Sets weights from data so that all units, and all layers, learn at one rate.

    1. Each Dense, EinsumDense and convolution layer gets new directions.
    2. Within the layer, each unit's pre-activation is given the mean `mean` and a
       standard deviation of 1: `W /= sigma` and `b = mean - mu / sigma`.
    3. Between layers, noise is propagated back from the logits, and each kernel is
       multiplied by `sqrt(r / geometric_mean(r))`, where `r = rms(dW) / rms(W)`.
       Biases follow, so a chain of ReLU and pooling layers keeps its output.

    Step 3 is exact for such chains only. Unlike the authors' code, it uses one noise
    for all rounds, and halves a step that does not help or would overflow. It stops
    when activations have grown 2**32 times (16 times under float16), and warns if the
    rates still differ a hundredfold. A `LayerScale` counts as 1, since it is meant to
    start small.

    Directions come from at most 8,192 patches per layer (more for over 2,048 units).
    There is at most one per four patches, and with PCA one per input dimension. The
    other units are random.

    This **replaces trained weights**. To fine-tune, freeze the pretrained layers
    first, or name the new ones in `layers`.

    Args:
        model: Any Keras model. If the call fails, its weights are unchanged.
        data: Training inputs, in any form that `fit` takes. Labels are ignored.
        method: The directions. `"random"` is Gaussian, `"pca"` takes the principal
            components of the layer's input patches, and `"kmeans"` the centroids of
            the whitened patches; it needs scikit-learn.
        mean: The mean pre-activation after step 2, in layers that have a bias.
        between_layers: Whether to take step 3.
        max_iterations: The most rounds of step 3.
        layers: The layers to set, as for `lsuv`.
        samples: How many examples to measure on, as for `lsuv`.
        seed: Makes the result repeatable.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report like that of `lsuv`. Each row has `units`, `units_from_data`, and
        from step 3 the `scale` and the `change_rate` over the geometric mean.

    Example:
        >>> model = keras.Sequential([keras.layers.Dense(8, "relu") for _ in range(4)])
        >>> x = np.random.default_rng(0).normal(0, 50, (256, 4))
        >>> report = kh.prefit.data_dependent(model, x, seed=0, verbose=0)
        >>> [round(row.change_rate, 2) for row in report]
        [1.0, 1.0, 1.0, 1.0]

    Reference:
        Krähenbühl et al., 2015, https://arxiv.org/abs/1511.06856
    """
    _fitting.check_options(
        method=method,
        mean=mean,
        between_layers=between_layers,
        max_iterations=max_iterations,
    )
    mean, max_iterations = float(mean), int(max_iterations)
    (inputs, _, _), rng = prepare("data_dependent", model, data, layers, samples, seed)
    linears: list[Linear] = []

    def fit(linear: Linear, visit: probe.Visit) -> Row:
        found = _set_directions(linear, visit, method, rng)
        linear.standardize(visit, mean)
        linears.append(linear)
        fields = _fitting.names(linear.layer)
        return DataDependentRow(**fields, units=linear.units, units_from_data=found)

    with _fitting.drafting(model, inputs) as draft:
        rows = fit_layers(model, inputs, draft, layers, fit, DataDependentRow, verbose)
        if between_layers:
            scales, rates = balance(model, inputs, linears, max_iterations, rng)
            fitted = [index for index, row in enumerate(rows) if not row.skipped]
            for index, scale, rate in zip(fitted, scales, rates, strict=True):
                rows[index] = dataclasses.replace(
                    rows[index], scale=float(scale), change_rate=float(rate)
                )
    return Report(rows)


_MOST_PATCHES = 8192
# With fewer, a direction fits the sample's noise, and its scale is off on new data.
_PATCHES_PER_DIRECTION = 4


def _set_directions(
    linear: Linear, visit: probe.Visit, method: str, rng: np.random.Generator
) -> int:
    """Sets the kernels. Returns how many units came from the data, not by chance."""
    matrices = [
        rng.standard_normal(k.matrix_shape, "float32") / k.matrix_shape[1] ** 0.5
        for k in linear.kernels
    ]
    count = 0
    if method != "random" and linear.has_patches():
        most = max(_MOST_PATCHES, _PATCHES_PER_DIRECTION * matrices[-1].shape[-1])
        patches, _ = linear.patches(visit, most, rng)
        count = _fill(matrices[0], patches, method, rng)
        if len(matrices) == 2:
            # A separable convolution's pointwise kernel sees the depthwise outputs.
            patches = np.concatenate(patches @ matrices[0], axis=1)[None]
            count = _fill(matrices[1], patches, method, rng)
    linear.set_kernels(matrices)
    return count


def _fill(
    matrices: np.ndarray, patches: np.ndarray, method: str, rng: np.random.Generator
) -> int:
    """Overwrites the first columns of each group with what its patches yield."""
    # A grouped convolution keeps its groups side by side in one matrix.
    shares = len(patches) // len(matrices)
    blocks = [block for matrix in matrices for block in np.hsplit(matrix, shares)]
    count = 0
    for block, points in zip(blocks, patches, strict=True):
        wanted = min(block.shape[1], len(points) // _PATCHES_PER_DIRECTION)
        centred = points - points.mean(axis=0)
        found = _whitening(centred, wanted)
        if method == "kmeans" and wanted > 1 and found.size:
            found = found @ _centroids(centred @ found, wanted, rng).T
        block[:, : found.shape[1]] = found / np.linalg.norm(found, axis=0)
        count += found.shape[1]
    return count


def _whitening(centred: np.ndarray, most: int) -> np.ndarray:
    """The top eigenvectors of the covariance, each over the root of its eigenvalue."""
    count, width = centred.shape
    # Both products have the same eigenvalues, so decompose the smaller.
    product = centred.T @ centred if width <= count else centred @ centred.T
    values, vectors = np.linalg.eigh(product)
    kept = np.flatnonzero(values > max(1e-9 * values[-1], 1e-30))[::-1][:most]
    values, vectors = values[kept], vectors[:, kept]
    if width > count:
        vectors = centred.T @ vectors / np.sqrt(values)
    return vectors * np.sqrt(count / values)


def _centroids(points: np.ndarray, count: int, rng: np.random.Generator) -> np.ndarray:
    lengths = np.linalg.norm(points, axis=1, keepdims=True)
    points = (points / np.maximum(lengths, 1e-12)).astype("float32")
    # Unlike `KMeans`, this gives the same result on any number of threads.
    clustering = _fitting.clustering().MiniBatchKMeans(
        count, n_init=1, max_iter=10, random_state=rng.integers(2**31)
    )
    centroids = clustering.fit(points).cluster_centers_
    # Repeated inputs give repeated centroids, and twin units would never part.
    distinct = np.unique(centroids.round(4) + 0.0, axis=0)
    return distinct[distinct.any(axis=1)]
