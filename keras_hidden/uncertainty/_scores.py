"""Holds predictions against their labels, one decision at a time."""

import dataclasses
from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array
from keras_hidden._core.data.labels import checked_ids
from keras_hidden._core.model import model_outputs
from keras_hidden.uncertainty._prediction import Prediction, entropy

# Keras's floor for a probability under a logarithm.
_FLOOR = 1e-7


@dataclasses.dataclass(frozen=True)
class Scored:
    """Flat arrays with an entry per softmax, per sigmoid unit or per regression value.

    Those with a weight of 0 are left out.

    Attributes:
        used: Which are not left out, in the shape that they had.
        weights: Their weights.
        loss: 1 for a wrong decision and 0 for a right one, or the squared error.
        surprise: Minus the log of the label's probability; `None` for regression.
        measures: The kinds of uncertainty at hand by name, the default first.
    """

    used: np.ndarray
    weights: np.ndarray
    loss: np.ndarray
    surprise: np.ndarray | None
    measures: dict[str, np.ndarray]

    @property
    def is_regression(self) -> bool:
        return self.surprise is None

    def uncertainty(self, by: Any) -> np.ndarray:
        """What a `by` argument means."""
        if by is None or isinstance(by, str):
            name = next(iter(self.measures)) if by is None else by
            return self.measures[checks.choice("by", name, self.measures)]
        values, shape = as_array(by).astype("float64"), self.used.shape
        if values.shape != shape[: max(values.ndim, 1)] or np.isnan(values).any():
            rule = f"a name, or numbers of the shape {shape} or {shape[:1]}"
            raise checks.invalid("by", rule, by)
        return np.repeat(values, self.used.size // values.size)[self.used.ravel()]

    def mean(self, values: Any) -> float:
        return float(np.average(values, weights=self.weights))

    def total_variance(self, noise_variance: float) -> np.ndarray | None:
        """The variance of a regression's Gaussians; `None` for classes."""
        noise = checks.number("noise_variance", noise_variance, 0)
        if not self.is_regression:
            if noise:
                raise checks.invalid("noise_variance", "0 for classes", noise_variance)
            return None
        total = self.measures["variance"] + noise
        if not total.all():
            fix = "Pass the noise of the targets, such as the validation MSE."
            rule = "above 0 where the passes all agree"
            raise checks.invalid("noise_variance", rule, noise_variance, fix)
        return total


def checked_labels(y_true: Any) -> np.ndarray:
    y = as_array(y_true)
    if y.dtype.kind not in "biuf" or not y.size or not np.isfinite(y).all():
        rule = "finite numbers, at least one: not empty, and without NaN"
        raise checks.invalid("y_true", rule, y_true, "The labels come first.")
    return y


def score(y_true: Any, prediction: Any, sample_weight: Any = None) -> Scored:
    y = checked_labels(y_true)
    disagreement = {}
    if isinstance(prediction, Prediction):
        kind, mean = prediction.kind, prediction.mean.astype("float64")
        variance = prediction.variance.astype("float64")
        disagreement["variance"] = variance.sum(-1) if kind == "softmax" else variance
        if prediction.mutual_information is not None:
            disagreement["mutual_information"] = prediction.mutual_information
    else:
        kind, mean = _probabilities(prediction, y)
    check_finite(mean, *disagreement.values())
    shape = mean.shape[:-1] if kind == "softmax" else mean.shape
    weights = spread_weights("sample_weight", sample_weight, shape)
    if not (used := weights > 0).any():
        raise checks.invalid("sample_weight", "above 0 somewhere", sample_weight)
    disagreement = {k: v.reshape(shape)[used] for k, v in disagreement.items()}
    if kind == "regression":
        loss = (shaped_like(mean, y) - mean) ** 2
        return Scored(used, weights[used], loss[used], None, disagreement)
    judge = _score_softmax if kind == "softmax" else _score_sigmoid
    right, surprise = judge(y, mean, used)
    confidence = mean.max(-1) if kind == "softmax" else np.maximum(mean, 1 - mean)
    measures = {
        "entropy": entropy(mean, kind)[used],
        "confidence": 1 - confidence[used],
        **disagreement,
    }
    return Scored(used, weights[used], 1.0 - right, surprise, measures)


def check_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(
            "`prediction` must be finite, but it contains NaN or infinity. Look for "
            "those in the model's inputs and weights."
        )


def _probabilities(prediction: Any, y: np.ndarray) -> tuple[str, np.ndarray]:
    p = None if isinstance(prediction, dict) else as_array(prediction)
    if p is not None and p.dtype.kind in "biufV" and p.ndim and p.size:
        check_finite(p := p.astype("float64"))
        has_classes = p.ndim > 1 and p.shape[-1] > 1
        if has_classes and model_outputs.are_probabilities(p, "softmax"):
            return "softmax", p
        fits_labels = p.size == y.size or p.ndim == 1 or p.shape[-1] == 1
        if fits_labels and model_outputs.are_probabilities(p, "sigmoid"):
            return "sigmoid", p
    raise checks.invalid(
        "prediction",
        "one result of `mc_predict` or an ensemble, or an array of probabilities",
        prediction,
        "The labels come first, and logits need a softmax or a sigmoid.",
    )


def shaped_like(mean: np.ndarray, y: np.ndarray, name: str = "y_true") -> np.ndarray:
    """Labels in the shape of `mean`. Only a last axis of size 1 may differ."""
    if y.shape not in (mean.shape, (*mean.shape, 1)) and (*y.shape, 1) != mean.shape:
        raise _mismatch(y, str(mean.shape), name)
    return y.reshape(mean.shape).astype("float64")


def _mismatch(y: np.ndarray, expected: str, name: str = "y_true") -> ValueError:
    return ValueError(
        f"`{name}` must have the shape {expected}, to match the prediction. "
        f"Received: shape={y.shape}"
    )


def spread_weights(name: str, weights: Any, shape: tuple[int, ...]) -> np.ndarray:
    """A float64 weight for each decision, from one per example or per position."""
    if weights is None:
        return np.ones(shape)
    values = as_array(weights)
    if (
        values.dtype.kind not in "biuf"
        or not (np.isfinite(values) & (values >= 0)).all()
    ):
        raise checks.invalid(name, "finite numbers of at least 0, not NaN", weights)
    while values.ndim > 1 and values.shape[-1] == 1:
        values = values[..., 0]
    if values.shape != shape[: max(values.ndim, 1)]:
        raise ValueError(
            f"`{name}` must have the shape {shape}, or its first axes alone. "
            f"Received: shape={np.shape(weights)}"
        )
    values = values.reshape(values.shape + (1,) * (len(shape) - values.ndim))
    return np.broadcast_to(values.astype("float64"), shape)


def _log(p: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(p, _FLOOR))


def _score_sigmoid(
    y: np.ndarray, p: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    y, p = shaped_like(p, y)[used], p[used]
    if not model_outputs.are_probabilities(y, "sigmoid"):
        raise checks.invalid("y_true", "from 0 to 1 for a sigmoid", np.unique(y))
    return np.where(p > 0.5, y, 1 - y), -y * _log(p) - (1 - y) * _log(1 - p)


def _score_softmax(
    y: np.ndarray, p: np.ndarray, used: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    best = p.argmax(-1)[used][:, None]
    if y.shape == p.shape:
        y, p = y[used], p[used]
        if not model_outputs.are_probabilities(y, "softmax"):
            raise checks.invalid("y_true", "class ids, or rows that sum to 1", y)
        right = np.take_along_axis(y, best, -1)[:, 0].astype("float64")
        return right, -(y * _log(p)).sum(-1)
    ids = class_ids(y, p, used)
    return (ids == best)[:, 0], -_log(np.take_along_axis(p[used], ids, -1))[:, 0]


def class_ids(y: np.ndarray, p: np.ndarray, used: Any = ...) -> np.ndarray:
    """The class ids of the `used` decisions, with a last axis of size 1."""
    shape = p.shape[:-1]
    if y.shape not in (shape, (*shape, 1)):
        raise _mismatch(y, f"{shape} (class ids) or {p.shape} (one-hot)")
    fix = "To leave padding out, pass `y_true[mask], prediction[mask]`."
    return checked_ids("y_true", y.reshape(*shape, 1)[used], p.shape[-1], fix)
