"""Whether the labels have anything to do with their rows."""

import zlib
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core.arrays import is_text
from keras_hidden._core.data.source import length, rows_of
from keras_hidden.advice._checks import learning_rate
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output, ids_of
from keras_hidden.advice._report import Finding

# A model that has failed to learn is evidence too, so fewer rows do.
_FEWEST, _FEWEST_IF_FAILED, _MOST = 500, 200, 2000
_WIDTH, _SHUFFLES, _CLEAR = 256, 40, 4.5


def _bags(rows: Any) -> np.ndarray:
    """Which of `_WIDTH` hashed words or tokens each row has."""
    bags = np.zeros((len(rows), _WIDTH))
    for bag, row in zip(bags, rows, strict=True):
        words = str(np.ravel(row).tolist()).lower().split()
        bag[[zlib.crc32(word.strip("[],'\"").encode()) % _WIDTH for word in words]] = 1
    return bags


def _pooled(values: np.ndarray) -> np.ndarray:
    """Means over blocks of an image or a series, and how much each block varies."""
    parts, blocks = np.stack([values, values**2], -1), 4 if values.ndim > 3 else 8
    for axis in range(1, max(2, values.ndim - 1)):
        starts = np.unique(np.arange(blocks) * parts.shape[axis] // blocks)
        parts = np.add.reduceat(parts, starts, axis)
    return parts.reshape(len(values), -1)


def _views(array: np.ndarray) -> list[np.ndarray]:
    """Tables of numbers that describe each row, each in another way."""
    if is_text(array):
        return [_bags(array)]
    flat = array.reshape(len(array), -1)
    if flat.shape[1] > 2**14:
        flat = flat[:, :: flat.shape[1] // 2**12]
        return [flat.astype("float32")]
    views = [flat.astype("float32")]
    if array.dtype.kind == "i" and flat.shape[1] > 1:
        views.append(_bags(flat[:, :1024]))
    elif array.ndim > 2:
        views.append(_pooled(array.astype("float32")))
        spectrum = abs(np.fft.rfft(array.astype("float32"), axis=1))
        views.append(_pooled(spectrum))
    return views


def _standardized(table: np.ndarray) -> np.ndarray:
    spread = table.std(0)
    return (table - table.mean(0))[:, spread > 0] / spread[spread > 0]


def _surprise(table: np.ndarray, labels: np.ndarray) -> float:
    """By how many standard deviations these labels fit better than shuffled ones.

    The fit is judged by single columns, by all together, and by near neighbours.
    """
    table, random = _standardized(table), np.random.default_rng(0)
    if not table.size:
        return 0
    products = table @ table.T
    distances = products.diagonal()[:, None] + products.diagonal() - 2 * products
    np.fill_diagonal(distances, np.inf)
    neighbours = np.argpartition(distances, 10, axis=1)[:, :10]

    def measures(y: np.ndarray) -> list[float]:
        by_column = ((table.T @ y) ** 2).sum(1)
        by_neighbours = np.einsum("ik,ijk->", y, y[neighbours])
        return [by_column.max(), by_column.sum(), by_neighbours]

    chance = np.array([measures(random.permutation(labels)) for _ in range(_SHUFFLES)])
    return float(np.max((measures(labels) - chance.mean(0)) / (chance.std(0) + 1e-12)))


def _as_table(output: Output, labels: np.ndarray) -> np.ndarray | None:
    if output.class_ids is not None:
        ids = ids_of(labels)
        classes, counts = np.unique(ids, return_counts=True)
        # With few rows outside the commonest class, no relation could show.
        if len(ids) - counts.max() < 100:
            return None
        table = ids[:, None] == classes[np.argsort(-counts)[:32]]
    else:
        table = _views(labels)[-1 if labels.dtype.kind == "i" else 0]
        table = table[:, np.argsort(-table.std(0))[:32]]
    table = _standardized(table.astype("float32"))
    return table if table.size else None


def _has_generalized(case: Evidence, output: Output) -> bool:
    """Whether the model itself shows a relation, or may."""
    if case.has_own_fit and case.on_validation:
        return case.on_validation[output.index].skill > 0.03
    if case.history.has_validation and output.is_alone:
        return case.history.validation_loss.min() < 0.97 * case.in_training[0].guessing
    return case.has_own_fit and case.in_training[output.index].skill > 0.5


def _best_surprise(case: Evidence, labels: np.ndarray) -> float:
    best = 0.0
    for array in tree.flatten(case.data.raw_inputs):
        for view in _views(array[:_MOST]):
            if (best := max(best, _surprise(view, labels))) > _CLEAR:
                return best
    return best


def no_signal(case: Evidence) -> Iterator[Finding]:
    sample = rows_of(case.data.sample, slice(_MOST))
    fewest = _FEWEST_IF_FAILED if case.was_fitted else _FEWEST
    judged = [one for one in case.outputs if one.is_compared]
    if not judged or length(sample) < fewest or not case.is_sound:
        needs = f"{fewest} labels, and has {length(sample)}"
        if length(sample) >= fewest or not judged:
            needs = f"a compiled model and {fewest} labels"
        case.skipped.append(f"no_signal needs {needs}.")
        return
    for output in judged:
        labels = _as_table(output, output.part_of(sample.labels))
        if labels is None or _has_generalized(case, output):
            continue
        if (surprise := _best_surprise(case, labels)) > _CLEAR:
            continue
        # Trial steps judge all outputs together, so for one of several `fit` must tell.
        is_tried = output.is_alone or not case.has_own_fit
        if not (is_tried and learning_rate.trials_learn(case)):
            message = (
                f"{output.title}In {length(sample)} rows the labels seem unrelated to "
                "the inputs: no column and no near neighbour tells more of them than "
                "of shuffled labels, and the model is no better. Either labels and "
                "rows are mismatched, or the relation is too hard for these tests."
            )
            fix = "# Look at some rows with their labels. Was one shuffled alone?"
            yield case.finding("no_signal", message, fix, surprise=surprise)
