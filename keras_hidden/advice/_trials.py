"""Trains a copy of a model for a few steps, to see what a learning rate does."""

import dataclasses
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np
from keras import tree

from keras_hidden._core import compat
from keras_hidden._core.arrays import as_tensors, has_text
from keras_hidden._core.data.source import Examples, length, rows_of
from keras_hidden._core.model import copying, optimizers, restart, tasks, walk

_FEWEST_STEPS, _MOST_STEPS, _LARGEST_BATCH = 20, 100, 64
# For one trial, counting the way forward only.
_MOST_MULTIPLICATIONS = 2e10
_FEWEST_EXAMPLES, _MOST_HELD_OUT = 64, 384


def _copy(model: keras.Model, rate: Any = None) -> keras.Model:
    """Compiled alike. With a `rate`, it has that one, and no metrics to update."""
    if tasks.has_own(model, "compile") or not getattr(model, "optimizer", None):
        copy = copying.copy(model)
        if rate is not None and copy.optimizer is not None:
            copy.optimizer = optimizers.like(model.optimizer, rate)
        return copy
    # Schedules and metrics need no config this way.
    copy = copying.uncompiled(model)
    given = compat.compile_arguments(model)
    names = ["loss_weights", "run_eagerly"]
    if rate is None:
        names += ["metrics", "weighted_metrics"]
    optimizer = optimizers.like(model.optimizer, rate)
    copy.compile(optimizer, model.loss, **{name: given.get(name) for name in names})
    return copy


def started_over(model: keras.Model) -> keras.Model | None:
    """A copy with new weights in the layers that train, if one can be made."""
    with restart.keeping_seeds():
        try:
            copy = _copy(model)
        except (ValueError, TypeError):
            return None
        restart.restart(copy)
    return copy


def why_not_trainable(model: keras.Model) -> str | None:
    """What a model lacks for trial steps, as the end of a sentence."""
    optimizer = getattr(model, "optimizer", None)
    has_step = tasks.has_own_training(model)
    if optimizer is None or not (has_step or model.loss or model.losses):
        return "need a compiled model"
    others = tree.flatten(list(compat.own_attributes(model).values()))
    if any(isinstance(x, keras.Optimizer) and x is not optimizer for x in others):
        return "need a model with one optimizer"
    return None if model.trainable_weights else "need a model with trainable weights"


def _as_in_fit(train_step: Callable[..., Any], *arguments: Any) -> Any:
    """`train_on_batch` passes `(x, None, None)`, where `fit` passes `x` alone."""
    *state, data = arguments
    return train_step(*state, keras.utils.pack_x_y_sample_weight(*data))


class Trainee:
    """A copy of a model, which takes the model's own training step at any rate."""

    def __init__(self, model: keras.Model) -> None:
        with restart.keeping_seeds():
            self.model = copy = _copy(model, 1.0)
        optimizer = copy.optimizer
        optimizer.build(copy.trainable_variables)
        copy.steps_per_execution = 1
        if tasks.has_own(model, "train_step"):
            vars(copy)["train_step"] = functools.partial(_as_in_fit, copy.train_step)
        # So few steps do not pay for compiling them with XLA.
        copy.jit_compile = keras.backend.backend() == "jax"
        self._unused = [variable.numpy() for variable in optimizer.variables]

    def weights(self) -> list[np.ndarray]:
        return [variable.numpy() for variable in self.model.variables]

    def start(self, weights: list[np.ndarray]) -> None:
        """From these weights, with an optimizer that has taken no step."""
        optimizers.restore(self.model, [*weights, *self._unused])

    def set_rate(self, rate: float) -> None:
        optimizers.inner(self.model.optimizer).learning_rate = rate

    def step(self, batch: Examples) -> float:
        """Trains on examples that are preprocessed, and gives their loss."""
        parts = as_tensors(batch) if has_text(batch.inputs) else batch
        # Past a task's own method, which would preprocess them again.
        logs = keras.Model.train_on_batch(self.model, *parts, return_dict=True)
        name = next((n for n in ("loss", "total_loss") if n in logs), None)
        if name is None:
            raise ValueError(f'The training step logs no "loss", only {sorted(logs)}.')
        return float(logs[name])


