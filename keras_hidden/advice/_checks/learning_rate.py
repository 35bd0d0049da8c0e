"""Judges the learning rate by trial steps on a copy."""

import math
from collections.abc import Iterator

import keras
import numpy as np

from keras_hidden._core.model import optimizers
from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding
from keras_hidden.advice._trials import Outcome, Trials, why_not_trainable

# Where an optimizer's good rates tend to lie, if not at Adam's 0.001. This only
# chooses the rates to try, and spares a new model with an ordinary rate the trials.
_USUAL = {"SGD": 0.1, "Adagrad": 0.1, "Ftrl": 0.1, "Adadelta": 1.0, "Lion": 3e-4}
_HIGH, _LOW = 9, 1 / 29
_STEPS_AHEAD = 20_000


def _rounded(rate: float) -> float:
    return float(f"{rate:.1g}")


def _usual_rate(case: Evidence) -> float:
    optimizer = optimizers.inner(case.model.optimizer)
    kinds = (kind.__name__ for kind in type(optimizer).__mro__)
    kind = next((name for name in kinds if name in _USUAL), None)
    rate = _USUAL[kind] if kind else 1e-3
    return _rounded(rate * max(1 - optimizer.momentum, 0.01) if kind == "SGD" else rate)


def _rates(case: Evidence) -> tuple[float, float]:
    """The rate that may be too low, and the one that may be too high."""
    optimizer = optimizers.inner(case.model.optimizer)
    source, now = optimizers.schedule_of(optimizer), float(optimizer.learning_rate)
    if not isinstance(source, keras.optimizers.schedules.LearningRateSchedule):
        return now, max([now, *case.history.rates])
    steps = int(optimizer.iterations.numpy()) if case.was_fitted else 0
    last = steps or _STEPS_AHEAD
    rates = [
        float(source(keras.ops.array(step)))
        for step in np.geomspace(1, last, 30).astype(int)
    ]
    # A warm-up is there to make its peak safe, so a new model is judged by its start.
    return (now, max(rates)) if steps else (max(rates), float(np.mean(rates[:14])))


def _trials(case: Evidence) -> Trials | None:
    if isinstance(case.trials, str):
        case.skipped.append(
            f"Trial steps, which judge the learning rate, {case.trials}."
        )
        return None
    return case.trials


def _best(trials: Trials, rates: list[float], start: str) -> tuple[float, Outcome]:
    """The lowest rate that does about as well as any."""
    outcomes = [(rate, trials.run(rate, start)) for rate in sorted(rates)]
    best = min((outcome for _, outcome in outcomes), key=lambda one: one.loss)
    return next(pair for pair in outcomes if not best.gain_over(pair[1]))


def _ladder(case: Evidence) -> list[float]:
    return [_rounded(_usual_rate(case) * factor) for factor in (0.1, 1, 10)]


def _guessing(case: Evidence, trials: Trials) -> float:
    """About the loss of a model that knows nothing, as the trials measure it."""
    is_new = not (case.has_own_fit or case.is_pretrained)
    untrained = trials.run(0, "present" if is_new else "new").loss
    guessing = case.in_training[0].guessing if len(case.outputs) == 1 else math.nan
    has_penalty = bool(case.model.losses)
    return untrained if has_penalty else float(np.fmin(untrained, guessing))


def setting(case: Evidence, rate: float) -> str:
    if optimizers.schedule_of(case.model.optimizer) is None:
        line = f"model.optimizer.learning_rate = {rate}"
        remark = "  # A callback changes the rate; see to that too."
        return line + remark if len(case.history.rates) else line
    remark = "  # In place of the schedule, or as its peak."
    return _lines.join(_lines.recompile(case, rate=rate), remark)


def _has_failed(case: Evidence) -> bool:
    """Whether training has ended far from a good fit."""
    return case.was_fitted and not case.skill > 0.5


