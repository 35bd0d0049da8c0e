"""Chooses a technique by the problem, the architecture and the kind of data."""

import dataclasses
import html
import textwrap

import keras

from keras_hidden._core import checks
from keras_hidden.advice import _model_kinds, _own_advice, _stand_ins
from keras_hidden.advice._guideline import CELLS, SOLUTIONS, Cell
from keras_hidden.advice._report import Finding

# The findings of `diagnose`, and other names, that stand for a row.
_ROWS = {
    **{row: row for row in SOLUTIONS},
    "exploding_gradient": "vanishing_gradient",
    "vanishing_signal": "vanishing_gradient",
    "exploding_signal": "vanishing_gradient",
    "dead_units": "vanishing_gradient",
    "saturated_units": "vanishing_gradient",
    "unscaled_input": "slow_learning",
    "small_batch_normalization": "slow_learning",
    "class_imbalance": "too_little_data",
    "overconfident": "high_uncertainty",
}
_COLUMNS = {
    "dense": "dense",
    "convolutional": "convolutional",
    "recurrent": "recurrent",
    "transformer": "transformer",
    "fully_connected": "dense",
}
# The findings that no technique mends, and what does.
_MISTAKES = {
    "non_finite": "Find where the NaN or infinity comes from",
    "unstable_loss": "Make the loss's `from_logits` agree with the last activation",
    "learning_rate_too_high": "Lower the learning rate",
    "learning_rate_too_low": "Raise the learning rate",
    "loss_mismatch": "Make the loss, the labels and the last layer agree",
    "unscaled_target": "Standardize the targets",
    "sorted_labels": "Shuffle the data before you split or batch it",
    "frozen_model": "Make the untrained layers trainable, and compile again",
    "no_training_mode": "Give the model's `call` a `training` argument",
    "stale_batch_statistics": "Measure batch normalization's statistics anew",
    "leakage": "Keep validation rows out of training, and the label out of the inputs",
    "no_signal": "Check that each label belongs to its row",
}


@dataclasses.dataclass(frozen=True, repr=False)
class Recommendation:
    """A technique to start with.

    Attributes:
        problem, architecture: Its row and its column in the guideline.
        solution: The family of the technique.
        technique: The one to start with.
        reason: Why that one.
        code: A script that shows it, on stand-ins for your data.
        data_kind: The kind of data that it is meant for; `None` if that is unknown.
        departure: How it differs from the survey's guideline; empty if it does not.

    Example:
        >>> advice = kh.recommend("slow_learning", "dense")
        >>> advice.technique, "BatchNormalization" in advice.code
        ('Batch normalization', True)
    """

    problem: str
    architecture: str
    solution: str
    technique: str
    reason: str
    code: str
    data_kind: str | None = None
    departure: str = ""

    def _explanation(self) -> str:
        return f"{self.reason} {self.departure}".strip()

    def __repr__(self) -> str:
        reason = textwrap.fill(self._explanation(), 88)
        return f"{self.solution}: {self.technique}\n\n{reason}\n\n{self.code}"

    def _repr_html_(self) -> str:
        parts = (self.solution, self.technique, self._explanation(), self.code)
        return "<h4>{}: {}</h4><p>{}</p><pre>{}</pre>".format(*map(html.escape, parts))


@dataclasses.dataclass(frozen=True)
class _Subject:
    """What the advice depends on. The defaults stand for a model that was not given.

    Attributes:
        can_augment: Whether it has one input, with the axes usual for its kind of data.
        is_classifier: Whether it may give one class for each example.
    """

    architecture: str
    kind: str | None
    has_dropout: bool = False
    adds_dropout: bool = True
    can_augment: bool = True
    is_classifier: bool = True

    @property
    def classifies_images(self) -> bool:
        return self.kind == "images" and self.can_augment and self.is_classifier

    @classmethod
    def of(cls, model: keras.Layer, kind: str | None) -> "_Subject":
        kind = kind or _model_kinds.data_kind(model)
        shape = _model_kinds.single_input_shape(model) or ()
        is_picture = len(shape) == 4 and shape[-1] in (1, 3)
        return cls(
            _model_kinds.architecture(model),
            kind,
            has_dropout=_model_kinds.has_dropout(model),
            adds_dropout=_model_kinds.has_room_for_dropout(model),
            can_augment=is_picture if kind == "images" else bool(shape),
            is_classifier=_model_kinds.may_be_classifier(model),
        )


