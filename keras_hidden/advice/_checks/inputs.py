"""Whether the inputs are on the scale that the layers expect."""

import itertools
import math
from collections.abc import Iterator
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core.arrays import as_array, as_tensor
from keras_hidden._core.data import ranges
from keras_hidden._core.data.source import rows_of
from keras_hidden._core.model import probe, walk
from keras_hidden._core.model.signals import Signals, statistics_of
from keras_hidden._core.typing import Layer
from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding

_LARGE, _SMALL = 10, 0.01
_MOST_COLUMNS, _FEW_IMAGES = 500, 16


class _Reached(BaseException):
    """Ends a pass early. Keras would rewrite an ordinary exception."""


def some_inputs(case: Evidence) -> Any:
    count = walk.fixed_batch_size(case.model) or max(_FEW_IMAGES, case.probed // 4)
    return rows_of(case.data.inputs, slice(count))


def received_by(case: Evidence, layer: Layer, inputs: Any) -> np.ndarray | None:
    """What a layer gets for these inputs of the model. Later layers are not run."""

    def stop(visit: probe.Visit) -> None:
        raise _Reached(as_array(tree.flatten(visit.inputs)[0]).astype("float32"))

    try:
        with probe.Draft():
            probe.run(case.model, inputs, [layer], stop, by_batch=[])
    except _Reached as reached:
        return reached.args[0]
    return None


def _odd_column(row: Signals) -> int | None:
    """The feature of a table or a series that is farthest from the others' scale."""
    columns = row.received.columns if row.received else None
    if columns is None or not 1 < len(columns) <= _MOST_COLUMNS:
        return None
    sizes = np.hypot(*columns.T)
    usual = np.median(sizes[sizes > 0]) if sizes.any() else 0
    is_large = sizes.max() > max(_LARGE, 5 * min(usual, sizes[sizes > 0].mean()))
    return int(sizes.argmax()) if is_large else None


def _off_scale(case: Evidence) -> list[Signals]:
    """The first layers whose inputs are far from the scale of 1, frozen ones too."""
    pairs = itertools.pairwise(case.measured.layers)
    following, faulty = {id(row): after for row, after in pairs}, []
    for row in case.entries:
        assert row.received is not None
        after = following.get(id(row))
        # Normalizing right after a convolution takes out the scale of all its pixels.
        is_undone = hasattr(row.layer, "kernel_size") and after and "Norm" in after.kind
        is_large = row.received.size > _LARGE and not is_undone
        is_tiny = 0 < row.received.largest < _SMALL
        if is_large or is_tiny or _is_of_odd_column(case, row):
            faulty.append(row)
    return faulty


def _is_of_odd_column(case: Evidence, row: Signals) -> bool:
    """The pixels of a flattened image differ in size, and that is no fault."""
    has_images = any(x.ndim > 3 for x in tree.flatten(case.data.inputs))
    return not has_images and _odd_column(row) is not None


def unscaled_input(case: Evidence) -> Iterator[Finding]:
    faulty = _off_scale(case)
    # A pretrained layer may well expect such inputs.
    for row in faulty:
        if not row.layer.trainable and row.received:
            case.skipped.append(
                f"unscaled_input cannot be sure what the frozen {row.label} expects. "
                f"Its inputs have a size of {row.received.size:.3g}; see that you call "
                "its `preprocess_input`."
            )
    faulty = [row for row in faulty if row.layer.trainable]
    if not faulty or not (got := faulty[0].received):
        return
    what, numbers = "values", {"mean": got.mean, "deviation": got.deviation}
    if _is_of_odd_column(case, faulty[0]):
        column = _odd_column(faulty[0])
        assert got.columns is not None and column is not None
        mean, deviation = got.columns[column]
        what = f"in {case.data.column(column)} values"
        numbers = {"mean": mean, "deviation": deviation, "column": column}
    message = (
        f"{faulty[0].label} receives {what} of mean {numbers['mean']:.3g} and standard "
        f"deviation {numbers['deviation']:.3g}, but initializers and learning rates "
        "expect about 0 and 1."
    )
    if got.largest < _SMALL:
        message += " Are they rescaled twice?"
    is_first = len(faulty) == len(tree.flatten(case.data.inputs)) == 1
    is_first = is_first and faulty[0] is case.kernels[0]
    where = "" if is_first else f", {_lines.selection(case, faulty)}"
    fix = _lines.join(
        _lines.reset(case),
        _lines.retrofit(case, f"normalize_inputs(model, data{where})"),
        by_hand="In the model's class: start with an adapted `Normalization` layer.",
    )
    yield case.finding("unscaled_input", message, fix, faulty, **numbers)


def _is_spoiled(layer: Layer, images: np.ndarray) -> bool:
    """Whether a layer's draws drown the images, or clip much of them away."""
    with probe.Draft():
        result = as_array(layer.call(as_tensor(images), training=True))
    low, high = layer.value_range
    is_cut = np.mean((images < low) | (images > high)) > 0.1
    is_cut = is_cut and result.min() >= low and result.max() <= high
    return is_cut or statistics_of(result).size > 3 * statistics_of(images).size


def augmented_out_of_range(case: Evidence) -> Iterator[Finding]:
    for layer in walk.all_layers(case.model):
        expected = getattr(layer, "value_range", None)
        if not isinstance(expected, tuple | list):
            continue
        images = received_by(case, layer, some_inputs(case))
        if images is None or not np.isfinite(images).all():
            continue
        low, high = images.min(), images.max()
        if ranges.contradicts(low, high, (expected[0], expected[1])) and _is_spoiled(
            layer, images
        ):
            message = (
                f"{layer.name} expects pixels from {expected[0]:g} to {expected[1]:g}, "
                f"but gets them from {low:.3g} to {high:.3g}, and spoils them in "
                "training. Augment before rescaling, or give it their range."
            )
            usual = ((0, 1), (-1, 1), (0, 255))
            fitting = (one for one in usual if one[0] <= low and high <= one[1] * 1.01)
            actual = next(fitting, (math.floor(low), math.ceil(high)))
            is_settable = (
                "value_range" in vars(layer) and len(walk.all_layers(layer)) == 1
            )
            found = _lines.reference(case.model, layer) if is_settable else None
            fix = _lines.join(
                found and f"{found}.value_range = {actual}",
                _lines.recompile(case),
                _lines.reset(case),
                by_hand=f"Make that layer with `value_range={actual}`.",
            )
            rows = [row for row in case.measured.layers if row.layer is layer]
            yield case.finding(
                "unscaled_input", message, fix, rows, lowest=low, highest=high
            )


def validation_on_another_scale(case: Evidence) -> Iterator[Finding]:
    if case.validation is None or case.validation.bad_values or case.data.bad_values:
        return
    sets = (tree.flatten(one.raw_inputs) for one in (case.data, case.validation))
    for pair in zip(*sets, strict=False):
        if not all(one.dtype.kind == "f" or one.dtype == "uint8" for one in pair):
            continue
        trained, held_out = (statistics_of(one[:256]).size for one in pair)
        if trained and held_out and not 1 / 8 < (ratio := trained / held_out) < 8:
            message = (
                f"The inputs of `data` have a size of {trained:.3g}, and those of "
                f"`validation_data` of {held_out:.3g}. Only one of them was scaled."
            )
            scale = next((s for s in (255, 1 / 255) if 0.7 < ratio / s < 1.4), None)
            names = ("validation_data",)
            scaling = _lines.change_data(
                case, _lines.affine(scale or 1, 0), names=names
            )
            fix = _lines.join(
                scaling if scale else None,
                by_hand="Prepare `validation_data` just as `data`.",
            )
            yield case.finding("unscaled_input", message, fix, ratio=ratio)
            return
