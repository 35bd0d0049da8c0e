"""Trains and scores the runs of a comparison, in one process."""

from __future__ import annotations

import collections
import copy
import dataclasses
import gc
import math
import time
from collections.abc import Callable, Mapping
from typing import Any

import keras
import numpy as np

from keras_hidden._core import seeds
from keras_hidden._core.data import epochs, sampling
from keras_hidden._core.data.source import Source
from keras_hidden._core.lazy import tf
from keras_hidden._core.model import probe
from keras_hidden._core.store import repeatable
from keras_hidden.search import _child
from keras_hidden.search._child import ArgumentError, Child
from keras_hidden.search._comparing import (
    _data_checks,
    _models,
    _names,
    _scoring,
    _streams,
    _techniques,
)
from keras_hidden.search._comparing._runs import Job, Run
from keras_hidden.search._comparing._split import Split, batches_of
from keras_hidden.search._comparing._techniques import Technique
from keras_hidden.search._result import State

# A run has diverged if its losses end at so many times that of the untrained model.
_BLOWN_UP = 1000


def plain_model(build_model: Callable[[], keras.Model]) -> keras.Model:
    model = build_model()
    if not isinstance(model, keras.Model) or not model.compiled:
        fix = ". Call its `compile` first." if isinstance(model, keras.Model) else ""
        raise ArgumentError(
            "`build_model` must return a compiled Keras model. Received: "
            f"{model!r}{fix}"
        )
    _names.unnumber_metrics(model)
    return model


@dataclasses.dataclass(frozen=True)
class Setup:
    """All that a process needs for the runs of one comparison."""

    build_model: Callable[[], keras.Model]
    split: Split
    epochs: int
    measure: Callable[[keras.Model], Mapping[str, Any]] | None = None
    metric: str = ""
    mode: str = ""
    loss_kind: Any = None
    untrained_loss: float = math.inf


class _Watcher(keras.callbacks.Callback):
    """Stops a run that has diverged or missed its hurdle, and reports each epoch."""

    def __init__(self, job: Job, setup: Setup, after_epoch: Callable[[], None]) -> None:
        super().__init__()
        self._hurdle, self._setup, self._after_epoch = job.hurdle, setup, after_epoch
        self.outcome: dict[str, Any] = {"validated": []}

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        self._after_epoch()
        logs = _names.with_stable_outputs(self.model, logs)
        if (score := logs.get(f"val_{self._setup.metric}")) is not None:
            self.outcome["validated"].append(epoch + 1)
        if not math.isfinite(loss := float(logs.get("loss", 0))):
            self.outcome["error"] = f"The loss is {loss} in epoch {epoch + 1}."
            self.model.stop_training = True
        elif self._hurdle and self._hurdle.epochs == epoch + 1:
            if self._setup.metric == "loss":
                score = _scoring.data_loss(self.model, score)
            sign = _names.sign(self._setup.mode)
            if sign * score < sign * self._hurdle.score:
                self.outcome["was_stopped"] = self.model.stop_training = True


def _unused_copy(callback: keras.callbacks.Callback) -> keras.callbacks.Callback:
    """With lists of its own to fill. A deep copy would fail on its data or layers."""
    result = copy.copy(callback)
    for name, value in vars(callback).items():
        if isinstance(value, list | dict | set | collections.deque):
            vars(result)[name] = copy.copy(value)
    return result


def _as_json(values: Any) -> dict[str, Any]:
    if not isinstance(values, Mapping):
        raise ArgumentError(
            "`measure` must return a dict of numbers, or of arrays of them. Received: "
            f"{values!r:.200}"
        )
    return {str(name): np.asarray(one, float).tolist() for name, one in values.items()}


def _blow_up(outcome: Mapping[str, Any], untrained: float) -> str | None:
    """Describes a run whose losses are finite, but far beyond where they started.

    One set alone may have outliers, and a pretrained model may start close to 0.
    """
    losses = outcome["history"].get("loss", [0])[-1], outcome["scores"].get("loss", 0)
    if min(losses) > _BLOWN_UP * max(abs(untrained), 1):
        return f"The loss grew from {untrained:.3g} to {losses[1]:.3g}."
    return None


def _forget_if_changed(child: Child, start: State, key: str, signature: Any) -> None:
    """A callback may freeze layers or compile again, which no variable records."""
    if len(child.variables) == len(start):
        child.restore(start)
        if _models.signature(child.model, key) == signature:
            return
    child.forget()


