"""Krähenbühl's data-dependent initialization."""

import contextlib
import dataclasses
import functools
import math
import warnings
from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import compat
from keras_hidden._core.arrays import as_array
from keras_hidden._core.model import activation_trace, overrides, probe, walk
from keras_hidden._core.typing import Tensor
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
            scales, rates = _balance(model, inputs, linears, max_iterations, rng)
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


# Logarithms, like all rates, sizes and steps in the balancing below.
_TOLERANCE = math.log(1.05)
_WORTH_A_WARNING = math.log(100)
# How far activations may grow or shrink: the fourth root of the type's range.
_RANGE, _FLOAT16_RANGE = math.log(2**32), math.log(2**4)


@dataclasses.dataclass(frozen=True)
class _State:
    """Per layer the scale so far, the size of its inputs and its rate of change."""

    scales: np.ndarray
    sizes: np.ndarray
    rates: np.ndarray
    output_size: float


def _balance(
    model: keras.Layer,
    inputs: Any,
    linears: Sequence[Linear],
    rounds: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Returns each layer's scale, and its rate over their geometric mean.

    A layer that no gradient reaches keeps its scale, and has the rate 0.
    """
    draft = linears[0].draft
    network = _Network(model, inputs, linears, int(rng.integers(2**31)))
    start = state = network.measure()
    live = np.isfinite(start.rates)
    if not live.any():
        return np.ones(len(linears)), np.zeros(len(linears))

    def excess(state: _State) -> np.ndarray:
        return np.where(live, state.rates - state.rates[live].mean(), 0)

    def drift(state: _State, since: _State) -> float:
        return np.abs(state.sizes - since.sizes).max()

    is_half = any(linear.layer.compute_dtype == "float16" for linear in linears)
    limit = _FLOAT16_RANGE if is_half else _RANGE
    damping = carry = 1.0
    for _ in range(rounds):
        room = limit - drift(state, start)
        if np.abs(excess(state)).max() < _TOLERANCE or room < limit / 10:
            break
        growth = state.output_size - start.output_size
        steps = np.where(live, excess(state) - growth / live.sum(), 0) / 2
        # In a chain, activations change by the product of the scales so far. `carry`
        # is the share of that which was last seen: normalization layers absorb it.
        span = np.abs(np.cumsum(steps)).max()
        share = damping * min(1, 0.95 * room / (carry * span))
        before = draft.snapshot()
        trial = network.measure(state, share * steps)
        left = np.linalg.norm(excess(trial)) / np.linalg.norm(excess(state))
        if left < 1 and drift(trial, start) <= limit:
            carry = min(1, max(2 * drift(trial, state) / (share * span), 1e-3))
            state = trial
            if left > 1 - share / 10:
                break
        else:
            draft.restore(before)
            damping /= 2
    if (gap := np.ptp(state.rates[live])) > _WORTH_A_WARNING:
        warnings.warn(
            f"The layers' rates of change still differ by a factor of {np.exp(gap):.2g}"
            ". The model may be too deep to balance without normalization layers; "
            "else raise `max_iterations`.",
            stacklevel=3,
        )
    return np.exp(state.scales), np.where(live, np.exp(excess(state)), 0)


class _Network:
    """Measures the rates under one fixed noise on the logits."""

    def __init__(
        self, model: keras.Layer, inputs: Any, linears: Sequence[Linear], seed: int
    ) -> None:
        self._model, self._inputs, self._linears = model, inputs, linears
        self._draft, self._seed = linears[0].draft, seed
        heads = activation_trace.trace(model, inputs).heads.values()
        self._heads = [head for head in heads if head.gives_logits_to_activation]

    @np.errstate(all="ignore")
    def measure(self, last: _State | None = None, steps: Any = 0.0) -> _State:
        """Rescales the layers by `steps` from the `last` state, if that is given."""
        index_at = {id(linear.outer): i for i, linear in enumerate(self._linears)}
        sizes = np.zeros(len(index_at))

        def visit(visit: probe.Visit) -> None:
            index = index_at[id(visit.layer)]
            values = np.abs(visit.unpadded(as_array(visit.inputs)))
            sizes[index] = np.log(values.mean(dtype="float64"))
            if last is not None:
                # The bias follows the inputs, so the same units stay active.
                growth = sizes[index] - last.sizes[index]
                self._linears[index].scale(np.exp(steps[index]))
                self._linears[index].scale_bias(np.exp(steps[index] + growth))

        logits = self._logits([linear.outer for linear in self._linears], visit)
        output_size = np.mean(
            [np.log(as_array(z).astype("float64").std()) for z in logits]
        )
        scales = np.zeros(len(sizes)) if last is None else last.scales + steps
        return _State(scales, sizes, self._rates(), np.nan_to_num(output_size))

    def _logits(self, *visiting: Any) -> list[Tensor]:
        logits = {}

        def keep(index: int, z: Tensor) -> Tensor:
            logits[index] = z
            return z

        with contextlib.ExitStack() as stack:
            for head in self._heads:
                function = functools.partial(keep, head.output_index)
                stack.enter_context(probe.tapped(head.layer, function))
            # Kernels would be shrunk to match the small gradients behind these.
            for layer in walk.all_layers(self._model):
                if type(layer).__name__.endswith("LayerScale"):
                    stack.enter_context(overrides.intercepted(layer, lambda _, x: x))
            outputs = tree.flatten(probe.run(self._model, self._inputs, *visiting))
        outputs = [logits.get(index, output) for index, output in enumerate(outputs)]
        return [z for z in outputs if ops.is_tensor(z) and "float" in str(z.dtype)]

    def _rates(self) -> np.ndarray:
        variables = [
            variable
            for linear in self._linears
            for variable in (linear.kernels[-1].variable, *linear.gains[-1:])
        ]

        def loss(values: list[Tensor]) -> Tensor:
            rng = np.random.default_rng(self._seed)
            with self._draft.scope(list(zip(variables, values, strict=True))):
                logits = self._logits()
            total = ops.zeros(())
            for z in logits:
                # The common factor keeps float16 gradients in range.
                noise = rng.standard_normal(z.shape, "float32") / z.shape[0] ** 0.5
                total += ops.sum(ops.cast(z, "float32") * ops.array(noise))
            return total

        values = [variable.value for variable in variables]
        pairs = zip(values, compat.gradient(loss, values), strict=True)
        arrays = (np.array([*map(as_array, pair)], "float64") for pair in pairs)
        return np.array([_rate(linear, arrays) for linear in self._linears])


def _rate(linear: Linear, arrays: Any) -> float:
    """The logarithm of `rms(dW) / rms(W)`, from the layer's weights and gradients."""
    axes = linear.kernels[-1].input_axes
    pair = next(arrays)
    weights, gradients = np.square(pair).sum(tuple(axis + 1 for axis in axes))
    if linear.gains:
        # The gradient of `W = g v / |v|` has a part along `v` and a part across it.
        gains, along = np.square(next(arrays)).reshape(2, *weights.shape)
        weights, gradients = gains, along + gradients * weights / gains
    return np.log(gradients.sum() / weights.sum()) / 2
