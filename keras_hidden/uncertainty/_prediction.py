"""The summary of several predictions for the same examples."""

import dataclasses
from collections.abc import Sequence
from types import EllipsisType
from typing import Any, TypeAlias

import numpy as np


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Prediction:
    """What Monte Carlo passes, or the members of an ensemble, say together.

    Index it as you would its arrays, by rows or by a mask over the leading axes.

    Attributes:
        kind: `"softmax"`, `"sigmoid"` or `"regression"`.
        mean: The mean probabilities or values, with any classes last.
        variance: Their variance over the passes (NumPy's, with `ddof=0`).
        entropy: The entropy of `mean` in nats: all the uncertainty. There is one
            value per softmax and per sigmoid unit. `None` for regression.
        mutual_information: `entropy` less the mean entropy of the passes: the part
            that comes from their disagreement. `None` for regression.
        samples: The passes along a new first axis if asked for, else `None`.

    Example:
        >>> head = keras.layers.Dense(3, "softmax")
        >>> model = keras.Sequential([keras.layers.Dropout(0.5), head])
        >>> result = kh.uncertainty.mc_predict(model, np.ones((5, 8)), verbose=0)
        >>> surest = result[np.argsort(result.entropy)[:2]]
        >>> surest.kind, surest.mean.shape
        ('softmax', (2, 3))
    """

    kind: str
    mean: np.ndarray
    variance: np.ndarray
    entropy: np.ndarray | None
    mutual_information: np.ndarray | None
    samples: np.ndarray | None = None

    # Without this, `a, b = result` and `np.array(result)` would go through the rows.
    __iter__ = None

    def __getitem__(self, rows: Any) -> "Prediction":
        arrays: dict[str, Any] = {
            name: np.stack([x[rows] for x in array])
            if name == "samples"
            else array[rows]
            for name, array in self._arrays().items()
        }
        return dataclasses.replace(self, **arrays)

    def _arrays(self) -> dict[str, np.ndarray]:
        return {k: v for k, v in vars(self).items() if k != "kind" and v is not None}

    def __repr__(self) -> str:
        shapes = ", ".join(f"{name}: {a.shape}" for name, a in self._arrays().items())
        return f"<Prediction of kind {self.kind!r}; {shapes}>"


# For a model with several outputs, one in place of each.
Predictions: TypeAlias = Prediction | list[Prediction] | dict[str, Prediction]


def entropy(probabilities: np.ndarray, kind: str) -> np.ndarray:
    """In nats. A softmax loses its last axis, and a sigmoid keeps its shape."""

    def terms(p: np.ndarray) -> np.ndarray:
        return 0 - p * np.log(np.maximum(p, 1e-300))

    if kind == "softmax":
        return terms(probabilities).sum(-1)
    return terms(probabilities) + terms(1 - probabilities)


class RunningMoments:
    """Running statistics by Welford's method. Their size is that of one pass."""

    def __init__(self, kind: str, shape: Sequence[int], keep: bool = False) -> None:
        self._kind = kind
        self._count = np.zeros((shape[0], *[1] * (len(shape) - 1)))
        self._mean, self._squares = np.zeros(shape), np.zeros(shape)
        self._entropy = np.zeros(shape[:-1] if kind == "softmax" else shape)
        self._samples: list[np.ndarray] | None = [] if keep else None

    def add(self, values: np.ndarray, rows: np.ndarray | EllipsisType = ...) -> None:
        self._count[rows] += 1
        step = values - self._mean[rows]
        self._mean[rows] += step / self._count[rows]
        self._squares[rows] += step * (values - self._mean[rows])
        if self._kind != "regression":
            self._entropy[rows] += entropy(values, self._kind)
        if self._samples is not None:
            self._samples.append(values.astype("float32"))

    def result(self) -> Prediction:
        count = np.maximum(self._count, 1)
        total = information = None
        if self._kind != "regression":
            total = entropy(self._mean, self._kind)
            own = self._entropy / (count[..., 0] if self._kind == "softmax" else count)
            information = np.maximum(total - own, 0).astype("float32")
            total = total.astype("float32")
            if self._kind == "sigmoid" and total.ndim > 1 and total.shape[-1] == 1:
                total, information = total[..., 0], information[..., 0]
        return Prediction(
            self._kind,
            self._mean.astype("float32"),
            (self._squares / count).astype("float32"),
            total,
            information,
            None if self._samples is None else np.stack(self._samples),
        )


def join(parts: Sequence[Prediction]) -> Prediction:
    """Puts the results of successive batches together."""
    arrays: dict[str, Any] = {
        name: np.concatenate([vars(p)[name] for p in parts], int(name == "samples"))
        for name in parts[0]._arrays()
    }
    return dataclasses.replace(parts[0], **arrays)
