"""Tells what a model's outputs mean, from its last activation and compiled loss."""

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from keras import ops, tree

from keras_hidden._core import checks
from keras_hidden._core.model import activations
from keras_hidden._core.model.layer_kinds import CombinesModels
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.model.substitution import at_least_float32
from keras_hidden._core.typing import Layer, Tensor

Outputs: TypeAlias = str | Sequence[str] | Mapping[str, str]
Path: TypeAlias = tuple[int | str, ...]

# What each kind of output is once logits have become probabilities.
_KINDS = {
    "softmax": "softmax",
    "logits": "softmax",
    "sigmoid": "sigmoid",
    "sigmoid_logits": "sigmoid",
    "regression": "regression",
}
ASK = (
    'Say what the model puts out: `outputs="softmax"` or "logits" (one class of '
    'several), "sigmoid" or "sigmoid_logits" (yes or no for each unit), or "regression"'
    "."
)
_KIND_AFTER = {"softmax": "softmax", "log_softmax": "logits", "sigmoid": "sigmoid"}


@dataclasses.dataclass(frozen=True)
class Reading:
    """The meaning of one output, and the axis of its classes."""

    kind: str
    axis: int = -1

    @property
    def result(self) -> str:
        return _KINDS[self.kind]

    def tensor(self, y: Tensor, vote: bool) -> Tensor:
        """Probabilities, votes or values, in the model's own layout."""
        y = at_least_float32(y)
        if self.kind == "logits":
            y = ops.softmax(y, self.axis)
        elif self.kind == "sigmoid_logits":
            y = ops.sigmoid(y)
        if vote and self.result == "softmax":
            best = ops.argmax(y, self.axis)
            return ops.one_hot(best, y.shape[self.axis], self.axis, y.dtype)
        return ops.cast(y > 0.5, y.dtype) if vote else y

    def array(self, y: np.ndarray, vote: bool) -> np.ndarray:
        """The same in float64, checked, and with the classes last."""
        y = np.moveaxis(y.astype("float64"), self.axis, -1)
        # A logit of minus infinity rules its class out.
        top = y.max(-1, keepdims=True) if self.kind == "logits" else y
        if not np.isfinite(top).all():
            raise ValueError(
                "The model's outputs are not finite. Look for NaN or infinity in "
                "`data` and in the weights."
            )
        if self.kind == "logits":
            y = np.exp(y - top)
        elif self.kind == "sigmoid_logits":
            y = np.exp(-np.logaddexp(0, -y))
        elif self.kind != "regression" and not are_probabilities(y, self.kind):
            raise ValueError(
                f"The model's outputs were taken for {self.kind} probabilities, but "
                f"they are not: they run from {y.min():.3g} to {y.max():.3g}, and a "
                f"row sums to {y.sum(-1).flat[0]:.3g}. {ASK}"
            )
        if self.result == "softmax":
            y /= y.sum(-1, keepdims=True)
            if vote:
                return 1.0 * (y.argmax(-1)[..., None] == np.arange(y.shape[-1]))
        return 1.0 * (y > 0.5) if vote else y


def are_probabilities(y: np.ndarray, kind: str) -> bool:
    if not (y.min() >= 0 and y.max() <= 1 + 1e-6):
        return False
    # The slack is for bfloat16.
    return kind == "sigmoid" or bool(np.abs(y.sum(-1) - 1).max() < 0.02)


def check(outputs: Any) -> Outputs:
    for kind in tree.flatten(outputs) or [outputs]:
        checks.choice("outputs", kind, ("auto", *_KINDS))
    return outputs


def pick(given: Any, model: Layer, index: int, path: Path) -> Any:
    """One output's part of a value given once, as a list, or by name; else `None`."""
    if not tree.is_nested(given):
        return given
    parts = dict(tree.flatten_with_path(given))
    names = getattr(model, "output_names", None) or ()
    for key in (path, *([name] for name in names[index : index + 1]), (index,)):
        if tuple(key) in parts:
            return parts[tuple(key)]
    return None


