"""Re-estimates the statistics that normalization layers use at inference."""

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Source
from keras_hidden._core.model import layer_kinds, overrides, probe, walk
from keras_hidden.prefit._shared import _fitting
from keras_hidden.prefit._shared._report import Report, Row


@dataclasses.dataclass(frozen=True)
class BatchStatisticsRow(Row):
    """Adds the number of batches seen, and how far the statistics moved."""

    batches: int = 0
    change: float | None = None


def batch_statistics(
    model: keras.Model,
    data: Any,
    *,
    layers: walk.Selection = None,
    samples: int | None = None,
    batch_size: int = 128,
    seed: int | None = None,
    verbose: int = 1,
) -> Report:
    """Replaces the moving statistics of normalization layers by those of `data`.

    It covers `keras.layers.BatchNormalization` and every layer of this package that
    keeps batch statistics, recurrent ones included. The data go through once, with
    dropout off and each such layer normalizing by the batch. The new mean is that of
    all the layer's inputs, and the new variance includes the spread between batches.
    No trainable weight changes, and frozen layers keep their statistics.
    So do the time steps of a recurrent layer that no batch has.

    Args:
        model: Any Keras model. If the call fails, its weights are unchanged.
        data: Inputs, in any form that `fit` takes. Labels are ignored. Shuffle a
            dataset: each batch should look like the whole.
        layers: The layers to set, as for `lsuv`. The others use their stored
            statistics meanwhile.
        samples: How many examples to use. By default all.
        batch_size: The size of the batches that arrays are cut into, at most. A
            dataset keeps its own.
        seed: Makes the shuffling of arrays repeatable.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A report like that of `lsuv`. Each row has the number of `batches`, and the
        `change`: the root mean square of new minus old statistics.

    Example:
        >>> model = keras.Sequential([keras.layers.BatchNormalization()])
        >>> x = np.array([[1.0], [3.0], [5.0], [7.0]])
        >>> _ = kh.prefit.batch_statistics(model, x, batch_size=2, verbose=0)
        >>> [weight.item() for weight in model.get_weights()[2:]]
        [4.0, 5.0]

    Reference:
        Luo et al., 2018, https://arxiv.org/abs/1806.10779 (the "batch average")
    """
    walk.check_model(model)
    _fitting.check_options(
        layers=layers, samples=samples, batch_size=batch_size, seed=seed
    )
    samples, batch_size = checks.plain(samples), int(batch_size)
    data = Source(data, model, batch_size=batch_size, seed=seed)
    batches, total = sampling.in_batches(data, samples, batch_size, seed)
    first = next(batches)
    probe.build(model, first)
    found = list(filter(layer_kinds.uses_batch_statistics, walk.select(model, layers)))
    chosen = [layer for layer in found if layer.built and layer.trainable]
    moments: dict[int, _PooledStatistics] = {}
    verbose = checks.verbose(verbose)
    progress = keras.utils.Progbar(total, verbose=verbose, unit_name="batch")

    def visit(visit: probe.Visit) -> None:
        if id(visit.layer) not in moments:
            moments[id(visit.layer)] = _PooledStatistics(visit.layer)
        moments[id(visit.layer)].add(visit)

    with probe.Draft() as draft:
        count = 0
        for inputs in itertools.chain([first], batches):
            if not chosen:
                break
            probe.run(model, inputs, chosen, visit, every_call=True, by_batch=chosen)
            count += 1
            progress.update(count, finalize=False)
        rows = [_commit(entry, draft) for entry in moments.values()]
        for layer in found:
            if id(layer) not in moments:
                reason = "never called" if layer.trainable else "frozen"
                rows.append(BatchStatisticsRow(**_fitting.names(layer), skipped=reason))
        if not moments:
            needed = "layer with batch statistics, such as BatchNormalization"
            raise _fitting.nothing_to_do(needed, layers, rows)
    progress.update(count, finalize=True)
    return Report(rows)


# Marks the entries that a batch leaves alone, such as steps past its length. NaN
# would spread through the average, so this is a number that no statistic will hit.
_UNTOUCHED = np.float32(0.73105858)


def _read(variable: keras.Variable) -> np.ndarray:
    return as_array(variable.value).astype("float64")


class _PooledStatistics:
    """Sums over batches, each weighted by the number of values behind it.

    A variable named for a variance or a standard deviation belongs to the last mean
    before it, and gains the variance of that mean between batches. One named for a
    count gives the weights, which then differ between time steps.
    """

    def __init__(self, layer: keras.Layer) -> None:
        self.layer = layer
        self.batches = 0
        self._variables = layer_kinds.moving_statistics(layer)
        # For each variable: the weights, the weighted values, and their squares.
        self._sums = [np.zeros((3, *variable.shape)) for variable in self._variables]
        self._old = [_read(variable) for variable in self._variables]
        self._only_single_rows = True

    def add(self, visit: probe.Visit) -> None:
        inputs = visit.unpadded(as_array(visit.inputs))
        if not inputs.size:
            return
        measured = self._measure(visit)
        if not all(np.isfinite(array).all() for array in (inputs, *measured)):
            raise ValueError(
                f"The statistics of layer {self.layer.name!r} are not finite on "
                "`data`. Check the data and the layers before it."
            )
        pairs = zip(self._variables, measured, strict=True)
        count = next((values for v, values in pairs if "count" in v.name), inputs.size)
        for values, sums in zip(measured, self._sums, strict=True):
            weights = count * (values != _UNTOUCHED)
            sums += np.stack([weights, weights * values, weights * values**2])
        self.batches += 1
        self._only_single_rows &= inputs.shape[:-1] == (1,)

    def _measure(self, visit: probe.Visit) -> list[np.ndarray]:
        """This batch's statistics. The layer is left as it was."""
        before = [(v, v.value) for v in self.layer.variables if not v.trainable]
        for variable in self._variables:
            variable.assign(np.full(variable.shape, _UNTOUCHED))
        with (
            overrides.replaced(self.layer, "momentum", 0.0),
            overrides.replaced(self.layer, "renorm_momentum", 0.0),
        ):
            visit.run()
        measured = [_read(variable) for variable in self._variables]
        for variable, value in before:
            variable.assign(value)
        return measured

    def result(self) -> Iterator[tuple[keras.Variable, np.ndarray, np.ndarray]]:
        """Each variable with its old and new value. Entries without data stay."""
        if self._only_single_rows or not self._sums[0][0].any():
            raise ValueError(
                f"Layer {self.layer.name!r} saw no batch of two or more examples, so "
                "it has no statistics to take. Pass `data` in larger batches."
            )
        between = np.zeros(())
        entries = zip(self._variables, self._old, self._sums, strict=True)
        for variable, old, sums in entries:
            seen = sums[0] > 0
            average, square = sums[1:] / np.where(seen, sums[0], 1)
            if "variance" in variable.name:
                value = average + between
            elif "stddev" in variable.name:
                value = np.sqrt(square + between)
            else:
                value, between = average, np.maximum(square - average**2, 0)
            yield variable, old, np.where(seen, value, old)


def _commit(moments: _PooledStatistics, draft: probe.Draft) -> Row:
    changes = []
    for variable, old, new in moments.result():
        draft.write(variable, new)
        if "count" not in variable.name:
            changes.append(np.ravel(new - old))
    change = float(np.sqrt(np.mean(np.concatenate(changes) ** 2)))
    names = _fitting.names(moments.layer)
    return BatchStatisticsRow(**names, batches=moments.batches, change=change)
