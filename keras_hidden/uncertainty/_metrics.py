"""Numbers that tell whether an uncertainty is any good."""

import dataclasses
import statistics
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
        values = as_array(by).astype("float64")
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
    y = as_array(y_true)
    if y.dtype.kind not in "biuf" or not y.size or not np.isfinite(y).all():
        rule = "finite numbers, at least one: not empty, and without NaN"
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
    _check_finite(mean, *disagreement.values())
    disagreement = {name: values.ravel() for name, values in disagreement.items()}
    if kind == "regression":
        loss = (shaped_like(mean, y) - mean) ** 2
        return Scored(loss.shape, loss.ravel(), None, disagreement)
    right, surprise = (_score_softmax if kind == "softmax" else _score_sigmoid)(y, mean)
    confidence = mean.max(-1) if kind == "softmax" else np.maximum(mean, 1 - mean)
    measures = {
        "entropy": entropy(mean, kind).ravel(),
        "confidence": 1 - confidence.ravel(),
        **disagreement,
    }
    return Scored(right.shape, 1.0 - right.ravel(), surprise.ravel(), measures)


def _check_finite(*arrays: np.ndarray) -> None:
    if not all(np.isfinite(array).all() for array in arrays):
        raise ValueError(
            "`prediction` must be finite, but it contains NaN or infinity. Look for "
            "those in the model's inputs and weights."
        )


def _probabilities(prediction: Any, y: np.ndarray) -> tuple[str, np.ndarray]:
    p = None if isinstance(prediction, dict) else as_array(prediction)
    if p is not None and p.dtype.kind in "biufV" and p.ndim and p.size:
        _check_finite(p := p.astype("float64"))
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


