"""Whether a frozen base gets the range of inputs that it was trained on."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import layers

from keras_hidden._core.data.source import length, rows_of
from keras_hidden._core.model import layer_kinds, tasks
from keras_hidden._core.model.signals import Signals
from keras_hidden.advice import _lines
from keras_hidden.advice._checks.inputs import received_by, some_inputs
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding

# Black and white, as the usual ways to prepare images leave them. The last two are
# standardized and centred by ImageNet's statistics.
_RANGES = ((0, 1), (0, 255), (-1, 1), (-2, 2.4), (-115, 140))
_FAR, _VERY_FAR, _LARGE_FEATURES, _FAINT = 0.9, 1.8, 20, 0.1


def _first_pretrained_norm(case: Evidence) -> Signals | None:
    """The first batch normalization, if it and all before it are pretrained."""
    training = set(map(id, case.training_norms))
    for row in case.measured.layers:
        if isinstance(row.layer, layers.BatchNormalization):
            is_fixed = id(row.layer) not in training or case.is_pretrained
            return row if is_fixed and layer_kinds.has_seen_data(row.layer) else None
        if row.has_kernel and row.layer.trainable and case.was_fitted:
            return None
    return None


def _distance(case: Evidence, norm: layers.Layer, inputs: np.ndarray) -> float:
    """How far a typical channel's mean and spread are from the stored statistics."""
    if tasks.is_task(case.model):
        inputs = tasks.OnArrays(tasks.preprocess, case.model)(inputs)[0]
    values = received_by(case, norm, inputs)
    assert values is not None
    values = np.moveaxis(values, norm.axis, -1).reshape(-1, norm.moving_mean.shape[0])
    stored, spread = np.sqrt(norm.moving_variance.numpy()) + 1e-9, values.std(0) + 1e-9
    shift = abs(values.mean(0) - norm.moving_mean.numpy()) / np.maximum(stored, spread)
    return float(np.median(abs(np.log(spread / stored)) + shift))


def _conversions(inputs: np.ndarray) -> list[tuple[Any, Any]]:
    """Scales and offsets that would take the inputs to another usual range."""
    low, high = float(inputs.min()), float(inputs.max())
    black, white = min(
        _RANGES,
        key=lambda ends: (abs(ends[0] - low) + abs(ends[1] - high)) / np.ptp(ends),
    )
    if high - low < 0.25 * (white - black) or low < black - 1 or high > white + 1:
        # They are in no usual range, and each channel may have been shifted by itself.
        pixels = inputs.reshape(-1, inputs.shape[-1] if inputs.shape[-1] == 3 else 1)
        black, white = pixels.min(0), pixels.max(0) + 1e-9
    found: list[tuple[Any, Any]] = [(255, 0), (1 / 255, 0)]
    for start, end in _RANGES:
        scale = (end - start) / (white - black)
        found.append((scale, start - scale * black))
    return found


def _rescaling(case: Evidence, scale: Any, offset: Any) -> str:
    scale, offset = _lines.rounded(scale), _lines.rounded(offset)
    return _lines.join(
        _lines.reset(case),
        _lines.in_front(case, f"keras.layers.Rescaling({scale}, {offset})")
        or _lines.change_data(case, x=f"{{0}} * {scale} + {offset}"),
        by_hand=f"Have the model get its inputs times {scale}, plus {offset}.",
    )


def _by_statistics(
    case: Evidence, row: Signals, inputs: np.ndarray
) -> Iterator[Finding]:
    distance = _distance(case, row.layer, inputs)
    # Normalizing by the batch makes up for all but a gross mistake.
    if distance < (_VERY_FAR if row.layer in case.training_norms else _FAR):
        return
    tried = [
        (
            _distance(case, row.layer, (inputs * scale + offset).astype("float32")),
            scale,
            offset,
        )
        for scale, offset in _conversions(inputs)
    ]
    best, scale, offset = min(tried, key=lambda one: one[0])
    if best < 0.45 * distance:
        right = inputs * scale + offset
        message = (
            f"The model's inputs run from {inputs.min():.3g} to {inputs.max():.3g}, "
            f"but the statistics stored in {row.label} fit a range of about "
            f"{right.min():.3g} to {right.max():.3g}. Prepare them as in the base's "
            "own training: by its preprocessor or `preprocess_input`, once."
        )
        numbers = {"scale": np.mean(scale), "offset": np.mean(offset)}
        fix = _rescaling(case, scale, offset)
        yield case.finding("unscaled_input", message, fix, [row], **numbers)


def _by_size(case: Evidence) -> Iterator[Finding]:
    """Without statistics, only inputs that are far too large or too small show."""
    first = case.entries[0]
    head = next((row for row in case.kernels if row.layer.trainable), None)
    if first.layer.trainable or not (first.received and head and head.received):
        return
    if (
        0 < (largest := first.received.largest) < _FAINT
        and first.received.columns is None
    ):
        message = (
            f"The frozen {first.label} receives pixels of at most {largest:.2g}. Are "
            "they rescaled twice? The fix brings them up to about 1."
        )
        fix = _rescaling(case, 255 if 0.8 < 255 * largest < 1.2 else 1 / largest, 0)
        yield case.finding("unscaled_input", message, fix, [first], largest=largest)
    is_raw = first.received.sample.min() >= 0 and 64 < first.received.largest <= 255
    if is_raw and head.received.size > _LARGE_FEATURES:
        message = (
            f"The frozen {first.label} receives pixels of up to 255, and the base "
            f"passes on features of a size of {head.received.size:.3g}. Prepare the "
            "inputs as in its own training. The fix takes that to be 0 to 1."
        )
        fix = _rescaling(case, 1 / 255, 0)
        yield case.finding(
            "unscaled_input", message, fix, [first], size=head.received.size
        )


def wrong_range(case: Evidence) -> Iterator[Finding]:
    inputs = rows_of(case.data.raw_inputs, slice(length(some_inputs(case))))
    is_numbers = isinstance(inputs, np.ndarray) and inputs.dtype.kind in "fu"
    if not (is_numbers and case.entries) or case.data.bad_values:
        return
    if row := _first_pretrained_norm(case):
        yield from _by_statistics(case, row, inputs.astype("float32"))
    else:
        yield from _by_size(case)
