"""The learning rate range test."""

import dataclasses
import itertools
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks, plots, seeds
from keras_hidden._core.data import sampling
from keras_hidden._core.data.source import Examples, Source, length, rows_of
from keras_hidden._core.model import probe, tasks, walk
from keras_hidden.advice import _trials
from keras_hidden.advice._data import count_non_finite

# The test ends when the smoothed loss has risen by this many times its whole size.
_DIVERGED, _FEWEST_STEPS = 3, 10


def _smoothed(losses: np.ndarray, width: int) -> np.ndarray:
    """Means over a window that is centred, so that the curve does not lag."""
    half = width // 2
    return np.array(
        [losses[max(0, i - half) : i + half + 1].mean() for i in range(len(losses))]
    )


@dataclasses.dataclass(frozen=True, repr=False)
class RangeTest:
    """The outcome of `find_learning_rate`.

    Attributes:
        learning_rate: A rate to use, or `None` if none lowered the loss.
        rates: The rate of each step that was taken.
        losses: The loss of each step's batch.
        smoothed: Their means over a tenth of the steps.

    Example:
        >>> rates, losses = np.array([0.01, 0.1, 1]), np.array([2, 1.5, 9])
        >>> kh.advice.RangeTest(0.01, rates, losses, losses)
        Use a learning rate of about 0.01. The loss was lowest at 0.1.
    """

    learning_rate: float | None
    rates: np.ndarray
    losses: np.ndarray
    smoothed: np.ndarray

    def __repr__(self) -> str:
        if self.learning_rate is None:
            return (
                f"No learning rate from {self.rates[0]:.1g} to {self.rates[-1]:.1g} "
                "lowered the loss. If the model is not trained yet, ask `kh.diagnose`."
            )
        lowest = self.rates[self.smoothed.argmin()]
        return (
            f"Use a learning rate of about {self.learning_rate:g}. The loss was lowest "
            f"at {lowest:.2g}."
        )

    def plot(self, ax: plots.Axes | None = None) -> plots.Axes:
        """Draws the loss over the rate into `ax` or new axes, and returns those."""
        ax = plots.axes(ax, title="Range test", xlabel="Learning rate", ylabel="Loss")
        ax.semilogx(self.rates, self.losses, ".", color="0.7", label="Each batch")
        ax.semilogx(self.rates, self.smoothed, label="Smoothed")
        if self.learning_rate is not None:
            label = f"Suggested: {self.learning_rate:g}"
            ax.axvline(self.learning_rate, label=label, **plots.REFERENCE)
        # The last steps would dwarf all others.
        start, lowest = self.smoothed[0], self.losses.min()
        span = max(start - lowest, 0.1 * abs(start), 1e-9)
        ax.set_ylim(lowest - 0.1 * span, start + span)
        plots.legend(ax)
        return ax


def _batches(data: Source, batch_size: int, seed: int | None) -> Iterator[Examples]:
    """Epoch after epoch, as long as the data can be read again."""
    random = seeds.generator("range test", seed)
    while True:
        for batch in data.examples():
            sampling.check_has_values(batch.inputs)
            if not data.is_arrays:
                yield batch
                continue
            order, size = (
                random.permutation(length(batch)),
                min(batch_size, length(batch)),
            )
            for start in range(0, len(order) - size + 1, size):
                yield rows_of(batch, order[start : start + size])
        if not data.can_repeat:
            return


def _suggestion(
    rates: np.ndarray, losses: np.ndarray, smoothed: np.ndarray, width: int
) -> float | None:
    """Where the loss has come two thirds of its way down, well before its lowest."""
    start, lowest = losses[: 2 * width].mean(), int(smoothed.argmin())
    # From step to step, so that the fall itself does not count as noise.
    noise = np.median(abs(np.diff(losses[: max(lowest, 2 * width)]))) / math.sqrt(width)
    fall = start - smoothed[lowest]
    if fall < max(5 * noise, 0.01 * abs(start)):
        return None
    on_the_way = rates[np.argmax(smoothed <= start - 2 / 3 * fall)]
    return float(f"{max(rates[0], min(on_the_way, rates[lowest] / 10)):.1g}")


