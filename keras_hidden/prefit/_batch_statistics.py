"""Re-estimates the statistics that normalization layers use at inference."""

import dataclasses
import itertools
from typing import Any, TypeAlias

import keras
import numpy as np

from keras_hidden._core.data import sampling
from keras_hidden._core.model import probe, walk
from keras_hidden.prefit import _moments
from keras_hidden.prefit._shared import _fitting, _options
from keras_hidden.prefit._shared._report import Report, Row

Layer: TypeAlias = keras.layers.Layer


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
    _options.check(layers=layers, samples=samples, batch_size=batch_size, seed=seed)
    data = sampling.for_model(data, model, batch_size=batch_size, seed=seed)
    batches, total = sampling.in_batches(data, samples, batch_size, seed)
    first = next(batches)
    probe.build(model, first)
    found = list(filter(probe.uses_batch_statistics, walk.select(model, layers)))
    chosen = [layer for layer in found if layer.built and layer.trainable]
    moments: dict[int, _moments.Moments] = {}
    progress = keras.utils.Progbar(total, verbose=verbose, unit_name="batch")

    def visit(visit: probe.Visit) -> None:
        if id(visit.layer) not in moments:
            moments[id(visit.layer)] = _moments.Moments(visit.layer)
        moments[id(visit.layer)].add(visit)

    with probe.Draft() as draft:
        count = 0
        for inputs in itertools.chain([first], batches) if chosen else ():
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


def _commit(moments: _moments.Moments, draft: probe.Draft) -> Row:
    changes = []
    for variable, old, new in moments.result():
        draft.write(variable, new)
        if "count" not in variable.name:
            changes.append(np.ravel(new - old))
    change = float(np.sqrt(np.mean(np.concatenate(changes) ** 2)))
    names = _fitting.names(moments.layer)
    return BatchStatisticsRow(**names, batches=moments.batches, change=change)