def read(
    members: Sequence[Layer], results: Sequence[Any], outputs: Outputs, vote: bool
) -> list[list[Reading]]:
    """For each model, a reading of each of its outputs. The models must agree."""
    readings, summaries = [], []
    for model, result in zip(members, results, strict=True):
        leaves = tree.flatten_with_path(result)
        own = [_read(model, outputs, i, *leaf) for i, leaf in enumerate(leaves)]
        readings.append(own)
        summaries.append(
            [
                (reading.result, tuple(y.shape[1:]), *(path if leaves[1:] else ()))
                for reading, (path, y) in zip(own, leaves, strict=True)
            ]
        )
        if tree.is_nested(outputs) and len(tree.flatten(outputs)) != len(leaves):
            rule = f"one kind, or one for each of the model's {len(leaves)} outputs"
            raise checks.invalid("outputs", rule, outputs)
        if summaries[-1] != summaries[0]:
            raise ValueError(
                "The members must put out the same kinds and shapes, but member 0 "
                f"gives {summaries[0]} and member {len(readings) - 1} {summaries[-1]}."
            )
    if vote and any(reading.kind == "regression" for reading in readings[0]):
        raise checks.invalid("method", '"mean" for regression', "vote")
    return readings


def read_one(model: Layer, result: Any, outputs: Outputs = "auto") -> Reading:
    """For a model with a single output."""
    return _read(model, outputs, 0, (), result)


def _read(model: Layer, outputs: Outputs, index: int, path: Path, y: Any) -> Reading:
    if isinstance(model, CombinesModels):
        inner = _read(*model._first_member(), index, path, y)
        return Reading(inner.result, inner.axis)
    kind = pick(outputs, model, index, path)
    if kind is None:
        rule = f"one kind, or a list or dict with one for each output, {path} included"
        raise checks.invalid("outputs", rule, outputs)
    activation = reading_by_activation(model, index, bool(path))
    loss = reading_by_loss(loss_of(model, index, path))
    if kind == "auto":
        kind = _combine(activation, loss)
    if kind is None:
        which = f"output {'/'.join(map(str, path))}" if path else "output"
        raise ValueError(
            f"Cannot tell what the {which} of `{model.name}` means from its last "
            f"activation and its compiled loss. {ASK}"
        )
    known = [r.axis for r in (activation, loss) if r and r.result == "softmax"]
    axis = known[0] if known else -1
    is_single = len(y.shape) == 1 or y.shape[axis] == 1
    if kind == "logits" and (is_single or (loss and loss.result == "sigmoid")):
        kind = "sigmoid_logits"
    if kind == "softmax" and is_single:
        raise ValueError(
            f"A softmax needs two classes or more, but the output of `{model.name}` "
            f"has the shape {tuple(y.shape)}. For one unit, use a sigmoid. {ASK}"
        )
    return Reading(kind, axis if _KINDS[kind] == "softmax" else -1)


def _combine(activation: Reading | None, loss: Reading | None) -> str | None:
    if activation is None or loss is None:
        reading = activation or loss
        return reading.kind if reading else None
    if activation.kind == "sigmoid" and loss.result != "sigmoid":
        # Squashed values under a regression loss are bounded targets.
        return "regression" if loss.kind == "regression" else None
    return activation.kind


def loss_of(model: Layer, index: int, path: Path) -> Any:
    """The compiled loss of one output, or `None`."""
    return pick(getattr(model, "loss", None), model, index, path)


def reading_by_loss(loss: Any) -> Reading | None:
    known = describe_loss(loss)
    # The scores under a hinge loss are neither probabilities nor logits.
    if known is None or known.family == "margin":
        return None
    from_logits = known.config.get("from_logits", False)
    if known.family == "categorical":
        kind = "logits" if from_logits else "softmax"
        return Reading(kind, known.config.get("axis", -1))
    if known.family == "binary":
        return Reading("sigmoid_logits" if from_logits else "sigmoid")
    return Reading("regression")


def reading_by_activation(
    model: Layer, index: int = 0, is_one_of_many: bool = False
) -> Reading | None:
    last = activations.last_of(model, index, is_one_of_many)
    kind = _KIND_AFTER.get(last.name)
    return Reading(kind, last.axis) if kind and isinstance(last.axis, int) else None
