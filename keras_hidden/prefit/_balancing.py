"""The third step of `data_dependent`: scales layers until they learn at one rate."""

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
from keras_hidden.prefit._shared._linear import Linear

# Logarithms, like all rates, sizes and steps below.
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


def balance(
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
