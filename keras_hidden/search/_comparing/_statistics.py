"""Confidence intervals for the difference between two ways to train a model.

A difference is uncertain for two reasons: other seeds would train other models, and
other validation examples would score them otherwise. The second variance comes from a
jackknife over parts of the validation set, and the two add up as in Hillis's form of
the Dorfman-Berbaum-Metz analysis of variance (Statistics in Medicine 26, 2007).
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

# The chance that any of a comparison's intervals misses its true difference.
LEVEL = 0.05


class Differences(NamedTuple):
    """A technique's scores minus the baseline's.

    Attributes:
        whole: On the validation set, by seed.
        left_out: The same without each part of that set, `(seeds, parts)`. It has no
            columns for a score that was not taken on the validation set.
    """

    whole: np.ndarray
    left_out: np.ndarray


def t_quantile(probability: float, freedom: float) -> float:
    """A quantile of Student's distribution, for a probability above one half."""
    # With t = sqrt(freedom) / tan(angle), the density is a power of the angle's sine.
    angles = np.linspace(0, 1, 20_001) ** 2 * (math.pi / 2)
    heights = np.sin((angles[1:] + angles[:-1]) / 2) ** (freedom - 1)
    tail = np.concatenate([[0], np.cumsum(heights * np.diff(angles))])
    angle = np.interp(2 * (1 - probability) * tail[-1], tail, angles)
    return math.sqrt(freedom) / math.tan(angle)


class _Variances(NamedTuple):
    """The two variances of a mean difference, each with its degrees of freedom."""

    seeds: float
    seeds_freedom: float
    examples: float
    examples_freedom: float

    def half_width(self, level: float) -> float:
        probability = 1 - level / 2
        # Banerjee's sum keeps its level even where a variance rests on two seeds.
        return math.sqrt(
            self.seeds * t_quantile(probability, self.seeds_freedom) ** 2
            + self.examples * t_quantile(probability, self.examples_freedom) ** 2
        )


def _variances(differences: Differences) -> _Variances:
    seeds, parts = differences.left_out.shape
    of_seeds = float(np.var(differences.whole, ddof=1)) / seeds
    if parts < 2 or not np.isfinite(differences.left_out).all():
        return _Variances(of_seeds, seeds - 1, 0.0, 1)
    centred = differences.left_out - differences.left_out.mean(1, keepdims=True)
    covariances = centred @ centred.T * (parts - 1) / parts
    # What the examples do to all seeds alike does not average out over the seeds.
    shared = max(0.0, float(covariances[~np.eye(seeds, dtype=bool)].mean()))
    # What they do to each seed alone is part of the seeds' spread, and so its floor.
    floor = (float(covariances.diagonal().mean()) - shared) / seeds
    return _Variances(max(of_seeds, floor), seeds - 1, shared, parts - 1)


def half_widths(all_differences: Sequence[Differences]) -> list[float]:
    """Half-widths of intervals that hold all at once; infinite for a single seed.

    A few seeds say little about their own spread. So, as in an analysis of variance,
    a technique may borrow the mean spread of all, if that is no less than its own.
    """
    level = LEVEL / max(1, len(all_differences))
    found = [_variances(one) if len(one.whole) > 1 else None for one in all_differences]
    varying = [one for one in found if one is not None and one.seeds]
    total = sum(one.seeds for one in varying)
    # Satterthwaite's degrees of freedom, which fall if one spread dwarfs the others.
    weight = sum(one.seeds**2 / one.seeds_freedom for one in varying)

    def half_width(own: _Variances | None) -> float:
        if own is None:
            return math.inf
        if not own.seeds:
            return own.half_width(level)
        spread = max(own.seeds, total / len(varying))
        pooled = own._replace(seeds=spread, seeds_freedom=total**2 / weight)
        # The stricter level pays for the choice, and for spreads that are unequal.
        return min(own.half_width(level), pooled.half_width(level / 2))

    return list(map(half_width, found))