def find_learning_rate(
    model: keras.Model,
    data: Any,
    *,
    rates: tuple[float, float] = (1e-6, 10),
    steps: int = 100,
    batch_size: int | None = None,
    seed: int | None = 0,
    verbose: int = 1,
) -> RangeTest:
    """Trains a copy at a rate that rises with each step, to see which rates work.

    The copy takes the model's own training step, with a new optimizer of the same
    settings. The test ends early once the loss diverges. The model and its optimizer
    stay as they were. A model that has no weights yet is built.

    It suggests the rate at which the loss has come two thirds of its way down, and at
    most a tenth of the rate at the lowest loss.

    Args:
        model: A compiled model with one optimizer.
        data: The training data, in any form that `fit` takes.
        rates: The first rate and the last. Between them it grows by a constant factor.
        steps: How many batches to train on. The data is repeated if it has fewer.
        batch_size: For arrays and `ImageFiles`; 32 by default, as in `fit`.
        seed: For the order of arrays and files.
        verbose: 1 shows a progress bar, 0 does not.

    Returns:
        A result with `.learning_rate`, `.rates`, `.losses` and `.plot()`.

    Example:
        >>> x = np.random.default_rng(0).normal(size=(256, 4))
        >>> model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> found = kh.find_learning_rate(model, (x, x.sum(1)), verbose=0)
        >>> 0.01 < found.learning_rate < 1
        True

    Reference:
        Smith, 2017, https://arxiv.org/abs/1506.01186
    """
    walk.check_model(model)
    first, last = checks.interval("rates", rates, 0, math.inf)
    if not 0 < first < last:
        raise checks.invalid("rates", "(first, last), above 0 and rising", rates)
    steps = checks.integer("steps", steps, _FEWEST_STEPS, 100_000)
    if batch_size is not None:
        batch_size = checks.batch_size(batch_size)
    verbose, seed = checks.verbose(verbose), checks.seed(seed)
    source = Source(data, model, batch_size=batch_size, seed=seed)
    size = walk.declared_batch_size(model) or batch_size or 32
    batches = map(source.preprocessed, _batches(source, size, seed))
    batch = next(batches)
    if probe.has_call(model):
        probe.build(model, batch.inputs)
    if reason := _trials.why_not_trainable(model):
        raise ValueError(f"The steps of a range test {reason}.")
    if batch.labels is None and model.loss and not tasks.has_own_training(model):
        raise ValueError("`data` has no labels, which the loss needs. Pass `(x, y)`.")
    trainee, tried = _trials.Trainee(model), np.geomspace(first, last, steps)
    progress, losses = keras.utils.Progbar(steps, verbose=verbose), []
    for rate, one in zip(tried, itertools.chain([batch], batches), strict=False):
        if count_non_finite(one):
            raise ValueError("`data` is not finite. `kh.diagnose` names the row.")
        trainee.set_rate(rate)
        if not math.isfinite(loss := trainee.step(one)):
            break
        losses.append(loss)
        progress.update(len(losses), finalize=False)
        start = np.mean(losses[:_FEWEST_STEPS])
        if np.median(losses[-5:]) > start + _DIVERGED * abs(start) and len(losses) > 5:
            break
    progress.update(steps, finalize=True)
    if len(losses) < 3:
        raise ValueError(
            f"The range test ended after {len(losses)} steps: `data` ran out, or the "
            "loss is not finite. `kh.diagnose` looks for the cause."
        )
    tried, curve = tried[: len(losses)], np.array(losses)
    width = max(3, steps // 10)
    smoothed = _smoothed(curve, width)
    return RangeTest(_suggestion(tried, curve, smoothed, width), tried, curve, smoothed)
