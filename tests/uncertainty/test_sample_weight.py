import numpy as np
import pytest
from matplotlib.figure import Figure
from scipy import special
from sklearn import metrics

from keras_hidden import uncertainty

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(60, 3))
P, IDS = special.softmax(LOGITS, 1), RANDOM.integers(0, 3, 60)
REPEATS, WEIGHTS = RANDOM.integers(0, 4, 60), RANDOM.uniform(0, 2, 60)
CASES = {
    "ids": (IDS, P),
    "one-hot": (np.eye(3)[IDS], P),
    "ties": (IDS % 2, P[:, 0].round(1)),
    "multi-label": (RANDOM.integers(0, 2, (60, 3)), special.expit(LOGITS)),
    "regression": (P, uncertainty.Prediction("regression", LOGITS, P, None, None)),
}


def numbers(*arguments, **options):
    return [
        uncertainty.calibration_error(*arguments, **options),
        uncertainty.negative_log_likelihood(*arguments, **options),
        uncertainty.risk_coverage(*arguments, **options).area,
    ]


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("scale", [1, 0.001])
def test_weights_on_any_scale_are_repeated_rows(case, scale):
    (y, prediction), rows = CASES[case], np.repeat(np.arange(60), REPEATS)
    weighted = numbers(y, prediction, sample_weight=scale * REPEATS)
    assert weighted == pytest.approx(numbers(y[rows], prediction[rows]), rel=1e-8)


def test_they_mean_what_they_do_in_scikit_learn():
    options = {"sample_weight": WEIGHTS}
    loss = uncertainty.negative_log_likelihood(IDS, P, **options)
    assert loss == pytest.approx(metrics.log_loss(IDS, P, **options))
    curve = uncertainty.risk_coverage(IDS, P, by=np.arange(60), **options)
    accuracy = metrics.accuracy_score(
        IDS[:9], P[:9].argmax(1), sample_weight=WEIGHTS[:9]
    )
    assert curve.risk[8] == pytest.approx(1 - accuracy)
    assert curve.coverage[8] == pytest.approx(WEIGHTS[:9].sum() / WEIGHTS.sum())


def test_padding_with_a_weight_of_0_may_have_any_label():
    real = (REPEATS > 0).reshape(6, 10)
    y, p = np.where(real, IDS.reshape(6, 10), -1), P.reshape(6, 10, 3)
    assert numbers(y, p, sample_weight=real) == pytest.approx(numbers(y[real], p[real]))


@pytest.mark.parametrize(
    ("name", "read"),
    [
        ("plot_calibration", lambda ax: ax.lines[0].get_xydata()),
        ("plot_risk_coverage", lambda ax: ax.lines[1].get_ydata()),
        ("plot_uncertainty", lambda ax: ax.patches[0].get_data().values),
    ],
)
def test_the_plots_show_repeated_rows(name, read):
    plot, rows = getattr(uncertainty, name), np.repeat(np.arange(60), REPEATS)
    weighted = plot(IDS, P, sample_weight=REPEATS, ax=Figure().subplots())
    repeated = plot(IDS[rows], P[rows], ax=Figure().subplots())
    np.testing.assert_allclose(read(weighted), read(repeated))


@pytest.mark.parametrize(
    "weights", [-WEIGHTS, 0 * WEIGHTS, np.nan * WEIGHTS, WEIGHTS[:9], P, "balanced"]
)
def test_bad_weights_are_refused(weights):
    with pytest.raises(ValueError, match="`sample_weight` must"):
        uncertainty.calibration_error(IDS, P, sample_weight=weights)