class Worker:
    """It keeps two compiled models: the plain one, and that of the latest technique."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self._children = Child(), Child()
        self._last_plain: keras.Model | None = None
        self._validation: dict[str, tf.data.Dataset] = {}

    def _build(self, model: keras.Model) -> None:
        """One without `call`, as a VAE may be, has parts that are built."""
        if not model.built and probe.has_call(model):
            sample = Source(self.setup.split.validation.batches[0].for_fit(), model)
            probe.build(model, sampling.first_inputs(sample, 2))

    def _plain(self) -> keras.Model:
        model = plain_model(self.setup.build_model)
        self._build(model)
        _child.refuse_shared_state(model, self._last_plain)
        self._last_plain = model
        return model

    def new_model(self, technique: Technique, key: int) -> keras.Model:
        """For one `key`, all techniques start from the same plain model."""

        def build() -> keras.Model:
            model = self._plain()
            for change in technique.changes:
                model = _models.changed(model, change, self.setup.split.training_data)
            if _streams.mixes_labels(technique):
                _models.compile_for_mixed_labels(model)
            self._build(model)
            return model

        return _child.new_model(build, key)

    def _renew(self, technique: Technique, key: int) -> tuple[Child, Any]:
        model = self.new_model(technique, key)
        is_plain = not technique.model_key and not _streams.mixes_labels(technique)
        child, old = self._children[not is_plain], self._children[not is_plain].model
        child.renew(model, signature := _models.signature(model, technique.model_key))
        if old is not None and old is not child.model:
            del old
            gc.collect()  # A model's graphs refer to each other.
        return child, signature

    def _validation_for(self, technique: Technique) -> tf.data.Dataset:
        name = technique.description if _streams.acts_on_validation(technique) else ""
        if name not in self._validation:
            self._validation = {k: v for k, v in self._validation.items() if not k}
            self._validation[name] = _streams.validation(technique, self.setup.split)
        return self._validation[name]

    @repeatable.seeded(0)
    def check(self, common: Technique) -> tuple[keras.Model, dict[str, float]]:
        """Lets a model that does not fit the data fail before the first run.

        Returns:
            The baseline's model, and its scores before any training.
        """
        model = self._renew(common, 0)[0].model
        _data_checks.check_labels(model, self.setup.split)
        for name, rows in self.setup.split.rows_with_gaps().items():
            logs = model.evaluate(
                batches_of(rows, 1, None), return_dict=True, verbose=0
            )
            if not math.isfinite(logs.get("loss", 0)):
                raise ValueError(
                    f"`{name}` contains NaN or infinity, which makes the loss NaN. "
                    "Drop or impute those values; `kh.diagnose` finds them."
                )
        validation = self._validation_for(common)
        try:
            return model, _scoring.score(model, validation).whole
        except (ValueError, tf.errors.InvalidArgumentError) as error:
            raise ValueError(
                "The plain model cannot be scored on the validation data. If the "
                "labels do not fit the loss, `kh.diagnose(build_model(), data)` says "
                f"how to mend that. The cause: {_child.error_text(error)}"
            ) from error

    def run(
        self, job: Job, root: int, after_epoch: Callable[[], None] = lambda: None
    ) -> tuple[Run, State | None]:
        started, key = time.perf_counter(), seeds.make_key("run", root, job.seed)
        try:
            # The user's own streams start each run from their first epoch.
            with repeatable.seeded(key), epochs.uncounted(self.setup.split.train):
                child, signature = self._renew(job.technique, key)
                start = child.state() if job.technique.callbacks else None
                outcome = self._train_and_score(child.model, job, key, after_epoch)
            state = child.state() if job.is_kept else None
            if start is not None:
                _forget_if_changed(child, start, job.technique.model_key, signature)
        except ArgumentError:
            raise
        except Exception as error:
            outcome, state = {"error": _child.error_text(error)}, None
            for child in self._children:
                child.forget()
        return Run(job.seed, seconds=time.perf_counter() - started, **outcome), state

    def _train_and_score(
        self, model: keras.Model, job: Job, key: int, after_epoch: Callable[[], None]
    ) -> dict[str, Any]:
        setup, technique = self.setup, job.technique
        keeps_loss = _scoring.loss_kind(model) == setup.loss_kind
        if setup.metric == "loss" and not keeps_loss:
            raise ValueError(
                "It changes the loss, so the two losses cannot be compared. Compile "
                "the model with a metric, and compare by that."
            )
        validation = self._validation_for(technique)
        watcher = _Watcher(job, setup, after_epoch)
        frequency: Any = job.validation_freq
        if any(map(_techniques.needs_validation, technique.callbacks)):
            frequency = 1
        history = model.fit(
            **self._epochs(
                _streams.training(technique, setup.split, model, key), model
            ),
            validation_data=validation if frequency else None,
            validation_freq=list(frequency)
            if isinstance(frequency, tuple)
            else frequency or 1,
            callbacks=[*map(_unused_copy, technique.callbacks), watcher],
            class_weight=technique.class_weight,
            shuffle=False,
            verbose=0,
        )
        outcome = watcher.outcome
        if "error" not in outcome:
            for finish in technique.afterwards:
                finish(model, setup.split.training_data)
        outcome["scores"], outcome["left_out"] = _scoring.score(model, validation)
        if (score := outcome["scores"].get(setup.metric)) is None:
            raise ValueError(
                f"Its model has no {setup.metric!r}. Compile it with that."
            )
        if not np.isfinite([score, outcome["scores"].get("loss", 0)]).all():
            outcome.setdefault("error", "The validation scores are not finite.")
        if not keeps_loss:
            outcome["scores"].pop("loss", None)
        outcome["history"] = {
            name: list(map(float, values))
            for name, values in _names.with_stable_outputs(
                model, history.history
            ).items()
            if np.ndim(values[0]) == 0
        }
        if keeps_loss and (how := _blow_up(outcome, setup.untrained_loss)):
            outcome.setdefault("error", how)
        if setup.measure is not None:
            outcome["measures"] = _as_json(setup.measure(model))
        return outcome

    def _epochs(self, batches: tf.data.Dataset, model: keras.Model) -> dict[str, Any]:
        """The arguments of `fit` that give every run the same number of steps."""
        split, options = self.setup.split, tf.data.Options()
        # The tuner sleeps ever longer, and the end of a pass waits for it to wake.
        options.autotune.enabled = not isinstance(split.train, tuple)
        endless = batches.repeat().with_options(options)
        if split.is_whole_pass and split.steps % model.steps_per_execution:
            # With `steps_per_epoch`, Keras would round the steps up.
            return {"x": endless.take(split.steps), "epochs": self.setup.epochs}
        return {
            "x": endless,
            "epochs": self.setup.epochs,
            "steps_per_epoch": split.steps,
        }
