"""Whether the labels have the shape and the range that the loss takes."""

import math
from collections.abc import Iterator

import numpy as np

from keras_hidden.advice import _endings, _lines
from keras_hidden.advice._checks import targets
from keras_hidden.advice._checks.mismatch import (
    BINARY,
    SPARSE,
    Fault,
    findings,
    with_loss,
)
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output
from keras_hidden.advice._report import Finding

_CATEGORICAL = '"categorical_crossentropy"'
_MOST_CLASSES = 1000


def _distinct(labels: np.ndarray) -> np.ndarray:
    flat = labels.ravel()
    some = flat[:: max(1, flat.size // 2**20) | 1]
    return np.unique([*np.unique(some), flat.min(), flat.max()])


def _are_whole(values: np.ndarray) -> bool:
    return bool((values % 1 == 0).all())


def _shown(values: np.ndarray) -> str:
    if len(values) > 4:
        return f"run from {values[0]:.4g} to {values[-1]:.4g}"
    return "are " + ", ".join(f"{value:.4g}" for value in values)


def _ids_out_of_range(case: Evidence, output: Output, ids: np.ndarray) -> Fault | None:
    classes = output.values.shape[output.option("axis", -1)]
    ids = ids[ids != output.option("ignore_class")].astype("float64")
    outside = ids[(ids < 0) | (ids >= classes) | (ids % 1 != 0)]
    if not outside.size:
        return None
    message = (
        f"The model has {classes} classes, so the labels must be whole numbers from 0 "
        f"to {classes - 1}, but they {_shown(ids)}."
    )
    statement, name = None, "linear" if output.option("from_logits") else "softmax"
    is_marker = len(outside) == 1 and (outside[0] < 0 or outside[0] > classes + 9)
    if len(ids) <= classes and np.ptp(ids) == len(ids) - 1:
        statement = _lines.change_data(case, y=f"{{0}} - {ids[0]:g}")
    elif len(ids) == 2 == classes:
        scaled = _lines.affine(1, -ids[0])
        statement = _lines.change_data(case, y=f"({scaled}) / {np.ptp(ids):g}")
    elif is_marker:
        ignoring = _lines.loss_like(output.loss, ignore_class=int(outside[0]))
        statement = with_loss(case, output, ignoring)
    elif len(ids) <= min(classes, 20) and case.data.is_arrays and _are_whole(ids):
        ranks = f"np.searchsorted({ids.astype(int).tolist()}, {{0}})"
        statement = _lines.change_data(case, y=ranks)
    elif ids[0] >= 0 and _are_whole(ids):
        statement = _endings.with_head(case, output, int(ids[-1]) + 1, name)
    return Fault(message, statement, "Renumber the classes from 0, or add units.")


def _other_shape(case: Evidence, output: Output, found: np.ndarray) -> Fault | None:
    """The labels and the outputs differ in size, other than the loss asks."""
    labels, values = output.all_labels, output.values
    units, family = values.shape[-1], output.family
    is_id_each = (
        labels[0].size * values.shape[output.option("axis", -1)] == values[0].size
    )
    if is_id_each if output.takes_ids else output.has_label_per_value:
        return None
    message = (
        f"Each example has labels of shape {labels.shape[1:]} and outputs of shape "
        f"{values.shape[1:]}. The loss "
        + (
            "fails on those."
            if case.loss_error
            else "broadcasts one against the other."
        )
    )
    logits, statement = bool(output.option("from_logits")), None
    are_ids = _are_whole(found) and found[0] >= 0 and 1 < len(found) <= _MOST_CLASSES
    if values.ndim == 3 and labels.ndim < 3 and labels[0].size in (1, units):
        message += " Should the last recurrent layer have `return_sequences=False`?"
        statement = _endings.with_output(case, output, "old.outputs[0][:, -1]")
    elif output.takes_ids and output.has_label_per_value:
        one_hot = f"keras.losses.CategoricalCrossentropy(from_logits={logits})"
        statement = with_loss(case, output, one_hot)
    elif (
        is_id_each
        and are_ids
        and (family != "regression" or output.ending.name == "softmax")
    ):
        statement = _endings.with_activation(case, output, "softmax", SPARSE)
    elif labels.ndim <= values.ndim and not output.takes_ids:
        wanted = labels.shape[-1] if labels.ndim == values.ndim else 1
        statement = _endings.with_head(case, output, wanted, output.ending.name)
        if family == "binary" and wanted > 1 and np.allclose(labels[:64].sum(-1), 1):
            statement = _endings.with_head(
                case, output, wanted, "softmax", _CATEGORICAL
            )
    return Fault(message, statement, "Give the last layer the labels' shape.")


def _one_class(case: Evidence, output: Output, found: np.ndarray) -> Fault | None:
    if output.values.shape[output.option("axis", -1)] > 1:
        return None
    message = (
        "A categorical loss over one unit has only one class to choose, so it is "
        "constant and nothing can be learned."
    )
    if found[0] >= 0 and found[-1] <= 1:
        statement = _endings.with_activation(case, output, "sigmoid", BINARY)
    elif _are_whole(found) and found[0] >= 0 and found[-1] < _MOST_CLASSES:
        statement = _endings.with_head(
            case, output, int(found[-1]) + 1, "softmax", SPARSE
        )
    else:
        statement = _endings.with_activation(case, output, "linear", '"mse"')
    return Fault(message, statement, "Use a sigmoid and a binary loss for two classes.")


def _not_shares(case: Evidence, output: Output, found: np.ndarray) -> Fault | None:
    """Labels for a cross-entropy that are not probabilities."""
    low, high = float(found[0]), float(found[-1])
    if low < -0.01 or high > 1.01:
        message = (
            f"The loss takes labels from 0 to 1, but they {_shown(found)}. It can then "
            "go below 0 without bound."
        )
        is_one_unit = output.values.shape[1:] == (1,)
        if (
            len(found) > 2
            and is_one_unit
            and _are_whole(found)
            and 0 <= low < high < 100
        ):
            statement = _endings.with_head(
                case, output, int(high) + 1, "softmax", SPARSE
            )
        elif len(found) > 2 and is_one_unit:
            statement = targets.ending_for(case, output, '"mse"')
        else:
            is_pixels = len(found) > 2 and low >= 0 and 16 < high <= 255
            low, high = (0, 255) if is_pixels else (low, high)
            scaled = f"({_lines.affine(1, -low)}) / {high - low or 1:.4g}"
            statement = _lines.change_data(case, y=scaled)
        return Fault(message, statement, "Bring the labels into the range 0 to 1.")
    is_softmax = output.family == "categorical" or output.ending.name == "softmax"
    if is_softmax and output.values.shape[-1] > 1:
        axis = output.option("axis", -1)
        several = np.mean(output.all_labels[:1024].sum(axis) > 1.5)
        if (several > 0.05 and output.ending.name != "linear") or several > 0.2:
            message = (
                f"{several:.0%} of the labels name several classes, but a softmax or a "
                "categorical loss shares one unit of probability among them."
            )
            statement = _endings.with_activation(case, output, "sigmoid", BINARY)
            return Fault(message, statement, "Use a sigmoid and a binary loss.")
    return None


def _outside_a_regression_loss(case: Evidence, output: Output) -> Fault | None:
    assert output.known is not None
    name, labels = output.known.class_name, output.all_labels
    if name == "MeanAbsolutePercentageError" and np.mean(labels == 0) > 0.001:
        message = "Some targets are 0, and the percentage error divides by them."
        return Fault(message, with_loss(case, output, '"mae"'), "")
    if (
        name in ("MeanSquaredLogarithmicError", "Poisson")
        and np.mean(labels < 0) > 0.02
    ):
        message = (
            f"{name} takes no negative targets, but they reach {labels.min():.3g}."
        )
        statement = _endings.with_activation(case, output, "linear", '"mse"')
        return Fault(message, statement, "Use the mean squared error.")
    if name == "Poisson" and output.ending.name == "linear" and output.values.min() < 0:
        message = (
            "The Poisson loss takes the outputs' logarithm, but some are negative."
        )
        statement = _endings.with_activation(case, output, "softplus")
        return Fault(message, statement, "End the model with a softplus.")
    return None


def _examine_labels(case: Evidence, output: Output) -> Fault | None:
    if not output.is_compared or output.known is None or output.values.ndim < 2:
        return None
    found, family = _distinct(output.all_labels), output.family
    fault = _one_class(case, output, found) if family == "categorical" else None
    if fault := fault or _other_shape(case, output, found):
        return fault
    if output.takes_ids:
        return _ids_out_of_range(case, output, found)
    if family in ("binary", "categorical"):
        return _not_shares(case, output, found)
    return _outside_a_regression_loss(case, output) if family == "regression" else None


def labels_do_not_fit(case: Evidence) -> Iterator[Finding]:
    return findings(case, _examine_labels)


def _examine_validation(case: Evidence, output: Output) -> Fault | None:
    held_out = output.part_of(case.validation.all_labels) if case.validation else None
    if not output.is_compared or held_out is None or held_out.dtype.kind not in "biuf":
        return None
    by_hand = "Encode the labels of `validation_data` as those of `data`."
    # The length of a sequence may differ.
    shapes = [labels.shape[1:] for labels in (output.all_labels, held_out)]
    if output.values.ndim == 2 and math.prod(shapes[0]) != math.prod(shapes[1]):
        message = "The labels have the shape {} in `data`, but {} in `validation_data`."
        return Fault(message.format(*shapes), None, by_hand)
    if output.takes_ids and (
        fault := _ids_out_of_range(case, output, _distinct(held_out))
    ):
        return Fault(f"In `validation_data`: {fault.message}", None, by_hand)
    return None


def validation_labels_do_not_fit(case: Evidence) -> Iterator[Finding]:
    return findings(case, _examine_validation)
