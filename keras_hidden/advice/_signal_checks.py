"""The checks of what flows through the layers. docs/diagnosis.md has the thresholds."""

import itertools
import math
from collections.abc import Iterator

from keras import layers

from keras_hidden._core import compat
from keras_hidden._core.model import layer_kinds, walk
from keras_hidden._core.model.kernel_layout import LINEAR
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.model.signals import Signals
from keras_hidden.advice._evidence import Evidence, architecture, count_non_finite
from keras_hidden.advice._report import Finding

_VANISHED, _ALIKE, _EXPLODED = 1e-4, 1e-5, 100
_LARGE_INPUT, _SMALL_INPUT = 10, 0.01
_DEAD, _SATURATED = 0.75, 0.5
_REDRAW = "kh.prefit.reinitialize(model, data)"


def non_finite(case: Evidence) -> Iterator[Finding]:
    for name, count in case.data.non_finite.items():
        if count:
            message = f"The {name} have NaN or infinity in {count} of their values."
            fix = f"# Drop or impute those {name}; `np.nan_to_num` makes them 0."
            yield case.finding("non_finite", message, fix, count=count)
            return
    for row in case.measured.layers:
        has_bad_weights = count_non_finite([w.numpy() for w in row.layer.weights])
        if has_bad_weights or not math.isfinite(row.output.largest):
            what = "weights" if has_bad_weights else "outputs"
            message = f"{row.name} is the first layer whose {what} are NaN or infinite."
            fix = "# Keep its inputs in range, as with `keras.ops.maximum(x, 1e-7)`."
            if row.has_kernel:
                message += " If training did that, lower the learning rate too."
                fix = _REDRAW
            elif has_bad_weights:
                fix = "# Build the model anew, or load an earlier checkpoint."
            largest = row.output.largest
            yield case.finding("non_finite", message, fix, [row], largest=largest)
            return
    broken = [
        r for r in case.kernels if r.gradient and not math.isfinite(r.gradient.largest)
    ]
    if not math.isfinite(case.measured.loss):
        message = "The layers' outputs are finite, but the loss is not."
        fix = "# Check that the labels and the outputs lie in the loss's range."
        yield case.finding("non_finite", message, fix, loss=case.measured.loss)
    elif broken:
        message = f"The gradient is NaN or infinite from {broken[-1].name} backwards."
        fix = "# Look after that layer for a root, a norm or a logarithm of 0."
        yield case.finding("non_finite", message, fix, broken[-1:], layers=len(broken))


def off_scale(case: Evidence) -> list[Signals]:
    """The first layers whose inputs are far from the scale of 1, frozen ones too."""
    pairs = itertools.pairwise(case.measured.layers)
    following, faulty = {id(row): after for row, after in pairs}, []
    for row in case.entries:
        assert row.received is not None
        after = following.get(id(row))
        # Normalizing right after a convolution takes out the scale of all its pixels.
        is_undone = hasattr(row.layer, "kernel_size") and after and "Norm" in after.kind
        is_large = row.received.size > _LARGE_INPUT and not is_undone
        if is_large or 0 < row.received.largest < _SMALL_INPUT:
            faulty.append(row)
    return faulty


def unscaled_input(case: Evidence) -> Iterator[Finding]:
    # A pretrained layer may well expect such inputs.
    faulty = [row for row in off_scale(case) if row.layer.trainable]
    if faulty and (got := faulty[0].received):
        names = [row.name for row in faulty]
        message = (
            f"{names[0]} receives values of mean {got.mean:.3g} and deviation "
            f"{got.deviation:.3g}, but initializers and learning rates expect about 0 "
            "and 1."
        )
        if got.largest < _SMALL_INPUT:
            message += " Are they rescaled twice?"
        line = f"normalize_inputs(model, data, layers={names})"
        fix = case.retrofit(line, "start with an adapted `keras.layers.Normalization`")
        numbers = {"mean": got.mean, "deviation": got.deviation}
        yield case.finding("unscaled_input", message, fix, faulty, **numbers)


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
            f"too large from {large[0][0].name} on. The first steps will overshoot."
        )
        rows, fix = [row for row, _ in large], _rescaling(case)
        yield case.finding("exploding_signal", message, fix, rows, size=peak)


def _has_vanished(row: Signals) -> bool:
    return row.received is not None and row.received.deviation < _VANISHED


