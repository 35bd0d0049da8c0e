"""Callbacks that move the rate of dropout layers, step by step."""

import dataclasses
import inspect
import math
from collections.abc import Callable
from typing import Any

import keras
import numpy as np

from keras_hidden._core import checks
from keras_hidden._core.arrays import as_array
from keras_hidden._core.model import layer_kinds, walk
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden.callbacks._copying import Copyable, same_layers


@dataclasses.dataclass
class _Schedule:
    """A layer's schedule, mirrored in Python so that a step reads no weight."""

    layer: DropRate
    steps_weight: keras.Variable
    gamma_weight: keras.Variable
    steps: int
    gamma: float = 0.0
    rate: float | None = None
    # On data of unknown length, Keras begins one more step than it takes.
    last_used: float | None = None


class _RateSchedule(Copyable):
    def __init__(self, layers: walk.Selection) -> None:
        super().__init__()
        walk.check_selection(layers)
        self._selection = layers
        self._schedules: list[_Schedule] = []
        self._first_epoch: int | None = None

    def _in_copies(self) -> dict[str, Any]:
        return {"_selection": same_layers(self._selection), "_schedules": []}

    def _rate(self, schedule: _Schedule) -> float:
        raise NotImplementedError

    def _start(self, schedule: _Schedule, epoch: int) -> None:
        """Prepares a layer for this `fit`."""

    def _sync_state(self) -> keras.Model:
        """On JAX, assignments reach the training state only after `model` is read."""
        return self.model

    def on_train_begin(self, logs: Any = None) -> None:
        self._first_epoch = None

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not in `on_train_begin`: `BackupAndRestore` may come later in the list.
        if self._first_epoch is None:
            self._first_epoch = epoch
            self._schedules = []
            self._awaits_build = not self.model.built
            self._find_layers()

    def _find_layers(self) -> None:
        selection = self._selection
        if self._awaits_build and selection is not None:
            raise ValueError("To use `layers=`, build the model before `fit`.")
        known = {id(schedule.layer) for schedule in self._schedules}
        for layer in walk.select(self.model, selection):
            is_new = id(layer) not in known
            if isinstance(layer, DropRate) and layer.trainable and is_new:
                steps, gamma = layer_kinds.schedule_weights(layer)
                schedule = _Schedule(layer, steps, gamma, int(steps.numpy()))
                self._start(schedule, self._first_epoch or 0)
                self._schedules.append(schedule)
        if not self._schedules and not self._awaits_build:
            raise ValueError(
                f"{type(self).__name__} found no layer to drive. Use "
                "`kh.layers.ScheduledDropout` or `kh.layers.StochasticDepth` in place "
                "of Keras's layers, whose rates are fixed once compiled, and do not "
                "freeze them. "
                "`model = kh.retrofit.replace_dropout(model)` swaps them."
            )

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        self._first_step = batch
        self._sync_state()
        for schedule in self._schedules:
            rate = float(np.float32(self._rate(schedule)))
            if rate != schedule.rate:
                schedule.layer.current_rate.assign(rate)
                schedule.rate = rate

    def on_train_batch_end(self, batch: int, logs: Any = None) -> None:
        self._sync_state()
        if self._awaits_build:
            # The first step has built the model, and may have made more layers.
            self._awaits_build = False
            self._find_layers()
        # With `steps_per_execution`, `batch` can lie past the epoch's end.
        end = min(batch + 1, self.params.get("steps") or batch + 1)
        for schedule in self._schedules:
            schedule.last_used = schedule.rate
            schedule.steps += end - self._first_step
            schedule.steps_weight.assign(schedule.steps)

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        rates = [one.last_used for one in self._schedules if one.last_used is not None]
        if logs is not None and rates:
            logs["dropout_rate"] = max(rates)