def too_high(case: Evidence) -> Iterator[Finding]:
    if why_not_trainable(case.model):
        return
    rate, usual = _rates(case)[1], _usual_rate(case)
    is_high = rate >= _HIGH * usual / (10 if case.is_pretrained else 1)
    is_fine = case.skill > 0.9 or not (is_high or _has_failed(case))
    if is_fine or rate < usual * _LOW or not (trials := _trials(case)):
        return
    lower = [one for one in _ladder(case) if one < rate / 2.5] or [_rounded(rate / 10)]
    start, own = "present", trials.run(rate)
    better, outcome = _best(trials, lower, start)
    if case.has_own_fit and (anew := _best(trials, lower, "new"))[1].gain_over(outcome):
        start, (better, outcome) = "new", anew
    if not math.isfinite(outcome.loss):
        better, outcome = _best(trials, [_rounded(min(lower) / 100)], start)
    guessing, now = _guessing(case, trials), trials.run(0)
    learned, gain = guessing - outcome.loss, outcome.gain_over(own)
    has_learned = learned > 0.02 * abs(guessing)
    if case.has_own_fit:
        # A few steps at the lower rate must beat all the training so far.
        gain = min(gain, outcome.gain_over(now))
        fails_anew = outcome.gain_over(trials.run(rate, "new")) > 0.5 * learned
        is_worse = gain > 0.5 * learned and fails_anew
        if is_high:
            is_worse = gain > (0.1 if fails_anew else 0.2) * learned
    else:
        is_worse = gain > 0.6 * learned
    has_diverged = (
        gain > max(abs(guessing), abs(now.loss)) * 0.5 and own.loss > guessing
    )
    if (has_learned and is_worse) or has_diverged:
        reached = f"{own.loss:.3g}" if math.isfinite(own.loss) else "NaN"
        message = (
            f"In {trials.steps} trial steps on a copy, the learning rate of {rate:.2g} "
            f"left the loss at {reached}, and {better:g} brought it to "
            f"{outcome.loss:.3g}."
        )
        needs_reset = start == "new" or case.is_copy
        fix = _lines.join(setting(case, better), _lines.RESET if needs_reset else "")
        numbers = {"rate": rate, "better": better, "loss": outcome.loss}
        yield case.finding("learning_rate_too_high", message, fix, **numbers)


def room(case: Evidence) -> tuple[float, float, float] | None:
    """The best rate from here, the loss that it gains, and what training has gained."""
    if not (trials := _trials(case)):
        return None
    now = trials.run(0)
    rate, outcome = _best(trials, _ladder(case), "present")
    guessing = _guessing(case, trials)
    # Only what goes beyond guessing counts.
    gain = min(outcome.gain_over(now), guessing - outcome.loss)
    is_real = gain > 0.03 * abs(guessing)
    return rate, gain * is_real, max(guessing - now.loss, 0)


def trials_learn(case: Evidence) -> bool:
    found = room(case)
    return found is not None and found[1] > 0


def too_low(case: Evidence) -> Iterator[Finding]:
    if why_not_trainable(case.model):
        return
    rate, usual = _rates(case)[0], _usual_rate(case)
    is_low = rate <= _LOW * usual / (30 if case.is_pretrained else 1)
    is_suspect = is_low or (_has_failed(case) and rate <= 0.11 * usual)
    if not is_suspect or case.skill > 0.8 or not (found := room(case)):
        return
    better, gain, gained = found
    trials = case.trials
    assert isinstance(trials, Trials)
    # What is fastest for a few steps may be too high for a long run.
    if trials.run(usual).gain_over(trials.run(0)) > 0.6 * gain:
        better = min(better, usual)
    own, outcome = trials.run(rate), trials.run(better)
    is_slow = gain > 0 and outcome.gain_over(own) > 3 * own.gain_over(trials.run(0))
    is_slow = is_slow and better > 8 * rate
    if is_slow and gain > (0.3 if is_low else 1) * gained:
        message = (
            f"In {trials.steps} trial steps on a copy, the learning rate of {rate:.2g} "
            f"took the loss from {trials.run(0).loss:.3g} only to {own.loss:.3g}, and "
            f"{better:g} to {outcome.loss:.3g}."
        )
        if optimizers.schedule_of(case.model.optimizer):
            message += " Does the schedule count epochs, where Keras counts steps?"
        numbers = {"rate": rate, "better": better, "loss": outcome.loss}
        yield case.finding(
            "learning_rate_too_low", message, setting(case, better), **numbers
        )
