"""Turns the findings of `diagnose` into steps to try, or into repairs to make first."""

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import keras

from keras_hidden._core.data import epochs
from keras_hidden._core.store import repeatable
from keras_hidden.advice import _lines
from keras_hidden.advice._diagnose import diagnose
from keras_hidden.advice._improving import _statements
from keras_hidden.advice._improving._recipe import Step
from keras_hidden.advice._report import Finding
from keras_hidden.search import comparing

_MOST_ROUNDS = 3
# The guideline's candidates answer these, at more than one strength.
_FOR_CANDIDATES = ("overfitting", "too_little_data", "class_imbalance")


@repeatable.seeded(0)
def findings(
    model: keras.Model, data: Any, *history: Any, **options: Any
) -> list[Finding]:
    with epochs.uncounted(data):
        report = diagnose(model, data, *history, verbose=0, **options)
    return [one for one in report.findings if one.problem not in _FOR_CANDIDATES]


def _code(finding: Finding) -> str:
    """Every trial has a new model, so it needs no reset."""
    statements = _statements.split(finding.fix)
    return "\n".join(one for one in statements if one != _lines.RESET)


def step(finding: Finding) -> Step | None:
    """`None` if it has no line, or one that changes the data or reads the held-out."""
    code = _code(finding)
    uses_held_out = "validation_data" in _statements.names(code)
    if not code or uses_held_out or _statements.changes_data(code):
        return None
    title = f"the fix for {finding.problem}"
    if finding.problem == "stale_batch_statistics":
        return Step(title, afterwards=code)
    return Step(title, model=code)


def _needs_repair(finding: Finding) -> bool:
    """Whether the plain model's score would mean nothing until its line has run."""
    if finding.problem == "non_finite":
        return _statements.changes_data(finding.fix)
    return finding.problem == "loss_mismatch" and bool(_code(finding))


def _build(build_model: Callable[[], keras.Model], code: str, data: Any) -> keras.Model:
    return _statements.run(code, model=build_model(), data=data)["model"]


@dataclasses.dataclass(frozen=True)
class Task:
    """The user's arguments, after the repairs that the plain model needs too.

    Attributes:
        repaired: The findings whose lines have run.
        findings: What `diagnose` finds after that, before any training.
    """

    build_model: Callable[[], keras.Model]
    data: Any
    validation_data: Any
    repaired: tuple[Finding, ...] = ()
    findings: Sequence[Finding] = ()

    @property
    def repairs(self) -> list[str]:
        return list(map(_code, self.repaired))

    def _after(self, finding: Finding) -> "Task":
        statements = _statements.split(_code(finding))
        on_model = [
            one for one in statements if _statements.names(one) & {"model", "old"}
        ]
        on_data = [one for one in statements if one not in on_model]
        given = {"data": self.data, "validation_data": self.validation_data}
        changed = _statements.run("\n".join(on_data), **given)
        code, data = "\n".join(on_model), changed["data"]
        read = data if "data" in _statements.names(code) else None
        build_model = functools.partial(_build, self.build_model, code, read)
        repaired = (*self.repaired, finding)
        return Task(build_model, data, changed["validation_data"], repaired)

    def with_repairs(self, batch_size: int | None) -> "Task":
        task = self
        for _ in range(_MOST_ROUNDS):
            with repeatable.seeded(0):
                model = comparing.plain_model(task.build_model)
            options = {
                "validation_data": task.validation_data,
                "batch_size": batch_size,
            }
            found = findings(model, task.data, **options)
            urgent = [one for one in found if _needs_repair(one)]
            if not urgent:
                return dataclasses.replace(task, findings=found)
            task = functools.reduce(Task._after, urgent, task)
        return task
