"""Whether the last activation suits the loss, and the loss can be minimized."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

import keras
import numpy as np

from keras_hidden._core.model import activations, model_outputs, tasks
from keras_hidden._core.model.model_outputs import are_probabilities
from keras_hidden.advice import _endings, _lines
from keras_hidden.advice._checks import targets
from keras_hidden.advice._checks.mismatch import BINARY, Fault, findings, with_loss
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import REACH, Output
from keras_hidden.advice._report import Finding

_SQUASHING = ("softmax", "sigmoid")
_SAME_SHAPE = "In the loss, give `y_true` and `y_pred` one shape."


def _squashed_twice(case: Evidence, output: Output) -> Fault | None:
    last = _endings.last_layer(case, output)
    called = [row.layer for row in case.measured.layers]
    is_bare = isinstance(last, activations.ACTIVATION_LAYERS)
    if not is_bare or output.ending.name not in _SQUASHING or called[-1:] != [last]:
        return None
    before = activations.own(called[-2]).name if len(called) > 1 else ""
    if before not in _SQUASHING:
        return None
    message = (
        f"A {output.ending.name} follows a {before}, so the probabilities can never "
        "come near 0 and 1."
    )
    linear = _endings.set_activation(case, called[-2], "linear")
    statement = linear and _lines.join(linear, _lines.recompile(case))
    return Fault(message, statement, "Remove one of the two.")


def _for_cross_entropy(case: Evidence, output: Output) -> Fault | None:
    wanted = model_outputs.reading_by_loss(output.loss)
    assert wanted is not None
    values = np.moveaxis(output.values.astype("float32"), wanted.axis, -1)
    name, wants_logits = output.ending.name, wanted.kind.endswith("logits")
    is_softmax = values.shape[-1] > 1 and are_probabilities(values, "softmax")
    if values.shape[-1] == 1 and name == "softmax":
        message = "A softmax over one unit always gives 1, so nothing can be learned."
        statement = _endings.with_activation(case, output, "sigmoid", BINARY)
        return Fault(message, statement, "End with a sigmoid.", "unstable_loss")
    if name == "softmax" and not is_softmax and output.family == "categorical":
        message = "The softmax runs over another axis than the loss's classes."
        statement = _endings.with_activation(case, output, "softmax")
        return Fault(message, statement, "Give both the same `axis`.")
    other = with_loss(
        case, output, _lines.loss_like(output.loss, from_logits=not wants_logits)
    )
    if wants_logits and (is_softmax or name in _SQUASHING):
        message = (
            "The model gives probabilities, but the loss takes them for logits. Unless "
            "Keras can undo the activation, they are squashed twice."
        )
        return Fault(message, other, "", "unstable_loss")
    right = "linear" if wants_logits else wanted.result
    ending = _endings.with_activation(case, output, right)
    is_cut = name in REACH and name not in (*_SQUASHING, "hard_sigmoid")
    fits = name in _SQUASHING or is_softmax or are_probabilities(values, wanted.kind)
    if not wants_logits and not fits:
        message = (
            f"The loss takes probabilities, but the model gives values from "
            f"{values.min():.3g} to {values.max():.3g}. Keras clips them, and most of "
            "the gradient is lost."
        )
        statement = ending if is_cut else other
        return Fault(message, statement, f"End with {right}.", "unstable_loss")
    if is_cut:
        message = f"The model ends with {name}, but the loss expects {right} there."
        return Fault(message, ending, f"End with {right}.")
    return _squashed_twice(case, output)


def _out_of_reach(case: Evidence, output: Output) -> Fault | None:
    name = output.ending.name
    if name not in REACH or not (output.is_compared and output.has_label_per_value):
        return None
    labels = output.all_labels[:1024].astype("float32")
    if output.known and output.known.class_name in ("Hinge", "SquaredHinge"):
        labels = np.where(labels > 0, 1.0, -1.0)
    nearest = np.clip(labels, *REACH[name])
    is_shares = name == "softmax" and output.family == "regression"
    if is_shares and output.values.shape[-1] == labels.shape[-1] > 1:
        nearest = nearest / np.maximum(nearest.sum(-1, keepdims=True), 1e-6)
    elif name == "softmax" and output.values.shape[-1] == 1:
        nearest = np.ones_like(nearest)
    # A loss of the user's may mark what it ignores, as with -1.
    is_marked = output.known is None and len(np.unique(labels[labels != nearest])) == 1
    is_marked = is_marked and len(np.unique(labels)) > 2
    if is_marked or np.mean((labels - nearest) ** 2) <= 0.05 * labels.var():
        return None
    low, high = REACH[name]
    message = (
        f"The model ends with {name}, which gives values from {low} to {high}"
        f"{' that sum to 1' * is_shares}, but the targets run from {labels.min():.3g} "
        f"to {labels.max():.3g}."
    )
    statement = targets.ending_for(case, output)
    if output.known is None and name == "sigmoid" and labels.min() >= 0:
        # Such a loss may need probabilities, as Dice's does.
        statement = _lines.change_data(case, y=f"{{0}} / {labels.max():.4g}")
    return Fault(
        message, statement, "Remove the last activation, or scale the targets."
    )


def _examine_ending(case: Evidence, output: Output) -> Fault | None:
    if output.family in ("binary", "categorical"):
        return _for_cross_entropy(case, output)
    return _out_of_reach(case, output)


def ending_does_not_fit(case: Evidence) -> Iterator[Finding]:
    return findings(case, _examine_ending)


def _name(loss: Any) -> str:
    return repr(getattr(loss, "__name__", type(loss).__name__))


def _is_unpaired(output: Output, labels: np.ndarray) -> bool:
    """Whether the loss stays the same when predictions go to other examples."""
    values = np.random.default_rng(0).uniform(0.1, 0.9, output.values.shape)
    if output.has_label_per_value:
        values = labels.reshape(values.shape)
    elif output.ending.name == "linear" and labels.dtype.kind == "f":
        values = values * labels.std() + labels.mean()
    first, *others = (output.loss_on(labels, np.roll(values, n, 0)) for n in range(3))
    return math.isfinite(first) and np.allclose(others, first, rtol=1e-5, atol=0)


def _examine_own_loss(case: Evidence, output: Output) -> Fault | None:
    """Tries a loss of the user's on made-up predictions."""
    if output.known or not output.is_compared:
        return None
    labels = output.part_of(case.data.labels)[: len(output.values)].astype("float32")
    if len(labels) < 4 or not np.ptp(labels, axis=0).any():
        return None
    exact = labels.reshape(output.values.shape) if output.has_label_per_value else None
    if _is_unpaired(output, labels):
        message = (
            f"The loss {_name(output.loss)} stays the same when the predictions are "
            "shuffled. It does not compare each with its own label, as happens when "
            "shapes (n,) and (n, 1) broadcast to (n, n)."
        )
        statement = None if exact is None else _aligned(case, output, labels, exact)
        return Fault(message, statement, _SAME_SHAPE)
    if exact is None:
        return None
    as_given = aligned = output.loss_on(labels, exact)
    # The loss may take labels of their own shape only.
    with contextlib.suppress(Exception):
        aligned = output.loss_on(exact, exact)
    if as_given > aligned + 1e-3 * abs(as_given):
        message = (
            f"For exact predictions the loss {_name(output.loss)} is {as_given:.3g}, "
            f"but {aligned:.3g} if the labels have the outputs' shape. Part of it "
            "broadcasts."
        )
        return Fault(message, _aligned(case, output, labels, exact), _SAME_SHAPE)
    predictions = exact, np.roll(exact, 1, 0), exact + 1e2, exact + 1e4
    right, wrong, far, farther = (output.loss_on(labels, one) for one in predictions)
    is_inverted = output.ending.name in _SQUASHING and right > wrong
    is_unbounded = output.ending.name == "linear" and farther < 10 * far < -100
    if is_inverted or is_unbounded:
        message = f"The loss {_name(output.loss)} is lower for wrong predictions."
        statement = None
        if output.is_alone and right > wrong:
            negated = "lambda y_true, y_pred, loss=model.loss: -loss(y_true, y_pred)"
            statement = _lines.recompile(case, negated)
        return Fault(
            message, statement, "Check the loss's sign, and square its errors."
        )
    return None


