"""Reads the validation curve against the training curve."""

from collections.abc import Iterator

import keras

from keras_hidden._core.model import walk
from keras_hidden.advice import _lines, _model_kinds
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._report import Finding

_FEW_EXAMPLES, _SMALLEST_SHIFTED = 5000, 12


def _augmentation(case: Evidence) -> str | None:
    """The layer that suits the inputs, if the labels do not move with them."""
    x, kind = case.data.inputs, _model_kinds.data_kind(case.model)
    if getattr(x, "ndim", 0) < 3 or case.outputs[0].values.ndim > 2:
        return None
    if kind == "series" and x.dtype.kind == "f":
        # One size of noise suits only features of one scale.
        spreads = x.std((0, 1))
        is_even = spreads.max() < 2 * spreads.min()
        return f"kh.augment.GaussianNoise({spreads.min() / 2:.2g})" if is_even else None
    is_last = keras.config.image_data_format() == "channels_last"
    is_image = kind == "images" and x.ndim == 4 and x.shape[-1] in (1, 3) and is_last
    if is_image and case.outputs[0].reading and x.shape[1] >= _SMALLEST_SHIFTED:
        ends = (0, 255) if 16 < x.max() <= 255 and x.min() >= 0 else (x.min(), x.max())
        options = f'padding={x.shape[1] // 8}, border="reflect"'
        options += f", value_range=({ends[0]:.3g}, {ends[1]:.3g})"
        return f"kh.augment.RandomCrop({x.shape[1:3]}, {options})"
    return None


def _regularizing(case: Evidence) -> str:
    """The fix that suits this kind of data, as in docs/guideline.md."""
    if (layer := _augmentation(case)) and (line := _lines.in_front(case, layer)):
        return line
    model, strength = "model", 1e-3
    if walk.has_graph(case.model) and _model_kinds.has_room_for_dropout(case.model):
        model, strength = "kh.retrofit.add_dropout(model, 0.5)", 3e-3
    penalty = f"add_regularizer({model}, keras.regularizers.L2({strength}))"
    by_hand = "In the model's class: add dropout and a `kernel_regularizer`."
    return _lines.join(_lines.retrofit(case, penalty), by_hand=by_hand)


def _has_curves(case: Evidence) -> bool:
    return case.history.is_long_enough and case.history.has_validation


def _is_at_its_best(case: Evidence, best: float, rise: float) -> bool:
    """As after `EarlyStopping(restore_best_weights=True)`."""
    if not case.has_own_fit or not case.on_validation or len(case.outputs) > 1:
        return False
    return case.on_validation[0].loss < best + rise / 4


def overfitting(case: Evidence) -> Iterator[Finding]:
    if not _has_curves(case):
        case.skipped.append(
            "overfitting and too_little_data need a validation history."
        )
        return
    loss, held_out = case.history.loss, case.history.validation_loss
    best = int(held_out.argmin())
    # The lower of the last two, so that one bad epoch is no trend.
    last, then = held_out[-2:].min(), loss[(best + 1) * len(loss) // len(held_out) - 1]
    rise = last - held_out[best]
    has_risen = rise > max(0.15 * abs(held_out[best]), 0.05 * abs(held_out[0]))
    if has_risen and loss[-1] < min(0.9 * then, last):
        if _is_at_its_best(case, held_out[best], rise):
            return
        message = (
            f"The validation loss rose from {held_out[best]:.3g} to {last:.3g} while "
            f"the training loss fell from {then:.3g} to {loss[-1]:.3g}. Stop earlier, "
            "or train again with the fix." + _lines.see_also("overfitting")
        )
        fix = _regularizing(case)
        numbers = {"best": held_out[best], "last": last, "training": loss[-1]}
        yield case.finding("overfitting", message, fix, **numbers)


def too_little_data(case: Evidence) -> Iterator[Finding]:
    if not _has_curves(case):
        return
    loss, count = case.history.loss, case.data.count
    best = case.history.validation_loss.min()
    is_few = count is not None and count < min(_FEW_EXAMPLES, case.model.count_params())
    has_learned = loss[-1] < 0.15 * loss[0]
    if is_few and has_learned and best > max(3 * loss[-1], 0.25 * loss[0]):
        message = (
            f"The model learned its {count} examples to a loss of {loss[-1]:.2g}, but "
            f"its validation loss never fell below {best:.3g}. More data would help "
            "most, then a pretrained model, then augmentation."
        )
        message += _lines.see_also("too_little_data")
        numbers = {"examples": count, "training": loss[-1], "validation": best}
        yield case.finding("too_little_data", message, _regularizing(case), **numbers)
