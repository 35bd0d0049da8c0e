"""Holds a prediction against the labels, decision by decision."""

import dataclasses
from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.data.labels import checked_ids
from keras_hidden._core.model import model_outputs
from keras_hidden.uncertainty._prediction import Prediction, entropy

# Keras's floor for a probability under a logarithm.
_FLOOR = 1e-7


@dataclasses.dataclass(frozen=True)
class Scored:
    """Flat arrays with an entry per softmax, per sigmoid unit or per regression value.

    Attributes:
        shape: The shape that they had.
        loss: 1 for a wrong decision and 0 for a right one, or the squared error.
        surprise: Minus the log of the label's probability; `None` for regression.
        measures: The kinds of uncertainty at hand by name, the default first.
    """

    shape: tuple[int, ...]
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
        values = np.asarray(by, "float64")
        if values.shape != self.shape[: max(values.ndim, 1)] or np.isnan(values).any():
            rule = f"a name, or numbers of the shape {self.shape} or {self.shape[:1]}"
            raise checks.invalid("by", rule, by)
        return np.repeat(values.ravel(), self.loss.size // values.size)

    def total_variance(self, noise_variance: float) -> np.ndarray | None:
        """Of the Gaussians that a regression predicts; `None` for classes."""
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


def score(y_true: Any, prediction: Any) -> Scored:
    y = np.asarray(y_true)
    if y.dtype.kind not in "biuf" or not y.size or not np.isfinite(y).all():
        rule = "finite numbers, at least one"
        raise checks.invalid("y_true", rule, y_true, "The labels come first.")
    disagreement = {}
    if isinstance(prediction, Prediction):
        kind, mean = prediction.kind, prediction.mean.astype("float64")
        variance = prediction.variance.astype("float64")
        disagreement["variance"] = variance.sum(-1) if kind == "softmax" else variance
        if prediction.mutual_information is not None:
            disagreement["mutual_information"] = prediction.mutual_information
    else:
        kind, mean = _probabilities(prediction, y)
    disagreement = {name: values.ravel() for name, values in disagreement.items()}
    if kind == "regression":
        loss = (_like(mean, y) - mean) ** 2
        return Scored(loss.shape, loss.ravel(), None, disagreement)
    right, surprise = (_one_of_many if kind == "softmax" else _yes_or_no)(y, mean)
    confidence = mean.max(-1) if kind == "softmax" else np.maximum(mean, 1 - mean)
    measures = {
        "entropy": entropy(mean, kind).ravel(),
        "confidence": 1 - confidence.ravel(),
        **disagreement,
    }
    return Scored(right.shape, 1.0 - right.ravel(), surprise.ravel(), measures)


def _probabilities(prediction: Any, y: np.ndarray) -> tuple[str, np.ndarray]:
    p = None if isinstance(prediction, dict) else np.asarray(prediction)
    if p is not None and p.dtype.kind in "biufV" and p.ndim and p.size:
        p = p.astype("float64")
        if (
            p.ndim > 1
            and p.shape[-1] > 1
            and model_outputs.are_probabilities(p, "softmax")
        ):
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


def _like(mean: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Labels in the shape of `mean`. Only a last axis of size 1 may differ."""
    if y.shape not in (mean.shape, (*mean.shape, 1)) and (*y.shape, 1) != mean.shape:
        raise _mismatch(y, str(mean.shape))
    return y.reshape(mean.shape).astype("float64")


def _mismatch(y: np.ndarray, expected: str) -> ValueError:
    return ValueError(
        f"`y_true` must have the shape {expected}, to match the prediction. "
        f"Received: shape={y.shape}"
    )


def _log(p: np.ndarray) -> np.ndarray:
    return np.log(np.maximum(p, _FLOOR))


def _yes_or_no(y: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = _like(p, y)
    if not model_outputs.are_probabilities(y, "sigmoid"):
        raise checks.invalid("y_true", "from 0 to 1 for a sigmoid", np.unique(y))
    return np.where(p > 0.5, y, 1 - y), -y * _log(p) - (1 - y) * _log(1 - p)


def _one_of_many(y: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    best, classes = p.argmax(-1)[..., None], p.shape[-1]
    if y.shape == p.shape:
        if not model_outputs.are_probabilities(y, "softmax"):
            raise checks.invalid("y_true", "class ids, or rows that sum to 1", y)
        right = np.take_along_axis(y, best, -1)[..., 0].astype("float64")
        return right, -(y * _log(p)).sum(-1)
    if y.shape not in (best.shape, best.shape[:-1]):
        raise _mismatch(y, f"{p.shape[:-1]} (class ids) or {p.shape} (one-hot)")
    fix = "To leave padding out, pass `y_true[mask], prediction[mask]`."
    ids = checked_ids("y_true", y.reshape(best.shape), classes, fix)
    return (ids == best)[..., 0], -_log(np.take_along_axis(p, ids, -1))[..., 0]
