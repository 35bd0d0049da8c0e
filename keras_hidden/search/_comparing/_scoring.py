"""Scores a model on the validation set, and on that set without each of its parts."""

from __future__ import annotations

from typing import Any, NamedTuple

import keras
import numpy as np
from keras import ops, tree

from keras_hidden._core import checks, compat
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import tasks
from keras_hidden._core.model.losses import describe_loss
from keras_hidden._core.store import fingerprint
from keras_hidden.search._comparing import _names
from keras_hidden.search._comparing._split import PARTS


class Scores(NamedTuple):
    """By the name of the metric."""

    whole: dict[str, float]
    left_out: dict[str, list[float]]


class _Totals(keras.callbacks.Callback):
    """Notes the metrics' running sums at the end of each part."""

    def __init__(self, batches: int) -> None:
        super().__init__()
        ends = np.linspace(0, batches, min(PARTS, batches) + 1)[1:]
        self._last_batches = set(ends.round().astype(int) - 1)
        self.sums: list[list[np.ndarray]] = []

    def on_test_batch_end(self, batch: int, logs: Any = None) -> None:
        if batch in self._last_batches:
            self.sums.append([one.numpy() for one in self.model.metrics_variables])


def _numbers(logs: dict[str, Any]) -> dict[str, float]:
    """Without the metrics that give a number for each class."""
    values = {name: ops.convert_to_numpy(value) for name, value in logs.items()}
    return {
        name: float(value.item()) for name, value in values.items() if value.size == 1
    }


def data_loss(model: keras.Model, loss: Any) -> Any:
    """Without weight penalties, and without the loss weight of a single output.

    Those would count against a technique that adds them. A model's own step may have
    left them out already, so its loss stays as it is.
    """
    if tasks.has_own(model, "test_step") or tasks.has_own(model, "compute_loss"):
        return loss
    weights = (one for one in model.trainable_weights if one.regularizer is not None)
    penalty = sum(float(one.regularizer(one)) for one in weights)
    weight = compat.compile_arguments(model).get("loss_weights")
    return (loss - penalty) / (weight if checks.is_number(weight) else 1)


def score(model: keras.Model, validation: tf.data.Dataset) -> Scores:
    """One pass serves for all, since a metric's state is a sum over the examples."""
    totals = _Totals(len(validation))
    at_once, model.steps_per_execution = model.steps_per_execution, 1
    try:
        logs = model.evaluate(
            validation, callbacks=[totals], return_dict=True, verbose=0
        )
    finally:
        model.steps_per_execution = at_once
    variables, found = model.metrics_variables, [_numbers(logs)]
    zeros = [np.zeros(one.shape, one.dtype) for one in variables]
    for start, end in zip([zeros, *totals.sums], totals.sums, strict=False):
        sums = zip(totals.sums[-1], start, end, strict=True)
        rest = [total - after + before for total, before, after in sums]
        with keras.StatelessScope(list(zip(variables, rest, strict=True))):
            found.append(_numbers(model.get_metrics_result()))
    found = [_names.with_stable_outputs(model, numbers) for numbers in found]
    columns = {
        name: [numbers[name] for numbers in found if name in numbers]
        for name in found[0]
    }
    if "loss" in columns:
        columns["loss"] = data_loss(model, np.array(columns["loss"])).tolist()
    return Scores(
        {name: column[0] for name, column in columns.items()},
        {name: column[1:] for name, column in columns.items() if len(column) > 2},
    )


def loss_kind(model: keras.Model) -> Any:
    """Equal for two models whose losses can be compared."""

    def kind(loss: Any) -> Any:
        if (known := describe_loss(loss)) is None:
            return fingerprint.Describer().describe(loss)
        usual = getattr(keras.losses, known.class_name)().get_config()
        settings = {
            name: value
            for name, value in known.config.items()
            if name not in ("name", "fn", "dtype", "from_logits")
            and value != usual.get(name)
        }
        return known.class_name.removeprefix("Sparse"), settings

    weights = compat.compile_arguments(model).get("loss_weights")
    weights = tree.flatten(weights) if tree.is_nested(weights) else None
    return list(map(kind, tree.flatten(model.loss))), weights
