"""What the checks of the loss share."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from keras_hidden.advice import _lines
from keras_hidden.advice._evidence import Evidence
from keras_hidden.advice._outputs import Output
from keras_hidden.advice._report import Finding

SPARSE, BINARY = '"sparse_categorical_crossentropy"', '"binary_crossentropy"'


class Fault(NamedTuple):
    """What is wrong, a statement that mends it if there is one, and that in words."""

    message: str
    statement: str | None
    by_hand: str
    problem: str = "loss_mismatch"


def findings(
    case: Evidence, examine: Callable[[Evidence, Output], Fault | None]
) -> Iterator[Finding]:
    for output in case.outputs:
        values = output.values
        if np.isfinite(values).all() and (fault := examine(case, output)):
            # A model that has learned despite clipped outputs can go on from there.
            is_mild = fault.problem == "unstable_loss" and not case.is_copy
            is_mild = is_mild and (case.skill > 0.5 or not case.was_fitted)
            reset = "" if is_mild else _lines.reset(case)
            fix = _lines.join(fault.statement, reset, by_hand=fault.by_hand)
            ends = {"lowest": values.min(), "highest": values.max()}
            message = output.title + fault.message
            yield case.finding(fault.problem, message, fix, case.kernels[-1:], **ends)


def with_loss(case: Evidence, output: Output, loss: str) -> str:
    return _lines.recompile(case, _lines.losses_with(case, output, loss))
