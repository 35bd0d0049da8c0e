"""Numbers that tell whether an uncertainty is any good."""

import dataclasses
import statistics
from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden.uncertainty._scoring import Scored, score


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
    return RiskCoverage(
        kept / loss.size, risk, np.repeat(values, sizes), float(risk.mean())
    )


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