def vanishing_signal(case: Evidence) -> Iterator[Finding]:
    # Only the end counts: a residual branch may well start at zero.
    if len(case.kernels) < 2 or not (end := case.kernels[-1].received):
        return
    numbers = {"deviation": end.deviation, "between_examples": end.between}
    if _has_vanished(case.kernels[-1]):
        rows, fix = list(filter(_has_vanished, case.kernels)), _rescaling(case)
        message = f"Activations shrink to a deviation of {end.deviation:.2g}"
    elif end.between < _ALIKE and case.probed > 1:
        rows = [r for r in case.kernels if r.received and r.received.between < _ALIKE]
        fix = "kh.prefit.data_dependent(model, data, between_layers=False)"
        message = f"The examples' activations come to differ by only {end.between:.2g}"
    else:
        return
    message += (
        f" before the last layer, and are too faint from {rows[0].name} on. The early "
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


def _recentring(feeders: list[Signals]) -> str:
    """A line that sets the biases too, where it can."""
    if not feeders or not all(isinstance(unwrap(r.layer), LINEAR) for r in feeders):
        return _REDRAW
    options = f"between_layers=False, layers={[row.name for row in feeders]}"
    return f"kh.prefit.data_dependent(model, data, {options})"


def dead_units(case: Evidence) -> Iterator[Finding]:
    def is_dead(row: Signals) -> bool:
        # In a healthy deep net up to half are inactive, and in a narrow layer more.
        by_chance = 0.5 + 2.2 / math.sqrt(row.units)
        blocks = row.inactive == 1 and _has_vanished(case.kernels[-1])
        return blocks or (row.inactive or 0) >= max(_DEAD, by_chance)

    rows = list(filter(is_dead, case.hidden))
    feeders = _feeders(case, rows)
    if feeders and not _has_vanished(feeders[0]):
        worst = max(rows, key=lambda row: row.inactive or 0)
        share = worst.inactive or 0
        message = (
            f"{share:.0%} of the units of {worst.name} are 0 for every example, so "
            "they get no gradient. If training did that, lower the learning rate too."
        )
        fix = _recentring(feeders)
        yield case.finding("dead_units", message, fix, rows, share=share)


def saturated_units(case: Evidence) -> Iterator[Finding]:
    if rows := [row for row in case.hidden if (row.saturated or 0) > _SATURATED]:
        share = rows[0].saturated or 0
        message = (
            f"{share:.0%} of the values of {rows[0].name} lie at the ends of its "
            "activation's range, where hardly any gradient passes."
        )
        fix = _recentring(_feeders(case, rows))
        yield case.finding("saturated_units", message, fix, rows, share=share)


def _never_training(model: layers.Layer) -> set[int]:
    """The layers that a graph calls with `training=False`, and all in them."""
    return {
        id(part)
        for layer in walk.all_layers(model)
        if any(call.get("training") is False for call in compat.symbolic_calls(layer))
        for part in walk.all_layers(layer)
    }


def small_batch_normalization(case: Evidence) -> Iterator[Finding]:
    fixed = _never_training(case.model)
    strategy = getattr(case.model, "distribute_strategy", None)
    replicas = getattr(strategy, "num_replicas_in_sync", 1)
    sizes = {
        id(row): case.batch_size // (1 if row.layer.synchronized else replicas)
        for row in case.measured.layers
        if isinstance(row.layer, layers.BatchNormalization)
        and row.layer.trainable
        and id(row.layer) not in fixed
        and not getattr(row.layer, "renorm", False)
    }
    if rows := [row for row in case.measured.layers if sizes.get(id(row), 8) < 8]:
        size = sizes[id(rows[0])]
        message = (
            f"Batch normalization sees {size} examples at a time, so its statistics "
            "are noisy, and inference will differ from training."
        )
        line = 'replace_normalization(model, "group")'
        fix = case.retrofit(line, "use GroupNormalization")
        if any(layer_kinds.has_seen_data(row.layer) for row in rows):
            message += (
                " The statistics are trained, so for fine-tuning freeze them. Only for "
                "training from scratch, replace them by group normalization."
            )
            fix = case.retrofit("freeze_batch_norm(model)", "freeze those layers")
        yield case.finding(
            "small_batch_normalization", message, fix, rows, batch_size=size
        )


def findings(case: Evidence) -> list[Finding]:
    """Of the faults in the signal, those that are not just the effects of another."""
    broken, unscaled = list(non_finite(case)), list(unscaled_input(case))
    exploding = list(exploding_signal(case))
    found = [*unscaled, *exploding, *broken]
    if not broken:
        dead = list(dead_units(case))
        found += dead
        if not (unscaled or dead):
            found += vanishing_signal(case)
        if not (unscaled or exploding):
            found += saturated_units(case)
    return [*found, *small_batch_normalization(case)]
