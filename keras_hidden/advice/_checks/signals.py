"""The checks of what flows through the layers."""

import math
from collections.abc import Iterator

from keras import layers

from keras_hidden._core.model import layer_kinds
from keras_hidden._core.model.kernel_layout import LINEAR
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.model.signals import Signals
from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._model_kinds import architecture
from keras_hidden.advice._report import Finding

_VANISHED, _ALIKE, _EXPLODED = 1e-4, 1e-5, 100
_DEAD, _SATURATED = 0.75, 0.5
# A model that has learned this much may leave units dead, or may saturate them.
_GOOD_FIT, _FAIR_FIT = 0.7, 0.3
_REDRAW = "kh.prefit.reinitialize(model, data)"


def _rescaling(case: Evidence) -> str:
    """LSUV leaves recurrent kernels alone."""
    is_recurrent = architecture(case.model) == "recurrent"
    return _REDRAW if is_recurrent else "kh.prefit.lsuv(model, data)"


def exploding_signal(case: Evidence) -> Iterator[Finding]:
    fed = [(row, row.received.size) for row in case.kernels if row.received]
    start = max([1.0, *(row.received.size for row in case.entries if row.received)])
    if large := [(row, size) for row, size in fed if size > _EXPLODED * start]:
        peak = max(size for _, size in large)
        message = (
            f"Activations grow from layer to layer, to a size of {peak:.3g}, and are "
            f"too large from {large[0][0].label} on. The first steps will overshoot."
        )
        rows, fix = [row for row, _ in large], _rescaling(case)
        yield case.finding("exploding_signal", message, fix, rows, size=peak)


def from_the_start(case: Evidence) -> Iterator[Finding]:
    """In a trained model, a fault of scale is a cause if new weights have it too."""
    if not case.has_own_fit:
        yield from exploding_signal(case)
        return
    checks = exploding_signal, vanishing_signal, dead_units
    anew = case.started_over if any(any(check(case)) for check in checks) else None
    if anew and not any(dead_units(anew)):
        yield from (*exploding_signal(anew), *vanishing_signal(anew))


def _has_vanished(row: Signals) -> bool:
    return row.received is not None and row.received.deviation < _VANISHED


def vanishing_signal(case: Evidence) -> Iterator[Finding]:
    # Only the end counts: a residual branch may well start at zero. The scale is
    # absolute, since healthy and dead nets have much the same ratio of first to last
    # gradient.
    if len(case.kernels) < 2 or not (end := case.kernels[-1].received):
        return
    numbers = {"deviation": end.deviation, "between_examples": end.between}
    if _has_vanished(case.kernels[-1]):
        rows, fix = list(filter(_has_vanished, case.kernels)), _rescaling(case)
        message = f"Activations shrink to a standard deviation of {end.deviation:.2g}"
    elif end.between < _ALIKE and case.probed > 1:
        rows = [r for r in case.kernels if r.received and r.received.between < _ALIKE]
        fix = "kh.prefit.data_dependent(model, data, between_layers=False)"
        message = f"The examples' activations come to differ by only {end.between:.2g}"
    else:
        return
    message += (
        f" before the last layer, and are too faint from {rows[0].label} on. The early "
        "layers will hardly learn."
    )
    yield case.finding("vanishing_signal", message, fix, rows, **numbers)


def _feeders(case: Evidence, rows: list[Signals]) -> list[Signals]:
    """For each of these, the last layer with a kernel up to it."""
    wanted, found, last = set(map(id, rows)), {}, None
    for row in case.measured.layers:
        last = row if row.has_kernel else last
        if id(row) in wanted and last is not None:
            found[id(last)] = last
    return list(found.values())


def _trainable(case: Evidence, rows: list[Signals]) -> list[Signals]:
    """Without the units of a frozen base, which are as its own training left them."""
    return [
        row for row in rows if all(x.layer.trainable for x in _feeders(case, [row]))
    ]


def _recentring(case: Evidence, feeders: list[Signals]) -> str:
    """A line that sets the biases too, where it can."""
    if not feeders or not all(isinstance(unwrap(r.layer), LINEAR) for r in feeders):
        return _REDRAW
    options = f"between_layers=False, {_lines.selection(case, feeders)}"
    return f"kh.prefit.data_dependent(model, data, {options})"


def dead_units(case: Evidence) -> Iterator[Finding]:
    def is_dead(row: Signals) -> bool:
        # In a healthy deep net up to half are inactive, and in a narrow layer more.
        by_chance = 0.5 + 2.2 / math.sqrt(row.units)
        blocks = row.inactive == 1 and _has_vanished(case.kernels[-1])
        return blocks or (row.inactive or 0) >= max(_DEAD, by_chance)

    rows = _trainable(case, list(filter(is_dead, case.hidden)))
    feeders = _feeders(case, rows)
    if feeders and not _has_vanished(feeders[0]) and not case.skill > _GOOD_FIT:
        worst = max(rows, key=lambda row: row.inactive or 0)
        share = worst.inactive or 0
        message = (
            f"{share:.0%} of the units of {worst.label} are 0 for every example, so "
            "they get no gradient."
        )
        fix = _recentring(case, feeders)
        if getattr(worst.layer, "threshold", 0) > 1:
            message += " Was its `threshold` meant as `max_value`?"
            found = _lines.reference(case.model, worst.layer)
            setting = found and f"{found}.threshold = 0.0"
            fix = _lines.join(setting, _lines.recompile(case), by_hand="Leave it out.")
        yield case.finding("dead_units", message, fix, rows, share=share)


def saturated_units(case: Evidence) -> Iterator[Finding]:
    rows = [row for row in case.hidden if (row.saturated or 0) > _SATURATED]
    if (rows := _trainable(case, rows)) and not case.skill > _FAIR_FIT:
        share = rows[0].saturated or 0
        message = (
            f"{share:.0%} of the values of {rows[0].label} lie at the ends of its "
            "activation's range, where hardly any gradient passes."
        )
        fix = _recentring(case, _feeders(case, rows))
        yield case.finding("saturated_units", message, fix, rows, share=share)


def small_batch_normalization(case: Evidence) -> Iterator[Finding]:
    strategy = getattr(case.model, "distribute_strategy", None)
    replicas = getattr(strategy, "num_replicas_in_sync", 1)
    sizes = {
        id(row): case.batch_size // (1 if row.layer.synchronized else replicas)
        for row in case.measured.layers
        if isinstance(row.layer, layers.BatchNormalization)
        and row.layer in case.training_norms
        and not getattr(row.layer, "renorm", False)
    }
    if rows := [row for row in case.measured.layers if sizes.get(id(row), 8) < 8]:
        size = sizes[id(rows[0])]
        message = (
            f"Batch normalization sees {size} examples at a time, so its statistics "
            "are noisy, and inference will differ from training."
        )
        line = _lines.retrofit(case, 'replace_normalization(model, "group")')
        fix = _lines.join(line, by_hand="In the model's class: use GroupNormalization.")
        has_seen_data = any(layer_kinds.has_seen_data(row.layer) for row in rows)
        if has_seen_data and not (case.was_fitted and len(case.history.loss)):
            message += (
                " The statistics are trained, so for fine-tuning freeze them. Only for "
                "training from scratch, replace them by group normalization."
            )
            line = _lines.retrofit(case, "freeze_batch_norm(model)")
            fix = _lines.join(
                line, by_hand="In the model's class: freeze those layers."
            )
        yield case.finding(
            "small_batch_normalization", message, fix, rows, batch_size=size
        )
