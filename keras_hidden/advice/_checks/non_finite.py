"""Finds where NaN or infinity first appears."""

import dataclasses
import math
from collections.abc import Iterator, Sequence

import numpy as np
from keras import tree

from keras_hidden._core.model import walk
from keras_hidden._core.typing import Layer
from keras_hidden.advice import _lines
from keras_hidden.advice._data import PARTS, BadValues, Data, count_non_finite
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding


def ruined_layer(model: Layer) -> Layer | None:
    """The first layer with a weight that is not finite."""
    for layer in walk.all_layers(model):
        is_single = len(walk.all_layers(layer)) == 1
        if is_single and count_non_finite([w.numpy() for w in layer.weights]):
            return layer
    return None


def _place(data: Data, bad: BadValues) -> str:
    row, *rest = bad.index
    if len(rest) == 1:
        is_frame = bad.part == "inputs"
        return f"row {row}, {data.column(rest[0]) if is_frame else f'column {rest[0]}'}"
    return f"row {row}" + (f" at {tuple(rest)}" if rest else "")


def _cleaning(case: Evidence, name: str, data: Data, bad: BadValues) -> str | None:
    """Drops the rows. Inputs that many rows lack get their training mean instead."""
    if bad.part == "inputs" and not data.is_arrays:
        zeros = "keras.ops.nan_to_num({0}, posinf=0, neginf=0)"
        return _lines.change_data(case, x=zeros, names=(name,))
    if not data.is_arrays or any(map(tree.is_nested, data.ordered)):
        return None
    if bad.part == "inputs" and (
        bad.rows > 0.05 * len(data.weights) or not data.is_tuple
    ):
        gaps = 'np.ma.masked_invalid(np.asarray({0}, "float32"))'
        filled = f"(gaps := {gaps}).filled(gaps.mean(0))"
        if data is not case.data and case.data.is_arrays:
            trained = gaps.format("data[0]" if case.data.is_tuple else "data")
            filled = f"{gaps}.filled({trained}.mean(0))"
        return _lines.change_data(case, x=filled, names=(name,))
    array = f"np.asarray({name}[{PARTS.index(bad.part)}], float)"
    is_finite = f"np.isfinite({array}).reshape(len({name}[0]), -1).all(1)"
    return _lines.join(f"rows = np.flatnonzero({is_finite})", _lines.taking(name))


def copes_with_gaps(case: Evidence) -> bool:
    """Whether the model or its loss takes NaN for a missing value."""
    probed, parts = case.data.first(case.probed), {x.part for x in case.data.bad_values}
    is_tried = all(count_non_finite(probed[PARTS.index(part)]) for part in parts)
    is_judged = parts == {"inputs"} or getattr(case.model, "loss", None) is not None
    if not (parts and is_tried and is_judged) or case.is_copy:
        return False
    measures = [
        one for row in case.kernels for one in (row.output, row.gradient) if one
    ]
    sizes = [case.measured.loss, *(one.largest for one in measures)]
    return bool(np.isfinite(sizes).all()) and case.loss_error is None


def in_data(case: Evidence) -> Iterator[Finding]:
    sets = {"data": case.data, "validation_data": case.validation}
    found = [(n, d, bad) for n, d in sets.items() if d for bad in d.bad_values]
    if not found:
        return
    message = " ".join(
        f"The {bad.part}{''.join(f'[{key!r}]' for key in bad.path)} of `{name}` have "
        f"NaN or infinity in {bad.count} of their values, first in {_place(data, bad)}."
        for name, data, bad in found
    )
    cleaning = [_cleaning(case, *one) for one in found]
    fix = _lines.join(
        *cleaning,
        _lines.RESET if case.is_copy else "",
        by_hand="Drop those rows, or impute the values.",
    )
    yield case.finding("non_finite", message, fix, count=found[0][2].count)


def in_model(case: Evidence) -> Iterator[Finding]:
    for row in case.measured.layers:
        has_bad_weights = count_non_finite([w.numpy() for w in row.layer.weights])
        if has_bad_weights or not math.isfinite(row.output.largest):
            what = "weights" if has_bad_weights else "outputs"
            message = (
                f"{row.label} is the first layer whose {what} are NaN or infinite."
            )
            fix = "# Keep its inputs in range, as with `keras.ops.maximum(x, 1e-7)`."
            if has_bad_weights:
                fix = "# Build the model anew, or load an earlier checkpoint."
            elif row.has_kernel:
                fix = "kh.prefit.reinitialize(model, data)"
            largest = row.output.largest
            yield case.finding("non_finite", message, fix, [row], largest=largest)
            return
    broken = [
        r for r in case.kernels if r.gradient and not math.isfinite(r.gradient.largest)
    ]
    if not math.isfinite(case.measured.loss):
        message = "The layers' outputs are finite, but the loss is not."
        fix = "# Look in the loss for a logarithm, a root or a division that can get 0."
        yield case.finding("non_finite", message, fix, loss=case.measured.loss)
    elif broken:
        message = f"The gradient is NaN or infinite from {broken[-1].label} backwards."
        fix = "# Look after that layer for a root, a norm or a logarithm of 0."
        yield case.finding("non_finite", message, fix, broken[-1:], layers=len(broken))


def after_the_causes(
    case: Evidence, ruined: Layer | None, causes: Sequence[Finding]
) -> list[Finding]:
    """Adds what training has left behind to the findings of what may have done it."""
    epoch = case.history.first_broken
    if not (epoch or (ruined and case.is_copy)):
        return list(causes)
    message = f"The loss was NaN or infinite in epoch {epoch}. " if epoch else ""
    if ruined:
        message += (
            f"The weights are already ruined: {ruined.name} has NaN or infinity, and "
            "no further training mends that. "
        )
    if case.is_copy:
        message += "The rest of this report is of a copy with new weights. "
    findings = list(causes)
    for index, cause in enumerate(findings):
        if cause.problem == "non_finite":
            told = f"{cause.message} {message.strip()}"
            findings[index] = dataclasses.replace(cause, message=told)
            return findings
    mends = [one.fix for one in causes if _lines.RESET in one.fix]
    if mends:
        message += "The likely cause is named above, and this is its line."
    elif case.was_fitted:
        message += (
            "No cause found. Look in the loss for a logarithm, a root or a division "
            "that can get 0, and for NaN in data that was not read."
        )
    fix = mends[0] if mends else _lines.RESET
    if case.was_fitted and not mends:
        fix = f"# Once the cause is mended, start over with `{_lines.RESET}`."
    numbers = {"epoch": float(epoch)} if epoch else {"largest": math.nan}
    names = (ruined.name,) if ruined else ()
    return [*findings, Finding("non_finite", message.strip(), fix, names, numbers)]
