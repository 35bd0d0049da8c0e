"""Finds the temperature under which held-out labels are most likely."""

import math
import warnings
from collections.abc import Callable

import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.data.labels import checked_ids
from keras_hidden._core.model.model_outputs import Reading, are_probabilities
from keras_hidden.uncertainty._scores import shaped_like

LOWEST, HIGHEST = 0.01, 1000.0
# Past this many logits (256 MiB), a random share of the decisions is kept.
_MOST_VALUES = 2**26
_CHUNK_VALUES = 2**20
_LABELS = "data[1]"


class Decisions:
    """One output's logits, labels and weights: a row per softmax or sigmoid unit.

    Args:
        reading: What the output means.
        ignore_class: A class id that marks a position without a label.
        name: What messages call the output.

    Attributes:
        takes_ids: Whether the labels were class ids.
    """

    def __init__(self, reading: Reading, ignore_class: int | None, name: str) -> None:
        self.reading, self.ignore_class, self.name = reading, ignore_class, name
        self.takes_ids = False
        # Each has the logits less their largest, the label's logit, and the weights.
        self._chunks: list[list[np.ndarray]] = []
        self._share, self._values = 1.0, 0
        self._random = np.random.default_rng(0)

    def add(self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray) -> None:
        """The logits have their classes last, and `weights` an entry per decision."""
        if labels.dtype.kind not in "biuf" or not np.isfinite(labels).all():
            raise checks.invalid(_LABELS, "labels that are numbers, not NaN", labels)
        if self.reading.result == "sigmoid":
            labels = shaped_like(logits, labels, _LABELS)
            logits = np.stack([np.zeros_like(logits), logits], -1)
            labels = np.stack([1 - labels, labels], -1)
        elif labels.ndim == logits.ndim and labels.shape[self.reading.axis] > 1:
            labels = np.moveaxis(labels, self.reading.axis, -1)
            labels = shaped_like(logits, labels, _LABELS)
            weights = weights * labels.any(-1)  # A row of zeros has no label.
        else:
            self.takes_ids = True
            if labels.ndim == logits.ndim:
                labels = labels.squeeze(self.reading.axis)
            labels = shaped_like(logits[..., 0], labels, _LABELS)
            weights = weights * (labels != self.ignore_class)
        used = (weights > 0) & (self._random.random(weights.shape) < self._share)
        logits, labels, weights = logits[used], labels[used], weights[used]
        step = max(1, _CHUNK_VALUES // logits.shape[-1])
        for start in range(0, len(weights), step):
            rows = slice(start, start + step)
            self._keep(logits[rows], labels[rows], weights[rows])
        while self._values > _MOST_VALUES:
            self._halve()

    def _keep(
        self, logits: np.ndarray, labels: np.ndarray, weights: np.ndarray
    ) -> None:
        # A logit of minus infinity rules its class out, and so does this one.
        logits = np.maximum(logits - logits.max(-1, keepdims=True), -1e30)
        if self.takes_ids:
            fix = "Give padding a weight of 0, or compile with `ignore_class`."
            ids = checked_ids(_LABELS, labels, logits.shape[-1], fix)
            true = logits[np.arange(len(ids)), ids]
        elif are_probabilities(labels, "softmax"):
            true = (labels * logits).sum(-1) / labels.sum(-1)
        elif self.reading.result == "sigmoid":
            rule = "labels from 0 to 1 for a sigmoid"
            raise checks.invalid(_LABELS, rule, np.unique(labels[:, 1]))
        else:
            raise checks.invalid(_LABELS, "class ids, or rows that sum to 1", labels)
        self._chunks.append([logits, true, weights])
        self._values += logits.size

    def _halve(self) -> None:
        self._share /= 2
        for chunk in self._chunks:
            kept = self._random.random(len(chunk[0])) < 0.5
            chunk[:] = [array[kept] for array in chunk]
        self._values = sum(chunk[0].size for chunk in self._chunks)

    def temperature(self) -> float:
        count = sum(len(weights) for _, _, weights in self._chunks)
        if not count:
            raise ValueError(
                f"`data` has no label for the {self.name} that counts: all are masked, "
                "ignored or have a weight of 0."
            )
        if not any(true.any() for _, true, _ in self._chunks):
            # The likelihood has no maximum. Laplace's rule of succession takes over.
            accuracy = (count + 1) / (count + 2)
            result = min(1.0, _root(lambda t: self._mean(_confidence, t) - accuracy))
            warnings.warn(
                f"The {self.name} makes no mistake on `data`, which therefore cannot "
                f"tell how sure it should be. The temperature is {result:.3g}. Pass "
                "more examples, and none that the model was trained on.",
                stacklevel=3,
            )
            return result
        result = _root(lambda t: self._mean(_slope, t))
        if not LOWEST * 1.001 < result < HIGHEST / 1.001:
            warnings.warn(
                f"The temperature of the {self.name} stops at its limit, {result:.4g}. "
                "Check that the model is trained, and that the labels fit their rows.",
                stacklevel=3,
            )
        return result

    def _mean(self, function: Callable[..., np.ndarray], temperature: float) -> float:
        total = sum(
            weights @ function(np.exp(logits / temperature), logits, true)
            for logits, true, weights in self._chunks
        )
        return total / sum(weights.sum() for _, _, weights in self._chunks)


def _slope(powers: np.ndarray, logits: np.ndarray, true: np.ndarray) -> np.ndarray:
    """The cross-entropy's derivative by `1 / temperature`, in which it is convex."""
    return np.einsum("ij,ij->i", powers, logits) / powers.sum(-1) - true


def _confidence(powers: np.ndarray, *_: np.ndarray) -> np.ndarray:
    return 1 / powers.sum(-1, dtype="float64")


def _root(falling: Callable[[float], float]) -> float:
    """Where a function of the temperature reaches 0, by bisection; else a limit."""
    low, high = LOWEST, HIGHEST
    while high / low > 1 + 1e-5:
        middle = math.sqrt(low * high)
        low, high = (middle, high) if falling(middle) >= 0 else (low, middle)
    return low
