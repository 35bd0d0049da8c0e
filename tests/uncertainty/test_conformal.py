"""Without ties, the mean coverage over splits is `ceil((n + 1) * 0.9) / (n + 1)`."""

import numpy as np
import pytest
from scipy import special

from keras_hidden.uncertainty import Prediction, conformal

RANDOM = np.random.default_rng(0)
LOGITS = RANDOM.normal(size=(1000, 5))
# The model is too sure, which must not matter.
P = special.softmax(4 * LOGITS, 1)
IDS = (LOGITS + RANDOM.gumbel(size=P.shape)).argmax(1)
YES = LOGITS + RANDOM.logistic(size=P.shape) > 0
SPREAD = RANDOM.uniform(0.1, 3, 1000)
TARGETS = LOGITS[:, 0] + 2 * SPREAD * RANDOM.standard_t(3, 1000)


def passes(mean, spread=0.0, kind="regression"):
    return Prediction(kind, mean, np.broadcast_to(spread**2, mean.shape), None, None)


def covered(found, y, prediction):
    if found.kind == "regression":
        low, high = found.intervals(prediction)
        return (low <= y) & (y <= high)
    return np.take_along_axis(found.sets(prediction), 1 * y[..., None], -1)[..., 0]


def over_splits(y, prediction, count):
    random, shares = np.random.default_rng(1), []
    for _ in range(400):
        held, new = np.split(random.permutation(len(y)), [count])
        found = conformal(y[held], prediction[held])
        shares.append(covered(found, y[new], prediction[new]).mean(0))
    return np.mean(shares, 0)


@pytest.mark.parametrize(("count", "expected"), [(14, 14 / 15), (19, 0.9), (99, 0.9)])
@pytest.mark.parametrize(
    ("y", "prediction"),
    [
        (IDS, P),
        (IDS, passes(P, kind="softmax")),
        (YES[:, 0], special.expit(LOGITS[:, :1])),
        (YES, special.expit(LOGITS * np.arange(1, 6))),
        (TARGETS, LOGITS[:, 0]),
        (TARGETS, passes(LOGITS[:, 0], SPREAD)),
        (TARGETS, passes(LOGITS[:, 0], SPREAD * (SPREAD > 1))),
        (TARGETS[:, None] * [1, 1000], np.zeros((1000, 2))),
    ],
)
def test_each_column_reaches_its_coverage_and_no_more(y, prediction, count, expected):
    np.testing.assert_allclose(over_splits(y, prediction, count), expected, atol=0.01)


@pytest.mark.parametrize(
    ("y", "prediction"),
    [
        (IDS, np.eye(5)[LOGITS.argmax(1)]),
        (YES[:, 0], special.expit(LOGITS[:, 0]).round(1)),
        (0.1 + 0.7 * YES[:, 0], passes(np.full(1000, 0.3), 0.7)),
    ],
)
def test_ties_only_raise_the_coverage(y, prediction):
    assert over_splits(y, prediction, 19) >= 0.9


def test_pixels_that_err_together_count_as_one_example():
    errors = np.repeat(TARGETS, 12).reshape(1000, 3, 4, 1)
    assert over_splits(errors, 0 * errors, 14).mean() == pytest.approx(
        14 / 15, abs=0.01
    )


def test_too_few_examples_give_everything_and_say_how_many_are_needed():
    with pytest.warns(
        UserWarning, match="at least 9 held-out examples, but there are 8"
    ):
        classes, values = conformal(IDS[:8], P[:8]), conformal(TARGETS[:8], SPREAD[:8])
    assert classes.sets(np.eye(5)).all()
    assert np.array(values.intervals([1.0])).tolist() == [[-np.inf], [np.inf]]
    assert conformal(TARGETS[:9], np.zeros(9)).threshold == np.abs(TARGETS[:9]).max()


def test_intervals_are_as_many_deviations_wide_as_the_quantile_says():
    result = passes(LOGITS[:, :1], SPREAD[:, None])
    low, high = conformal(TARGETS, result, coverage=0.8).intervals(result)
    quantile = np.sort(np.abs(TARGETS - LOGITS[:, 0]) / SPREAD)[801 - 1]
    np.testing.assert_allclose((high - low)[:, 0], 2 * quantile * SPREAD)


def test_one_hot_labels_are_ids():
    expected = np.sort(P[np.arange(1000), IDS])[::-1][901 - 1]
    assert conformal(np.eye(5)[IDS], P).threshold == expected


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: conformal(IDS, LOGITS), "Logits need a softmax"),
        (lambda: conformal(YES, LOGITS).sets(LOGITS), "If they were logits"),
        (lambda: conformal(IDS, P).sets(LOGITS), "softmax probabilities"),
        (lambda: conformal(IDS, P).sets(P[:, :4]), "5 column"),
        (lambda: conformal(IDS, P).intervals(P), "call `sets`"),
        (lambda: conformal(IDS + 1, P), "class ids from 0 to 4"),
        (lambda: conformal(P, passes(P, kind="softmax")), "labels of 0 and 1"),
        (lambda: conformal(IDS, [P, P]), "one at a time"),
        (lambda: conformal(TARGETS, SPREAD[:9]), r"shape \(9,\)"),
        (lambda: conformal(TARGETS, passes(SPREAD)).intervals(SPREAD), "a variance"),
    ],
)
def test_mistakes_are_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_padding_is_left_out_by_a_mask():
    chances = np.linspace(0.01, 0.99, 99)
    real = np.stack([chances, 1 - chances], -1)
    prediction = np.stack([real, np.tile([1.0, 0], (99, 1))], 1)
    labels = np.tile([0, -100], (99, 1))
    found = conformal(labels, prediction, mask=labels >= 0)
    # The 90th of 99 scores belongs to the 10th lowest probability.
    assert found.threshold == pytest.approx(0.10)
    assert found.sets(prediction).shape == prediction.shape
    with pytest.raises(ValueError, match=r"booleans of the shape \(99, 2\)"):
        conformal(labels, prediction, mask=labels[:5] >= 0)
