"""Finds a model that does not learn, where no other check has found the cause."""

from collections.abc import Iterator

import numpy as np

from keras_hidden._core.model import layer_kinds, optimizers, walk
from keras_hidden.advice import _lines
from keras_hidden.advice._checks import learning_rate
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._model_kinds import architecture
from keras_hidden.advice._report import Finding
from keras_hidden.advice._trials import Trials
from keras_hidden.prefit import lsuv

_NO_SKILL, _HEAVY_DROPOUT, _DEEP = 0.03, 0.75, 6


def _skill(case: Evidence) -> float:
    """By the model or by its curve, whichever is better."""
    is_known = (
        case.is_sound and len(case.outputs) == 1 and case.in_training[0].guessing > 0
    )
    guessing = case.in_training[0].guessing if is_known else np.nan
    return float(np.fmax(case.skill, 1 - case.history.loss[-1] / guessing))


def _heavy_dropout(case: Evidence) -> tuple[str, str] | None:
    heavy = [
        layer
        for layer in walk.all_layers(case.model)
        if isinstance(layer, layer_kinds.DROPOUT) and layer.rate >= _HEAVY_DROPOUT
    ]
    if not heavy:
        return None
    names = (_lines.reference(case.model, layer) for layer in heavy)
    statements = [name and f"{name}.rate = 0.2" for name in names]
    fix = _lines.join(*statements, _lines.recompile(case), by_hand="Lower the rate.")
    cause = f"{heavy[0].name} drops {heavy[0].rate:.0%} of its values"
    return f"{cause}: `rate` is the share that is dropped, not kept.", fix


def _heavy_penalty(case: Evidence) -> tuple[str, str] | None:
    """One that outweighs the loss of guessing, for weights of an ordinary size."""
    if not any(weight.regularizer for weight in case.model.trainable_weights):
        return None
    anew, guessing = case.started_over, sum(one.guessing for one in case.in_training)
    weights = anew.model.trainable_weights if anew else []
    penalty = sum(float(w.regularizer(w)) for w in weights if w.regularizer)
    if not penalty > guessing:
        return None
    cause = (
        f"The weight penalties start at {penalty:.3g}, against a loss of "
        f"{guessing:.3g} for guessing, so it pays to shrink the weights to 0. The fix "
        "removes them."
    )
    removing = '[setattr(weight, "regularizer", None) for weight in model.weights]'
    return cause, _lines.join(removing, _lines.recompile(case), _lines.RESET)


def held_back(case: Evidence) -> Iterator[Finding]:
    """By regularization so strong that the model cannot learn."""
    if case.skill < 0.5 and (found := _heavy_dropout(case) or _heavy_penalty(case)):
        message = f"The model fits even its training data poorly. {found[0]}"
        yield case.finding("slow_learning", message, found[1], skill=case.skill)


def _tried_cure(case: Evidence) -> tuple[str, str] | None:
    """A line that makes a copy learn, and how much it did."""
    trials, found = case.trials, learning_rate.room(case)
    if not isinstance(trials, Trials) or found is None:
        return None
    rate = float(optimizers.inner(case.model.optimizer).learning_rate)
    own, cures = trials.run(rate), []
    if found[1] > 0:
        cures.append((trials.run(found[0]), learning_rate.setting(case, found[0])))
    if len(case.kernels) >= _DEEP and architecture(case.model) != "recurrent":
        sample = case.data.raw_inputs
        try:
            trials.add_start("lsuv", lambda copy: lsuv(copy, sample, verbose=0))
            cures.append((trials.run(rate, "lsuv"), "kh.prefit.lsuv(model, data)"))
        except ValueError:
            pass  # It refuses some models, which leaves the other cure.
    outcome, line = min(cures, key=lambda cure: cure[0].loss, default=(own, ""))
    if outcome.gain_over(own) < 0.05 * abs(own.loss):
        return None
    result = (
        f"In {trials.steps} trial steps on a copy, the loss reached {outcome.loss:.3g} "
        f"with the fix, and {own.loss:.3g} without."
    )
    return result, line


def slow_learning(case: Evidence) -> Iterator[Finding]:
    if not case.history.is_long_enough:
        case.skipped.append("slow_learning needs a `history` of 3 epochs.")
        return
    first, last = case.history.loss[[0, -1]]
    skill = _skill(case)
    is_stuck = skill < _NO_SKILL and case.history.loss[-2] - last < 0.05 * abs(last)
    if skill > 0.5 or not (is_stuck or first - last < 0.1 * abs(first)):
        return
    # A loss that stays where it is may be the best that the data allows.
    found = None if is_stuck else learning_rate.room(case)
    if is_stuck or (found and found[1] > found[2]):
        cure = _tried_cure(case)
        message = (
            f"In {len(case.history.loss)} epochs the loss went from {first:.3g} to "
            f"{last:.3g}{', no better than guessing' * bool(is_stuck)}. No cause found."
        )
        message += f" {cure[0]}" if cure else _lines.see_also("slow_learning")
        fix = (
            cure[1]
            if cure
            else "# See whether the model can learn 20 examples by heart."
        )
        yield case.finding("slow_learning", message, fix, first=first, last=last)
