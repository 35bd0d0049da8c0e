"""Pictures that tell whether an uncertainty is any good."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from keras_hidden._core import checks, plots
from keras_hidden.uncertainty import _metrics
from keras_hidden.uncertainty._scores import Scored, score

_LABELS = {
    "entropy": "Entropy (nats)",
    "mutual_information": "Mutual information (nats)",
    "confidence": "1 - confidence",
    "variance": "Variance",
}


def _each(y_true: Any, prediction: Any, weights: Any) -> dict[str, Scored]:
    named = prediction if isinstance(prediction, Mapping) else {"Model": prediction}
    if not named:
        raise checks.invalid("prediction", "one, or a dict of them by name", prediction)
    return {name: score(y_true, value, weights) for name, value in named.items()}


def plot_calibration(
    y_true: Any,
    prediction: Any,
    *,
    bins: int = 15,
    noise_variance: float = 0.0,
    sample_weight: Any = None,
    ax: plots.Axes | None = None,
) -> plots.Axes:
    """Draws the reliability diagram behind `calibration_error`.

    Points below the diagonal are overconfident. A point's area shows its share of
    the decisions, so small ones are mostly noise.

    Args:
        y_true: The labels.
        prediction: As for `calibration_error`, or a dict of several by name.
        bins: The number of bins.
        noise_variance: For regression, the targets' own variance.
        sample_weight: A weight for each example, or for each of its positions.
        ax: Where to draw. By default a new figure.

    Returns:
        The Matplotlib axes.

    Example:
        >>> kh.uncertainty.plot_calibration([1, 0], [0.9, 0.6]).get_xlabel()
        'Confidence'
    """
    scores = _each(y_true, prediction, sample_weight)
    tables = {
        name: _metrics.reliability(scored, bins, noise_variance)
        for name, scored in scores.items()
    }
    xlabel, ylabel = "Confidence", "Accuracy"
    if next(iter(scores.values())).is_regression:
        xlabel, ylabel = "Level of the interval", "Share of targets inside"
    ax = plots.axes(ax, title="Calibration", xlabel=xlabel, ylabel=ylabel)
    for name, table in tables.items():
        points = table.claimed, table.observed
        (line,) = ax.plot(*points, label=f"{name}: error {table.error:.3f}")
        sizes = 6 + 400 * table.share
        ax.scatter(*points, sizes, color=line.get_color(), alpha=0.7, clip_on=False)
    ax.plot([0, 1], [0, 1], label="Calibrated", **plots.REFERENCE)
    ax.set(xlim=(0, 1), ylim=(0, 1))
    plots.legend(ax)
    return ax


def plot_risk_coverage(
    y_true: Any,
    prediction: Any,
    *,
    by: Any = None,
    sample_weight: Any = None,
    ax: plots.Axes | None = None,
) -> plots.Axes:
    """Draws the curve of `risk_coverage`.

    A useful uncertainty stays well below the line of a random order. That line and
    the best possible order are drawn for the first prediction.

    Args:
        y_true: The labels.
        prediction: As for `risk_coverage`, or a dict of several by name.
        by: The uncertainty to sort by, as for `risk_coverage`.
        sample_weight: A weight for each example, or for each of its positions.
        ax: Where to draw. By default a new figure.

    Returns:
        The Matplotlib axes.

    Example:
        >>> kh.uncertainty.plot_risk_coverage([1, 0], [0.9, 0.6]).get_ylabel()
        'Error rate among them'
    """
    scores = _each(y_true, prediction, sample_weight)
    curves = {
        name: _metrics.curve(scored, scored.uncertainty(by))
        for name, scored in scores.items()
    }
    first = next(iter(scores.values()))
    risk = "Mean squared error" if first.is_regression else "Error rate"
    ax = plots.axes(
        ax,
        title="Risk and coverage",
        xlabel="Share answered, surest first",
        ylabel=f"{risk} among them",
    )
    for name, curve in curves.items():
        ax.plot(curve.coverage, curve.risk, label=f"{name}: area {curve.area:.3g}")
    best = _metrics.curve(first, first.loss)
    ax.axhline(first.mean(first.loss), label="Random order", **plots.REFERENCE)
    dotted = {**plots.REFERENCE, "linestyle": ":"}
    ax.plot(best.coverage, best.risk, label="Best order", **dotted)
    ax.set(xlim=(0, 1), ylim=(0, None))
    plots.legend(ax)
    return ax


def plot_uncertainty(
    y_true: Any,
    prediction: Any,
    *,
    by: Any = None,
    bins: int = 20,
    sample_weight: Any = None,
    ax: plots.Axes | None = None,
) -> plots.Axes:
    """Draws histograms of the uncertainty of right and of wrong decisions.

    The less they overlap, the better. For regression the two groups are the smaller
    and the larger half of the errors.

    Args:
        y_true: The labels.
        prediction: A result of `mc_predict` or an ensemble, or probabilities.
        by: The uncertainty to show, as for `risk_coverage`.
        bins: The number of bars.
        sample_weight: A weight for each example, or for each of its positions.
        ax: Where to draw. By default a new figure.

    Returns:
        The Matplotlib axes.

    Example:
        >>> kh.uncertainty.plot_uncertainty([1, 0], [0.9, 0.6]).get_xlabel()
        'Entropy (nats)'

    Reference:
        Mobiny, Nguyen, Moulik, Garg and Wu, 2019, https://arxiv.org/abs/1906.04569
    """
    scored = score(y_true, prediction, sample_weight)
    values = scored.uncertainty(by)
    edges = np.histogram_bin_edges(values, checks.integer("bins", bins, 1, 10**4))
    names, limit = ("Right", "Wrong"), 0.5
    if scored.is_regression:
        names, order = ("Smaller errors", "Larger errors"), np.argsort(scored.loss)
        below = np.cumsum(scored.weights[order])
        limit = scored.loss[order][np.searchsorted(below, below[-1] / 2)]
    by = next(iter(scored.measures)) if by is None else by
    ax = plots.axes(
        ax,
        title="Uncertainty by outcome",
        xlabel=_LABELS[by] if isinstance(by, str) else "Uncertainty",
        ylabel="Share of the group",
    )
    groups = scored.loss <= limit, scored.loss > limit
    for name, group in zip(names, groups, strict=True):
        weights = scored.weights[group]
        shares = np.histogram(values[group], edges, weights=weights / weights.sum())[0]
        ax.stairs(shares, edges, fill=True, alpha=0.55, label=f"{name} ({group.sum()})")
    plots.legend(ax)
    return ax
