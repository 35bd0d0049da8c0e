"""Split conformal prediction."""

import dataclasses
import math
import warnings
from typing import Any

import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array
from keras_hidden._core.model.model_outputs import are_probabilities
from keras_hidden.uncertainty._prediction import Prediction
from keras_hidden.uncertainty._scores import (
    check_finite,
    checked_labels,
    class_ids,
    shaped_like,
)


@dataclasses.dataclass(frozen=True, eq=False)
class Conformal:
    """Turns new predictions of the same model into sets of classes, or intervals.

    Attributes:
        kind: `"softmax"`, `"sigmoid"` or `"regression"`.
        coverage: The share of labels that are to lie inside.
        threshold: The least probability of a class in a set, or half the width of an
            interval, which for Monte Carlo predictions counts standard deviations.
            An array has one for each sigmoid unit or regression value.
        columns: The size of the predictions' last axis, or 1 if they have only one.
        usual_spread: For Monte Carlo regression, the mean standard deviation. It
            stands in where the passes all agree.

    Example:
        >>> found = kh.uncertainty.conformal(range(1, 10), np.zeros(9), coverage=0.8)
        >>> found.threshold, np.round(found.intervals([100.0]), 3).tolist()
        (8.0, [[92.0], [108.0]])
    """

    kind: str
    coverage: float
    threshold: float | np.ndarray
    columns: int
    usual_spread: np.ndarray | None = None

    def sets(self, prediction: Any) -> np.ndarray:
        """Booleans that say which classes are in each set.

        For a softmax they have the shape of the probabilities. A sigmoid unit has the
        classes no and yes: `(examples, 2)` for one, `(examples, units, 2)` for more.
        """
        if self.kind == "regression":
            raise ValueError(
                "`sets` needs a classifier, but `conformal` was given values: call "
                "`intervals`. If they were logits, apply the softmax or the sigmoid."
            )
        p = self._checked(prediction)[0]
        if p.size and not are_probabilities(p, self.kind):
            rule = f"{self.kind} probabilities, as `conformal` was given"
            raise checks.invalid("prediction", rule, prediction)
        if self.kind == "softmax":
            return p >= self.threshold
        inside = np.stack([1 - p >= self.threshold, p >= self.threshold], -1)
        return inside[..., 0, :] if p.ndim > 1 and self.columns == 1 else inside

    def intervals(self, prediction: Any) -> tuple[np.ndarray, np.ndarray]:
        """The lowest and the highest values, each in the shape of the prediction."""
        if self.kind != "regression":
            raise ValueError(
                "`intervals` needs a regression, but `conformal` was given classes and "
                "their probabilities: call `sets`."
            )
        mean, spread = self._checked(prediction)
        if (spread is None) != (self.usual_spread is None):
            form = "an array" if spread is not None else "a result with a variance"
            rule = f"{form}, as `conformal` was given"
            raise checks.invalid("prediction", rule, prediction)
        # The margin keeps a target on the very edge inside, whatever the rounding.
        half = self.threshold * _scale(spread, self.usual_spread) * (1 + 1e-12)
        return mean - half, mean + half

    def _checked(self, prediction: Any) -> tuple[np.ndarray, np.ndarray | None]:
        kind, mean, spread = _read(prediction)
        if kind not in (None, self.kind) or _columns(mean) != self.columns:
            raise ValueError(
                f"`prediction` must be as `conformal` was given: of the kind "
                f"{self.kind!r}, with {self.columns} column(s). Received: "
                f"shape={mean.shape}" + (f", kind={kind!r}" if kind else "")
            )
        return mean, spread


