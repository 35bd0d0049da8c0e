"""The checks of the learning curves."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from keras import tree

from keras_hidden._core import checks
from keras_hidden._core.model import tasks
from keras_hidden._core.model.losses import example_losses
from keras_hidden.advice._evidence import Evidence, architecture, see_also
from keras_hidden.advice._report import Finding

FEWEST_EPOCHS = 3
_FEW_EXAMPLES = 5000


def read(history: Any) -> tuple[np.ndarray, np.ndarray | None]:
    """The training loss of each epoch, and the validation loss if there is one."""
    logs = getattr(history, "history", history)
    is_table = isinstance(logs, Mapping) or hasattr(logs, "columns")
    if not is_table or "loss" not in logs:
        rule = 'what `fit` returned, or a dict with "loss" for each epoch'
        raise checks.invalid("history", rule, history)
    loss = np.ravel(np.asarray(logs["loss"], float))
    held_out = np.ravel(np.asarray(logs.get("val_loss", ()), float))
    return loss, held_out if len(held_out) else None


def _guessing_loss(case: Evidence) -> float:
    """The loss of a model which ignores its inputs; 0 if that is unknown."""
    if case.class_masses is not None:
        shares = case.class_masses[case.class_masses > 0] / case.class_masses.sum()
        return float(-shares @ np.log(shares))
    labels, outputs = case.data.all_labels, case.measured.outputs
    if labels is None or tree.is_nested(outputs) or labels[0].size != outputs[0].size:
        return 0
    has_own_loss = tasks.has_own(case.model, "compute_loss")
    if getattr(case.model, "loss", None) is None or has_own_loss:
        return 0
    labels = labels.reshape(-1, *outputs.shape[1:])
    guesses = 0 * labels + labels.mean(0)
    return float(np.mean(example_losses(case.model.loss, labels, guesses)))


def _slow_learning(case: Evidence, loss: np.ndarray) -> Iterator[Finding]:
    guessing = _guessing_loss(case)
    if loss[-1] > 0.9 * loss[0] and loss[-1] > 0.5 * guessing:
        message = (
            f"In {len(loss)} epochs the loss went from {loss[0]:.3g} only to "
            f"{loss[-1]:.3g}. Mend any other finding first, and try other learning "
            "rates."
        )
        line = "wrap(model, kh.layers.WeightNormalization); "
        line += "kh.prefit.lsuv(model, data)"
        fix = case.retrofit(line, "add normalization layers")
        if architecture(case.model) == "recurrent":
            fix = '# Use `kh.layers.LSTM` or `GRU` with `normalization="layer"`.'
        message += see_also("slow_learning")
        yield case.finding("slow_learning", message, fix, first=loss[0], last=loss[-1])


def _overfitting(
    case: Evidence, loss: np.ndarray, held_out: np.ndarray
) -> Iterator[Finding]:
    best = int(held_out.argmin())
    # The lower of the last two, so that one bad epoch is no trend.
    last, then = held_out[-2:].min(), loss[(best + 1) * len(loss) // len(held_out) - 1]
    rise = last - held_out[best]
    has_risen = rise > max(0.1 * abs(held_out[best]), 0.02 * abs(held_out[0]))
    if has_risen and loss[-1] < min(0.9 * then, last):
        message = (
            f"The validation loss rose from {held_out[best]:.3g} to {last:.3g} while "
            f"the training loss fell from {then:.3g} to {loss[-1]:.3g}. Stop earlier, "
            "or train again with a penalty." + see_also("overfitting")
        )
        line = "add_regularizer(model, keras.regularizers.L2(1e-3))"
        fix = case.retrofit(line, "add dropout or a `kernel_regularizer`")
        numbers = {"best": held_out[best], "last": last, "training": loss[-1]}
        yield case.finding("overfitting", message, fix, **numbers)


def _augmenting(case: Evidence) -> str:
    x = case.data.raw_inputs
    is_images = getattr(x, "ndim", 0) == 4 and x.shape[-1] in (1, 3)
    if is_images and architecture(case.model) == "convolutional":
        is_raw = x.dtype == "uint8" or x.max() > 16
        ends = "" if is_raw else f", value_range=({x.min():.3g}, {x.max():.3g})"
        wrap = f"model = kh.training.UncertaintySampling(model{ends})"
        return f'{wrap}; model.compile("adam", model.model.loss)'
    if isinstance(x, np.ndarray) and (x.dtype.kind == "f" or x.dtype == "uint8"):
        noise = 0.3 * np.sqrt(x.var(0, dtype="float64").mean())
        shuffle = ", shuffle=True" if case.data.batch_size is None else ""
        return f"data = kh.augment.GaussianNoise({noise:.2g}).stream(data{shuffle})"
    return "# For text, stream through `kh.text.BackTranslation`."


def _too_little_data(
    case: Evidence, loss: np.ndarray, held_out: np.ndarray
) -> Iterator[Finding]:
    count, best = case.data.count, held_out.min()
    is_few = count is not None and count < min(_FEW_EXAMPLES, case.model.count_params())
    has_learned = loss[-1] < 0.15 * loss[0]
    if is_few and has_learned and best > max(3 * loss[-1], 0.25 * loss[0]):
        message = (
            f"The model learned its {count} examples to a loss of {loss[-1]:.2g}, but "
            f"its validation loss never fell below {best:.3g}. More data would help "
            "most, then a pretrained model, then augmentation."
        )
        message += see_also("too_little_data")
        numbers = {"examples": count, "training": loss[-1], "validation": best}
        yield case.finding("too_little_data", message, _augmenting(case), **numbers)


def findings(
    case: Evidence, loss: np.ndarray, held_out: np.ndarray | None
) -> Iterator[Finding]:
    if not np.isfinite(loss).all():
        epoch = int(np.isfinite(loss).argmin())
        message = f"The loss was NaN or infinite in epoch {epoch + 1}."
        fix = "# Start again with a lower learning rate, or with `clipnorm=1.0`."
        yield case.finding("non_finite", message, fix, epoch=epoch + 1)
    elif len(loss) >= FEWEST_EPOCHS:
        yield from _slow_learning(case, loss)
        if held_out is not None and np.isfinite(held_out).all():
            yield from _too_little_data(case, loss, held_out)
            yield from _overfitting(case, loss, held_out)