def _aligned(
    case: Evidence, output: Output, labels: np.ndarray, exact: np.ndarray
) -> str | None:
    """The stock loss that it equals on single examples, where nothing can broadcast."""
    errors = np.array([0.5, -2, 3], "float32")
    with contextlib.suppress(Exception):
        losses = [output.loss_on(labels[:1], exact[:1] + error) for error in errors]
        for name, expected in {"mse": errors**2, "mae": abs(errors)}.items():
            if np.allclose(losses, expected, rtol=0.02):
                return with_loss(case, output, repr(name))
    if not output.is_alone:
        return None
    reshaped = "keras.ops.reshape(y_true, keras.ops.shape(y_pred))"
    # Keras aligns the ranks for a function, but not for a class.
    is_unaligned = labels.shape != exact.shape and isinstance(output.loss, keras.Loss)
    code = f"lambda y_true, y_pred, loss=model.loss: loss({reshaped}, y_pred)"
    return _lines.recompile(case, code) if is_unaligned else None


def cannot_be_minimized(case: Evidence) -> Iterator[Finding]:
    if error := case.loss_error:
        cause = " ".join(str(error).split())[:400]
        message = (
            f"The loss fails on these labels, with {type(error).__name__}: {cause}"
        )
        fix = "# Give the labels the structure and the shapes of the model's outputs."
        yield case.finding("loss_mismatch", message, fix)
        return
    found = list(findings(case, _examine_own_loss))
    yield from found
    is_own = tasks.has_own(case.model, "train_step")
    is_judged = any(output.is_compared for output in case.outputs) and not is_own
    gradients = [row.gradient.largest for row in case.kernels if row.gradient]
    if found or not is_judged or not gradients or any(gradients) or case.skill > 0.9:
        return
    message = "The loss does not change with the weights: its gradient is 0 everywhere."
    fix = "# Look in the loss and the last layers for argmax, rounding or a comparison."
    output = case.outputs[0]
    if output.ending.name == "relu" and not output.values.any():
        message += " The last ReLU gives 0 for every example."
        fix = _lines.join(
            targets.ending_for(case, output), _lines.reset(case), by_hand=fix[2:]
        )
    elif output.known:
        return  # Then the outputs are saturated, and other checks tell why.
    yield case.finding("loss_mismatch", message, fix, loss=case.measured.loss)
