import sys

import matplotlib.figure
import numpy as np
import pytest
from scipy import special, stats
from sklearn import calibration, metrics

from keras_hidden import uncertainty
from keras_hidden.uncertainty import (
    calibration_error,
    negative_log_likelihood,
    risk_coverage,
)
from keras_hidden.uncertainty._prediction import RunningMoments
from tests.support import normal

matplotlib.use("agg")

PASSES = special.softmax(normal(200, 4, scale=2) + normal(5, 200, 4, seed=1), -1)
P = PASSES.mean(0).astype("float64")
P /= P.sum(-1, keepdims=True)
Y = (np.log(P) + normal(200, 4, seed=2)).argmax(1)
VALUES, TARGETS = normal(5, 200, 1), normal(200, seed=3)
PLOTS = ["plot_calibration", "plot_risk_coverage", "plot_uncertainty"]


def prediction(passes, kind):
    moments = RunningMoments(kind, passes.shape[1:])
    for values in passes:
        moments.add(values.astype("float64"))
    return moments.result()


def binned_error(right, confidence, bins):
    accuracy, claimed = calibration.calibration_curve(right, confidence, n_bins=bins)
    counts = np.histogram(confidence, bins, (0, 1))[0]
    return np.average(np.abs(accuracy - claimed), weights=counts[counts > 0])


@pytest.mark.parametrize(
    "y", [Y, Y[:, None], np.eye(4)[Y]], ids=["ids", "column", "hot"]
)
@pytest.mark.parametrize(
    "p", [P, prediction(PASSES, "softmax")], ids=["array", "result"]
)
def test_classes_match_scikit_learn(y, p):
    expected = binned_error(P.argmax(1) == Y, P.max(1), 15)
    assert calibration_error(y, p) == pytest.approx(expected, abs=1e-6)
    assert negative_log_likelihood(y, p) == pytest.approx(metrics.log_loss(Y, P), 1e-5)


def test_a_sigmoid_scores_like_a_softmax_of_two():
    p, y = P[:, 0], Y == 0
    for metric in (calibration_error, negative_log_likelihood):
        expected = metric(y, np.stack([1 - p, p], 1))
        for form in (p, p[:, None], prediction(PASSES[..., :1], "sigmoid")):
            assert metric(y, form) == pytest.approx(expected, 1e-5)


def test_each_label_and_each_time_step_is_a_decision():
    p, y = special.expit(normal(50, 3)), normal(50, 3, seed=1) > 0
    expected = metrics.log_loss(y.ravel(), p.ravel())
    assert negative_log_likelihood(y, p) == pytest.approx(expected, 1e-5)
    assert calibration_error(Y.reshape(20, 10), P.reshape(20, 10, 4)) == pytest.approx(
        calibration_error(Y, P)
    )


def test_a_bin_includes_its_upper_edge_and_certainty_stays_finite():
    p = np.float32([0.6, 0.55, 1.0])
    expected = 2 / 3 * abs(0.5 - 0.575) + 1 / 3
    assert calibration_error([1, 0, 0], p, bins=10) == pytest.approx(expected)
    assert negative_log_likelihood([0], [1.0]) == pytest.approx(-np.log(1e-7))


def test_regression_is_scored_as_a_gaussian_with_the_noise_added():
    result = prediction(VALUES, "regression")
    gaussian = stats.norm(VALUES.mean(0)[:, 0], np.sqrt(VALUES.var(0)[:, 0] + 0.5))
    actual = negative_log_likelihood(TARGETS, result, noise_variance=0.5)
    assert actual == pytest.approx(-gaussian.logpdf(TARGETS).mean(), 1e-5)
    gaps = []
    for level in (0.25, 0.75):
        low, high = gaussian.interval(level)
        gaps.append(abs(np.mean((low < TARGETS) & (high > TARGETS)) - level))
    actual = calibration_error(TARGETS, result, bins=2, noise_variance=0.5)
    assert actual == pytest.approx(np.mean(gaps))


@pytest.mark.parametrize("by", [None, "confidence", "mutual_information", "variance"])
def test_risk_is_the_error_rate_of_the_surest(by):
    entropy = stats.entropy(P, axis=1)
    measure = {
        None: entropy,
        "confidence": 1 - P.max(1),
        "mutual_information": entropy - stats.entropy(PASSES, axis=2).mean(0),
        "variance": PASSES.var(0).sum(1),
    }[by]
    wrong = (P.argmax(1) != Y)[np.argsort(measure)]
    expected = [wrong[:kept].mean() for kept in range(1, 201)]
    curve = risk_coverage(Y, prediction(PASSES, "softmax"), by=by)
    np.testing.assert_allclose(curve.risk, expected)
    np.testing.assert_allclose(curve.threshold, np.sort(measure), atol=1e-5)
    np.testing.assert_allclose(curve.coverage, np.arange(1, 201) / 200)
    assert curve.area == pytest.approx(np.mean(expected))


def test_an_uncertainty_that_tells_nothing_gives_a_flat_curve():
    curve = risk_coverage(TARGETS, prediction(VALUES, "regression"), by=np.ones(200))
    expected = metrics.mean_squared_error(TARGETS, VALUES.mean(0))
    np.testing.assert_allclose(curve.risk, expected, rtol=1e-5)


@pytest.mark.parametrize(
    ("y", "p", "message"),
    [
        (Y, np.log(P), "logits need a softmax"),
        (P, Y, "labels come first"),
        (prediction(PASSES, "softmax"), Y, "labels come first"),
        (Y[:9], P, r"\(200,\) \(class ids\).*shape=\(9,\)"),
        (Y + 1, P, "from 0 to 3"),
        (Y / 2, P, "class ids"),
        (np.ones((200, 4)), P, "sum to 1"),
        (Y, P[:, 0], "from 0 to 1"),
        (TARGETS, prediction(VALUES[:1], "regression"), "noise_variance=0"),
        (Y, [prediction(PASSES, "softmax")] * 2, "one result"),
    ],
)
def test_bad_labels_and_predictions_are_refused(y, p, message):
    with pytest.raises(ValueError, match=message):
        negative_log_likelihood(y, p)


@pytest.mark.parametrize("name", PLOTS)
def test_plots_draw_regression_on_given_axes(name):
    figure = matplotlib.figure.Figure()
    ax = figure.subplots()
    result = prediction(VALUES, "regression")
    assert getattr(uncertainty, name)(TARGETS, result, ax=ax) is ax
    assert "Accuracy" not in ax.get_ylabel() and ax.get_legend()


def test_plots_compare_predictions_by_name():
    ax = uncertainty.plot_calibration(Y, {"a": P, "b": PASSES[0]})
    assert ax.lines[1].get_label() == f"b: error {calibration_error(Y, PASSES[0]):.3f}"


def test_a_plot_without_matplotlib_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"\[plots\]"):
        uncertainty.plot_calibration(Y, P)