def conformal(
    y_true: Any, prediction: Any, *, coverage: float = 0.9, mask: Any = None
) -> Conformal:
    """Finds how large sets or intervals must be to hold the truth as often as asked.

    Each of `n` held-out examples gets a score: 1 less the probability of its label, or
    its absolute error, divided by the standard deviation of a Monte Carlo prediction.
    A new set or interval holds all that scores at most the `ceil((n + 1) * coverage)`th
    smallest. For examples that come as the held-out ones did, it then holds the truth
    with a probability of at least `coverage`, however good or bad the model is.

    Each sigmoid unit and regression value along the last axis has its own threshold.
    With `m` pixels or tokens in an example the rank is `ceil((n + 1) * m * coverage)`,
    and `coverage` is the expected share of them. With too few examples for that rank,
    sets hold every class and intervals are infinite, with a warning.

    Args:
        y_true: Class ids, one-hot labels, 0 or 1 for each sigmoid unit, or regression
            targets, of examples that the model was neither trained nor tuned on.
        prediction: A result of `mc_predict` or an ensemble, or an array: probabilities
            if the labels are classes, else values.
        coverage: Above 0 and below 1.
        mask: For labels per token or pixel, false at padding. Without it, padding that
            is easy to predict counts as covered, and the real positions get less.

    Returns:
        A `Conformal`, with `sets(prediction)` and `intervals(prediction)`.

    Example:
        >>> held_out = [[0.7, 0.2, 0.1]] * 9
        >>> found = kh.uncertainty.conformal([0] * 6 + [1] * 3, held_out)
        >>> found.sets([[0.9, 0.05, 0.05], [0.5, 0.1, 0.4]]).tolist()
        [[True, False, False], [True, False, True]]

    Reference:
        Angelopoulos and Bates, 2021, https://arxiv.org/abs/2107.07511
    """
    if not (checks.is_number(coverage) and 0 < coverage < 1):
        raise checks.invalid("coverage", "above 0 and below 1, such as 0.9", coverage)
    coverage, y = float(coverage), checked_labels(y_true)
    kind, mean, spread = _read(prediction)
    examples = len(mean)
    if mask is not None:
        mask = _checked_mask(mask, y, mean)
        y, mean, spread = y[mask], mean[mask], None if spread is None else spread[mask]
    kind, usual = kind or _guess_kind(y, mean), None
    if kind == "regression":
        if spread is not None:
            usual = spread.reshape(-1, _columns(mean)).mean(0)
        scores = np.abs(shaped_like(mean, y) - mean) / _scale(spread, usual)
    elif not (y % 1 == 0).all() or (kind == "sigmoid" and not _is_binary(y)):
        raise checks.invalid("y_true", "class ids, or labels of 0 and 1", y_true)
    elif kind == "sigmoid":
        scores = -np.where(shaped_like(mean, y), mean, 1 - mean)
    else:
        if y.shape == mean.shape:
            if not are_probabilities(y, "softmax"):
                raise checks.invalid("y_true", "class ids, or one-hot rows", y_true)
            y = y.argmax(-1)
        # Minus the probability has the same order as 1 less it, and no rounding.
        scores = -np.take_along_axis(mean, class_ids(y, mean), -1)
    threshold = _quantile(scores, examples, coverage)
    if kind != "regression":
        threshold = np.maximum(-threshold, 0)
    plain = threshold.item() if threshold.size == 1 else threshold
    return Conformal(kind, coverage, plain, _columns(mean), usual)


def _checked_mask(mask: Any, y: np.ndarray, mean: np.ndarray) -> np.ndarray:
    values = as_array(mask)
    fits = values.shape == y.shape[: values.ndim] == mean.shape[: values.ndim]
    if not (
        fits and 0 < values.ndim < mean.ndim and _is_binary(values) and values.any()
    ):
        rule = f"booleans of the shape {mean.shape[:-1]}, not all false"
        raise checks.invalid("mask", rule, mask)
    return values.astype(bool)


def _quantile(scores: np.ndarray, examples: int, coverage: float) -> np.ndarray:
    """One for each column."""
    scores = scores.reshape(-1, _columns(scores))
    positions = len(scores) / examples
    # Without the margin, a product that should be whole could be rounded up.
    rank = math.ceil((examples + 1) * positions * coverage * (1 - 1e-12))
    if rank <= len(scores):
        return np.partition(scores, rank - 1, axis=0)[rank - 1]
    needed = math.ceil(coverage / (1 - coverage) * (1 - 1e-9))
    warnings.warn(
        f"A coverage of {coverage:g} needs at least {needed} held-out examples, but "
        f"there are {examples}. So sets hold every class, and intervals are infinite.",
        stacklevel=3,
    )
    return np.full(scores.shape[1], np.inf)


def _read(prediction: Any) -> tuple[str | None, np.ndarray, np.ndarray | None]:
    """The kind if it is known, the mean, and the standard deviation if there is one."""
    if isinstance(prediction, Prediction):
        check_finite(prediction.mean, prediction.variance)
        spread = np.sqrt(prediction.variance.astype("float64"))
        return prediction.kind, prediction.mean.astype("float64"), spread
    first = prediction[0] if isinstance(prediction, list | tuple) and prediction else 0
    is_several = isinstance(first, Prediction) or len(getattr(first, "shape", ())) > 1
    values = np.array(None) if is_several else as_array(prediction)
    if values.dtype.kind not in "biufV" or not values.ndim:
        rule = "one result of `mc_predict` or an ensemble, or one array"
        fix = "The labels come first. Of several outputs, pass one at a time."
        raise checks.invalid("prediction", rule, prediction, fix)
    check_finite(values := values.astype("float64"))
    return None, values, None


def _guess_kind(y: np.ndarray, values: np.ndarray) -> str:
    has_classes = _columns(values) > 1
    if has_classes and values.size and are_probabilities(values, "softmax"):
        is_one_hot = _is_binary(y) and are_probabilities(y, "softmax")
        if y.size != values.size or is_one_hot:
            return "softmax"
    elif has_classes and y.size * _columns(values) == values.size:
        raise checks.invalid(
            "prediction",
            "probabilities that sum to 1, since `y_true` has one label for each row",
            values,
            "Logits need a softmax.",
        )
    is_sigmoid = values.size and are_probabilities(values, "sigmoid") and _is_binary(y)
    return "sigmoid" if is_sigmoid else "regression"


def _is_binary(y: np.ndarray) -> bool:
    return bool(np.isin(y, (0, 1)).all())


def _columns(values: np.ndarray) -> int:
    return values.shape[-1] if values.ndim > 1 else 1


def _scale(spread: np.ndarray | None, usual: np.ndarray | None) -> np.ndarray | float:
    if spread is None or usual is None:
        return 1.0
    return np.where(spread > 0, spread, np.where(usual > 0, usual, 1.0))