def _against_overfitting(subject: _Subject) -> tuple[str, Cell]:
    if subject.can_augment and subject.kind == "series":
        return "Data augmentation", _own_advice.NOISE
    if subject.classifies_images and subject.architecture != "dense":
        return "Data augmentation", _own_advice.SHIFTS
    cell = _own_advice.regularization(subject.kind, subject.adds_dropout)
    return "Regularization", cell


def _against_uncertainty(subject: _Subject) -> Cell:
    if subject.architecture in ("dense", "recurrent"):
        return CELLS["high_uncertainty", subject.architecture]
    suits_aug_mix = subject.kind is None or subject.classifies_images
    if subject.architecture == "convolutional" and suits_aug_mix:
        return CELLS["high_uncertainty", "convolutional"]
    if subject.has_dropout or subject.adds_dropout:
        return _own_advice.mc_dropout(subject.adds_dropout)
    return _own_advice.MC_DROP_CONNECT


def _choose(name: str, subject: _Subject) -> tuple[str, Cell]:
    """The family of the technique, and the technique."""
    row = _ROWS[name]
    if name == "class_imbalance":
        return "Rebalancing", _own_advice.CLASS_WEIGHTS
    if name == "overconfident":
        return "Calibration", _own_advice.TEMPERATURE
    if row == "high_uncertainty":
        return SOLUTIONS[row], _against_uncertainty(subject)
    is_transformer = subject.architecture == "transformer"
    if row in ("too_little_data", "overfitting") and (subject.kind or is_transformer):
        return _against_overfitting(subject)
    if is_transformer:
        return SOLUTIONS[row], _own_advice.TRANSFORMER[row]
    return SOLUTIONS[row], CELLS[row, subject.architecture]


def _departure(row: str, architecture: str, cell: Cell) -> str:
    if architecture == "transformer":
        return "The survey's guideline has no column for transformers."
    original = CELLS[row, architecture]
    if cell is original:
        return ""
    return (
        f'This departs from the survey\'s guideline, which has "{original.technique}".'
    )


def _problem_name(problem: str | Finding) -> str:
    is_finding = isinstance(problem, Finding)
    name = problem.problem if isinstance(problem, Finding) else problem
    if (
        isinstance(name, str)
        and name not in _ROWS
        and (is_finding or name in _MISTAKES)
    ):
        remedy = _MISTAKES.get(name, "Mend its cause")
        line = f": {problem.fix}" if isinstance(problem, Finding) else "."
        raise ValueError(
            f"{name} is a bug, not a row of the guideline. {remedy}. The finding of "
            f"`kh.diagnose` has the code for your model in its `fix`{line}"
        )
    return checks.choice("problem", name, _ROWS)


def recommend(
    problem: str | Finding,
    architecture: str | keras.Model,
    *,
    data_kind: str | None = None,
) -> Recommendation:
    """A starting point for a problem, with the reason and code that runs.

    It is the survey's, unless that does not suit the data or the architecture, or
    another did better in our runs. `.departure` then says so.

    Args:
        problem: `"vanishing_gradient"` or `"exploding_gradient"`, `"slow_learning"`,
            `"too_little_data"`, `"overfitting"` or `"high_uncertainty"`; or a finding
            of `diagnose`, or its code. One that no technique mends, such as
            `"leakage"`, is an error that says what does.
        architecture: `"dense"`, `"convolutional"`, `"recurrent"` or `"transformer"`,
            or a model. One with any recurrent layer is recurrent, else one built on
            attention a transformer, else one with a convolution convolutional.
        data_kind: `"images"`, `"text"` (also token ids), `"series"` or `"table"`. By
            default a model's inputs and layers tell.

    Example:
        >>> kh.recommend("slow_learning", "recurrent").technique
        'Layer normalization'
        >>> advice = kh.recommend("high_uncertainty", "convolutional", data_kind="text")
        >>> advice.technique
        'MC-Dropout'
    """
    name = _problem_name(problem)
    if data_kind is not None:
        checks.choice("data_kind", data_kind, _stand_ins.INPUTS)
    if isinstance(architecture, keras.Layer):
        subject = _Subject.of(architecture, data_kind)
    else:
        column = _COLUMNS[checks.choice("architecture", architecture, _COLUMNS)]
        subject = _Subject(column, data_kind)
    row, column = _ROWS[name], subject.architecture
    solution, cell = _choose(name, subject)
    code = _stand_ins.script(column, subject.kind, cell.code, subject.has_dropout)
    departure = _departure(row, column, cell)
    return Recommendation(
        row,
        column,
        solution,
        cell.technique,
        cell.reason,
        code,
        subject.kind,
        departure,
    )
