"""The table of checks. docs/diagnosis.md has their thresholds."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

from keras_hidden.advice._checks import (
    frozen,
    generalization,
    inputs,
    labels,
    leakage,
    learning_rate,
    loss_labels,
    loss_outputs,
    non_finite,
    predictions,
    pretrained_inputs,
    relation,
    shared_rows,
    signals,
    slowness,
    targets,
)
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding


class Check(NamedTuple):
    """A check, and the earlier findings of which its own would be mere effects."""

    run: Callable[[Evidence], Iterable[Finding]]
    unless: tuple[str, ...] = ()


_LOSS = ("non_finite", "loss_mismatch", "unstable_loss")
_SCALE = (*_LOSS, "unscaled_input", "unscaled_target")
_SETUP = (*_SCALE, "frozen_model")
_SIGNAL = ("exploding_signal", "vanishing_signal", "dead_units", "saturated_units")
_RATE = ("learning_rate_too_high", "learning_rate_too_low")
_TRAINING = (*_RATE, "slow_learning")
_LEARNING = (*_SETUP, *_SIGNAL, *_TRAINING, "sorted_labels", "no_signal")
_VALIDATION = (*_LEARNING, "leakage", "stale_batch_statistics")

CHECKS = (
    Check(non_finite.in_data),
    Check(loss_labels.labels_do_not_fit, ("non_finite",)),
    Check(loss_outputs.ending_does_not_fit, _LOSS),
    Check(loss_outputs.cannot_be_minimized, _LOSS),
    Check(loss_labels.validation_labels_do_not_fit, _LOSS),
    Check(frozen.frozen_model),
    Check(frozen.no_training_mode),
    Check(inputs.augmented_out_of_range),
    Check(pretrained_inputs.wrong_range, ("unscaled_input",)),
    Check(inputs.unscaled_input, ("non_finite", "unscaled_input")),
    Check(inputs.validation_on_another_scale, ("unscaled_input",)),
    Check(targets.unscaled_target, _LOSS),
    Check(labels.sorted_labels, _LOSS),
    Check(shared_rows.leakage, ("non_finite",)),
    Check(leakage.label_among_features, ("non_finite",)),
    Check(leakage.sees_its_tokens, _LOSS),
    Check(signals.from_the_start, ("non_finite",)),
    Check(non_finite.in_model, _LOSS),
    Check(learning_rate.too_high, (*_SETUP, *_SIGNAL, "sorted_labels")),
    Check(signals.exploding_signal, (*_SCALE, *_RATE, "exploding_signal")),
    Check(slowness.held_back, (*_SETUP, *_RATE, "sorted_labels")),
    Check(signals.dead_units, (*_SCALE, *_TRAINING, "vanishing_signal")),
    Check(signals.vanishing_signal, (*_SCALE, *_TRAINING, *_SIGNAL)),
    Check(signals.saturated_units, (*_SCALE, *_RATE, "exploding_signal")),
    Check(learning_rate.too_low, _LEARNING),
    Check(signals.small_batch_normalization),
    Check(
        predictions.stale_batch_statistics,
        (*_LOSS, *_RATE, "sorted_labels", "no_training_mode"),
    ),
    Check(relation.no_signal, _LEARNING),
    Check(labels.class_imbalance, (*_LOSS, "sorted_labels")),
    Check(slowness.slow_learning, _LEARNING),
    Check(generalization.too_little_data, _VALIDATION),
    Check(generalization.overfitting, _VALIDATION),
    Check(predictions.overconfident, _VALIDATION),
)
# Those that need neither labels nor a loss, as for a part of a GAN.
_MODULES = {module.__name__ for module in (frozen, inputs, non_finite, signals)}
OF_LAYERS = tuple(
    one
    for one in CHECKS[1:]
    if one.run.__module__ in _MODULES and one.run is not frozen.no_training_mode
)


def run(
    case: Evidence,
    table: Iterable[Check] = CHECKS,
    after_each: Callable[[], None] = lambda: None,
) -> list[Finding]:
    findings: list[Finding] = []
    for check in table:
        if not any(one.problem in check.unless for one in findings):
            findings += check.run(case)
        after_each()
    return findings