@dataclasses.dataclass(frozen=True)
class Outcome:
    """The loss of each batch that a trial did not train on. NaN counts as infinite."""

    losses: np.ndarray

    @property
    def loss(self) -> float:
        return float(self.losses.mean()) if np.isfinite(self.losses).all() else math.inf

    def gain_over(self, other: "Outcome") -> float:
        """How much lower its loss is; 0 if that is within the noise of the batches."""
        if not math.isfinite(self.loss):
            return 0
        if not math.isfinite(other.loss):
            return math.inf
        gains = other.losses - self.losses
        error = gains.std(ddof=1) / math.sqrt(len(gains))
        return float(gains.mean()) if gains.mean() > 2.5 * error else 0


class Trials:
    """Short runs, all on the same batches, and judged on examples that none saw."""

    def __init__(
        self, model: keras.Model, sample: Examples, batch_size: int, steps: int
    ) -> None:
        self.steps, self._sample, self._trainee = steps, sample, Trainee(model)
        count = length(sample)
        batches = max(4, min(count // 4, _MOST_HELD_OUT) // batch_size)
        batches = min(batches, steps // 2)
        # Where examples are few, the held-out batches share some.
        held_out = min(batches * batch_size, count // 3)
        self._held_out = np.resize(np.arange(held_out), (batches, batch_size))
        random, rest = np.random.default_rng(0), np.arange(held_out, count)
        epochs = math.ceil(steps * batch_size / len(rest))
        order = np.concatenate([random.permutation(rest) for _ in range(epochs)])
        self._batches = np.resize(order, (steps, batch_size))
        self._starts = {"present": self._trainee.weights()}
        self._outcomes: dict[tuple[float, str], Outcome] = {}

    @classmethod
    def within_budget(
        cls, model: keras.Model, sample: Examples, batch_size: int, cost: int
    ) -> "Trials | str":
        """Trials, or why there are none. `cost` is one example's multiplications."""
        if reason := why_not_trainable(model):
            return reason
        if length(sample) < _FEWEST_EXAMPLES:
            return f"need {_FEWEST_EXAMPLES} examples"
        batch_size = min(batch_size, _LARGEST_BATCH, length(sample) // 4)
        batch_size = walk.declared_batch_size(model) or batch_size
        steps = min(_MOST_STEPS, int(_MOST_MULTIPLICATIONS / (cost * batch_size)))
        if steps < _FEWEST_STEPS:
            return "would take long on this model; use `kh.find_learning_rate`"
        try:
            trials = cls(model, sample, batch_size, steps)
            trials.run(0)
        except Exception as error:  # The user's own step may need anything.
            cause = " ".join(str(error).split())[:200]
            return f"need a copy that trains ({type(error).__name__}: {cause})"
        return trials

    def add_start(self, name: str, change: Callable[[keras.Model], Any]) -> None:
        """Has `change` make other weights to start from, out of the present ones."""
        if name not in self._starts:
            self._trainee.start(self._starts["present"])
            with restart.keeping_seeds():
                change(self._trainee.model)
            self._starts[name] = self._trainee.weights()

    def run(self, rate: float, start: str = "present") -> Outcome:
        """Trains from the model's weights, or from `"new"` ones. 0 takes no step."""
        if start == "new":
            self.add_start(start, restart.restart)
        if (rate, start) not in self._outcomes:
            self._outcomes[rate, start] = self._run(rate, self._starts[start])
        return self._outcomes[rate, start]

    def _run(self, rate: float, weights: list[np.ndarray]) -> Outcome:
        trainee = self._trainee
        trainee.start(weights)
        trainee.set_rate(rate)
        for rows in self._batches if rate else ():
            if not math.isfinite(trainee.step(rows_of(self._sample, rows))):
                return Outcome(np.full(len(self._held_out), np.nan))
        # Steps at a rate of 0 measure in training mode, whatever the step does. The
        # seeds of the start give every trial the same dropout.
        is_seed = map(compat.is_seed_state, trainee.model.variables)
        pairs = zip(is_seed, weights, trainee.weights(), strict=True)
        trainee.start([old if seed else new for seed, old, new in pairs])
        trainee.set_rate(0)
        batches = (rows_of(self._sample, rows) for rows in self._held_out)
        return Outcome(np.array([trainee.step(batch) for batch in batches]))