class CurriculumDropout(_RateSchedule):
    """Raises each dropout layer of this package from 0 towards its own `rate`.

    `ScheduledDropout`, `StochasticDepth` and `DropBlock` are among them.

    Step `t`, counted from 0, drops at `rate * (1 - exp(-gamma * t))`. The layers
    hold `t` and `gamma` as weights, so a later `fit` continues the curve, also
    after saving and loading. Each epoch logs the rate of its last step as
    `dropout_rate`: the highest, if layers differ.

    Args:
        gamma: The speed. By default `10 / steps`, for the steps that the first
            `fit` plans, so that 95% of the rate is reached 30% of the way in.
        layers: The layers to drive, as for `kh.prefit.lsuv`. Frozen layers keep
            their rate.

    Example:
        >>> dropout = kh.layers.ScheduledDropout(0.5)
        >>> model = keras.Sequential([dropout, keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> curriculum = kh.callbacks.CurriculumDropout(gamma=1.0)
        >>> x = np.ones((4, 3))
        >>> history = model.fit(x, x[:, 0], epochs=2, callbacks=[curriculum], verbose=0)
        >>> np.round(history.history["dropout_rate"], 5).tolist()
        [0.0, 0.31606]

    Reference:
        Morerio, Cavazza, Volpi, Vidal and Murino, 2017,
        https://arxiv.org/abs/1703.06229
    """

    def __init__(
        self, gamma: float | None = None, *, layers: walk.Selection = None
    ) -> None:
        super().__init__(layers)
        self.gamma = None if gamma is None else checks.positive("gamma", gamma)

    def _start(self, schedule: _Schedule, epoch: int) -> None:
        gamma = self.gamma or float(schedule.gamma_weight.numpy())
        if not gamma:
            steps, epochs = self.params.get("steps"), self.params.get("epochs")
            if not steps or not epochs:
                raise ValueError(
                    "CurriculumDropout cannot tell how long training is, because the "
                    "data has no known length. Pass `steps_per_epoch` to `fit`, or "
                    "`gamma=10 / total_steps` to the callback."
                )
            gamma = 10 / (schedule.steps + (epochs - epoch) * steps)
        # Rounded as it is stored, so that a resumed run follows the same curve.
        schedule.gamma = float(np.float32(gamma))
        schedule.gamma_weight.assign(schedule.gamma)

    def _rate(self, schedule: _Schedule) -> float:
        return schedule.layer.rate * -math.expm1(-schedule.gamma * schedule.steps)


class DropoutScheduler(_RateSchedule):
    """Sets the rate of each dropout layer of this package by any curve.

    Steps are counted, saved and logged as by `CurriculumDropout`.

    Args:
        fn: `fn(step)` gives the rate for all layers, or `fn(step, rate)` gives it
            from each layer's own `rate`, and so can keep rates that rise with depth.
            `step` counts batches, not epochs, from 0.
        layers: The layers to drive, as for `kh.prefit.lsuv`. Frozen layers keep
            their rate.

    Example:
        >>> dropout = kh.layers.ScheduledDropout(0.5)
        >>> model = keras.Sequential([dropout, keras.layers.Dense(1)])
        >>> model.compile("sgd", "mse")
        >>> fading = kh.callbacks.DropoutScheduler(lambda step, rate: rate / 2**step)
        >>> x = np.ones((4, 3))
        >>> history = model.fit(x, x[:, 0], epochs=3, callbacks=[fading], verbose=0)
        >>> history.history["dropout_rate"]
        [0.5, 0.25, 0.125]
    """

    def __init__(
        self, fn: Callable[..., float], *, layers: walk.Selection = None
    ) -> None:
        super().__init__(layers)
        required = _required_arguments(fn) if callable(fn) else 0
        if required not in (1, 2):
            raise checks.invalid("fn", "a function of (step) or of (step, rate)", fn)
        self.fn = fn
        self._takes_rate = required == 2

    def _rate(self, schedule: _Schedule) -> float:
        arguments: list[float] = [schedule.steps]
        if self._takes_rate:
            arguments.append(schedule.layer.rate)
        value = as_array(self.fn(*arguments))
        name = f"fn({', '.join(map(str, arguments))})"
        return checks.rate(name, value.item() if value.size == 1 else value)


def _required_arguments(function: Callable[..., Any]) -> int:
    return sum(
        parameter.default is parameter.empty
        and parameter.kind <= parameter.VAR_POSITIONAL
        for parameter in inspect.signature(function).parameters.values()
    )
