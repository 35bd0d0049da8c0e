"""Numbers that tell whether an uncertainty is any good."""

import dataclasses
import statistics
from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden.uncertainty._scores import Scored, score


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
        area: The mean of `risk`. Lower is better. With `sample_weight`, it is that of
            rows repeated by their weights, the lightest once.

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
        narrowest = np.searchsorted(widths, np.sqrt(scored.loss / variance))
        shares = scored.weights / scored.weights.sum()
        inside = np.cumsum(np.bincount(narrowest, shares, bins))[:bins]
        return Reliability(levels, inside, np.full(bins, 1 / bins))
    confidence = 1 - scored.measures["confidence"]
    # A bin includes its upper edge, which float32 may have overshot by a rounding.
    index = np.clip(np.ceil((confidence - 1e-7) * bins) - 1, 0, bins - 1).astype(int)
    count, claimed, right = (
        np.bincount(index, scored.weights * values)
        for values in (1, confidence, 1 - scored.loss)
    )
    used = count > 0
    count = count[used]
    return Reliability(claimed[used] / count, right[used] / count, count / count.sum())


def curve(scored: Scored, uncertainty: np.ndarray) -> RiskCoverage:
    values, group, sizes = np.unique(
        uncertainty, return_inverse=True, return_counts=True
    )
    # The lightest decision counts as one row, and the others as repeated rows.
    rows = scored.weights / max(scored.weights.min(), 1e-12 * scored.weights.max())
    # Equally uncertain decisions share their losses, so their order cannot matter.
    rows, losses = (
        np.repeat(np.bincount(group, part) / sizes, sizes)
        for part in (rows, rows * scored.loss)
    )
    kept, lost = np.cumsum(rows), np.cumsum(losses)
    risk = lost / kept
    area = risk.mean()
    if (rows != 1).any():
        # The sum of the risks after each repeat of a decision, in closed form.
        steps = np.diff(_harmonic(np.append(0, kept)))
        area = np.sum(losses + (lost - kept * losses / rows) * steps) / kept[-1]
    return RiskCoverage(kept / kept[-1], risk, np.repeat(values, sizes), float(area))


def _harmonic(n: np.ndarray) -> np.ndarray:
    """`1 + 1/2 + ... + 1/n` less Euler's constant, also between whole numbers."""
    far = n + 20
    series = np.log(far) + 1 / (2 * far) - 1 / (12 * far**2) + 1 / (120 * far**4)
    return series - sum(1 / (n + step) for step in range(1, 21))


def calibration_error(
    y_true: Any,
    prediction: Any,
    *,
    bins: int = 15,
    noise_variance: float = 0.0,
    sample_weight: Any = None,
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
        sample_weight: A weight for each example, or for each of its positions.

    Example:
        >>> round(kh.uncertainty.calibration_error([0, 1], [[0.9, 0.1]] * 2), 3)
        0.4

    Reference:
        Guo, Pleiss, Sun and Weinberger, 2017, https://arxiv.org/abs/1706.04599
    """
    scored = score(y_true, prediction, sample_weight)
    return reliability(scored, bins, noise_variance).error


def negative_log_likelihood(
    y_true: Any,
    prediction: Any,
    *,
    noise_variance: float = 0.0,
    sample_weight: Any = None,
) -> float:
    """The mean of `-log p(label)` in nats. Lower is better.

    `p` is the mean probability, floored at 1e-7 as in Keras. For regression it is
    the density of a Gaussian with the predicted mean and the variance
    `prediction.variance + noise_variance`.

    Args:
        y_true: Class ids, one-hot or soft labels, or regression targets.
        prediction: A result of `mc_predict` or an ensemble, or probabilities.
        noise_variance: For regression, the targets' own variance, `1 / tau`.
        sample_weight: A weight for each example, or for each of its positions.

    Example:
        >>> round(kh.uncertainty.negative_log_likelihood([0], [[0.5, 0.5]]), 3)
        0.693

    Reference:
        Gal and Ghahramani, 2016, https://arxiv.org/abs/1506.02142
    """
    scored = score(y_true, prediction, sample_weight)
    variance = scored.total_variance(noise_variance)
    if variance is None:
        return scored.mean(scored.surprise)
    return scored.mean(np.log(2 * np.pi * variance) + scored.loss / variance) / 2


def risk_coverage(
    y_true: Any, prediction: Any, *, by: Any = None, sample_weight: Any = None
) -> RiskCoverage:
    """The error that remains if a model answers only where it is surest.

    Decisions are sorted by uncertainty. The risk at the coverage `k / n` is the error
    rate of the first `k`, or their mean squared error. Ties are averaged.

    Args:
        y_true: Class ids, one-hot or soft labels, or regression targets.
        prediction: A result of `mc_predict` or an ensemble, or probabilities.
        by: The uncertainty: `"entropy"` (the default for classes), `"variance"` (for
            regression), `"mutual_information"`, `"confidence"` (1 less the chosen
            class's probability), or your own array, in which higher is less sure.
        sample_weight: A weight for each example, or for each of its positions.

    Returns:
        A `RiskCoverage`, with the arrays `coverage`, `risk` and `threshold`, and
        `area`, the mean risk.

    Example:
        >>> kh.uncertainty.risk_coverage([1, 0], [0.9, 0.6]).risk.tolist()
        [0.0, 0.5]

    Reference:
        Geifman and El-Yaniv, 2017, https://arxiv.org/abs/1705.08500
    """
    scored = score(y_true, prediction, sample_weight)
    return curve(scored, scored.uncertainty(by))