def _score_sigmoid(y: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    y = shaped_like(p, y)
    if not model_outputs.are_probabilities(y, "sigmoid"):
        raise checks.invalid("y_true", "from 0 to 1 for a sigmoid", np.unique(y))
    return np.where(p > 0.5, y, 1 - y), -y * _log(p) - (1 - y) * _log(1 - p)


def _score_softmax(y: np.ndarray, p: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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


@dataclasses.dataclass(frozen=True)
class Reliability:
    """For each bin or interval: what was claimed, what came true, and its weight."""

    claimed: np.ndarray
    observed: np.ndarray
    share: np.ndarray

    @property
    def error(self) -> float:
        return float(self.share @ np.abs(self.observed - self.claimed))


@dataclasses.dataclass(frozen=True, eq=False)
class RiskCoverage:
    """Entry `k - 1` of each array describes the `k` surest decisions.

    Attributes:
        coverage: Their share of all decisions.
        risk: Their error rate, or their mean squared error.
        threshold: The largest uncertainty among them.
        area: The mean of `risk`. Lower is better.

    Example:
        >>> curve = kh.uncertainty.risk_coverage([1, 0], [0.9, 0.6])
        >>> curve.coverage.tolist(), curve.risk.tolist(), curve.area
        ([0.5, 1.0], [0.0, 0.5], 0.25)
    """

    coverage: np.ndarray
    risk: np.ndarray
    threshold: np.ndarray
    area: float


def reliability(scored: Scored, bins: int, noise_variance: float) -> Reliability:
    bins = checks.integer("bins", bins, 1, 10**6)
    variance = scored.total_variance(noise_variance)
    if variance is not None:
        levels = (np.arange(bins) + 0.5) / bins
        widths = [statistics.NormalDist().inv_cdf(0.5 + level / 2) for level in levels]
        misses = np.sort(np.sqrt(scored.loss / variance))
        inside = np.searchsorted(misses, widths, "right") / misses.size
        return Reliability(levels, inside, np.full(bins, 1 / bins))
    confidence = 1 - scored.measures["confidence"]
    # A bin includes its upper edge, which float32 may have overshot by a rounding.
    index = np.clip(np.ceil((confidence - 1e-7) * bins) - 1, 0, bins - 1).astype(int)
    count, claimed, right = (
        np.bincount(index, weights) for weights in (None, confidence, 1 - scored.loss)
    )
    used = count > 0
    count = count[used]
    return Reliability(claimed[used] / count, right[used] / count, count / count.sum())


def curve(loss: np.ndarray, uncertainty: np.ndarray) -> RiskCoverage:
    values, group, sizes = np.unique(
        uncertainty, return_inverse=True, return_counts=True
    )
    # Equally uncertain decisions share their losses, so their order cannot matter.
    ordered = np.repeat(np.bincount(group, loss) / sizes, sizes)
    kept = np.arange(1, loss.size + 1)
    risk = np.cumsum(ordered) / kept
    threshold = np.repeat(values, sizes)
    return RiskCoverage(kept / loss.size, risk, threshold, float(risk.mean()))


def calibration_error(
    y_true: Any, prediction: Any, *, bins: int = 15, noise_variance: float = 0.0
) -> float:
    """How far a model's confidence is from its accuracy, from 0 (best) to 1.

    Decisions are sorted into bins of equal width by the probability of the chosen
    class. The result is `sum(share * |accuracy - mean confidence|)` over the bins.
    Each sigmoid unit is a decision between two classes.

    For regression it is the mean of `|share of targets inside - level|` over `bins`
    central Gaussian intervals, at the levels `(i + 0.5) / bins`.

    Args:
        y_true: Class ids, one-hot or soft labels, or regression targets.
        prediction: A result of `mc_predict` or an ensemble, or probabilities.
        bins: The number of bins.
        noise_variance: For regression, the targets' own variance, `1 / tau`.

    Example:
        >>> round(kh.uncertainty.calibration_error([0, 1], [[0.9, 0.1]] * 2), 3)
        0.4

    Reference:
        Guo, Pleiss, Sun and Weinberger, 2017, https://arxiv.org/abs/1706.04599
    """
    return reliability(score(y_true, prediction), bins, noise_variance).error


def negative_log_likelihood(
    y_true: Any, prediction: Any, *, noise_variance: float = 0.0
) -> float:
    """The mean of `-log p(label)` in nats. Lower is better.

    `p` is the mean probability, floored at 1e-7 as in Keras. For regression it is
    the density of a Gaussian with the predicted mean and the variance
    `prediction.variance + noise_variance`.

    Args:
        y_true: Class ids, one-hot or soft labels, or regression targets.
        prediction: A result of `mc_predict` or an ensemble, or probabilities.
        noise_variance: For regression, the targets' own variance, `1 / tau`.

    Example:
        >>> round(kh.uncertainty.negative_log_likelihood([0], [[0.5, 0.5]]), 3)
        0.693

    Reference:
        Gal and Ghahramani, 2016, https://arxiv.org/abs/1506.02142
    """
    scored = score(y_true, prediction)
    variance = scored.total_variance(noise_variance)
    if variance is None:
        return float(np.asarray(scored.surprise).mean())
    return float(np.mean(np.log(2 * np.pi * variance) + scored.loss / variance) / 2)


def risk_coverage(y_true: Any, prediction: Any, *, by: Any = None) -> RiskCoverage:
    """The error that remains if a model answers only where it is surest.

    Decisions are sorted by uncertainty. The risk at the coverage `k / n` is the error
    rate of the first `k`, or their mean squared error. Ties are averaged.

    Args:
        y_true: Class ids, one-hot or soft labels, or regression targets.
        prediction: A result of `mc_predict` or an ensemble, or probabilities.
        by: The uncertainty: `"entropy"` (the default for classes), `"variance"` (for
            regression), `"mutual_information"`, `"confidence"` (1 less the chosen
            class's probability), or your own array, in which higher is less sure.

    Returns:
        A `RiskCoverage`, with the arrays `coverage`, `risk` and `threshold`, and
        `area`, the mean risk.

    Example:
        >>> kh.uncertainty.risk_coverage([1, 0], [0.9, 0.6]).risk.tolist()
        [0.0, 0.5]

    Reference:
        Geifman and El-Yaniv, 2017, https://arxiv.org/abs/1705.08500
    """
    scored = score(y_true, prediction)
    return curve(scored.loss, scored.uncertainty(by))
