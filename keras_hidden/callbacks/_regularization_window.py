"""Confines weight decay and penalties to a span of training."""

import contextlib
import functools
import math
import threading
from collections.abc import Callable, Iterator
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, compat, tensorflow_glue
from keras_hidden._core.model import optimizers, overrides, walk
from keras_hidden._core.typing import Tensor
from keras_hidden.callbacks._copying import Copyable
from keras_hidden.layers import ContractivePenalty
from keras_hidden.regularizers import TiedModel

_NEVER = 2**31 - 1
_NO_UPDATES = (
    "RegularizationWindow counts the updates of `model.optimizer`, which makes none. "
    "Pass an optimizer to `compile`, and use it in a custom `train_step`."
)


class RegularizationWindow(Copyable):
    """Applies weight decay and penalties only while `start <= t < end`.

    It confines the optimizer's `weight_decay`, every layer's weight and activity
    regularizers, `ContractivePenalty` and `TiedModel`. Dropout, constraints and other
    losses from `add_loss` stay on.

    The compiled step reads `t` from the optimizer's count of updates, as a learning
    rate schedule does. So a later `fit` goes on where the last one stopped, also
    after saving and loading, and a new optimizer starts again unless `fit` is given
    an `initial_epoch`. The model and the optimizer keep their settings: they are
    saved whole, and a `fit` without this callback regularizes throughout.

    The window's edges cause no recompiling, and are exact under `steps_per_execution`.
    Outside the window the penalties are still computed, and multiplied by 0. An update
    that float16 loss scaling skips is not counted.

    Each epoch logs `regularized`: 1 if its last update lay in the window, else 0.
    Its `val_loss` includes the penalties only in the first case.

    Args:
        start: The first epoch or step in the window, counted from 0.
        end: The first one after the window, or `None` to leave it open.
        unit: `"epoch"`, which may be fractional, or `"step"` for optimizer updates,
            which also suits data of unknown length.

    Example:
        >>> dense = keras.layers.Dense(1, use_bias=False, kernel_initializer="ones")
        >>> model = keras.Sequential([keras.Input((1,)), dense])
        >>> model.compile(keras.optimizers.SGD(1.0, weight_decay=0.5), "mse")
        >>> window = kh.callbacks.RegularizationWindow(end=2)
        >>> x = np.zeros((4, 1))
        >>> history = model.fit(x, x, epochs=4, callbacks=[window], verbose=0)
        >>> history.history["regularized"], dense.kernel.numpy().item()
        ([1.0, 1.0, 0.0, 0.0], 0.25)

    Reference:
        Golatkar, Achille and Soatto, 2019, https://arxiv.org/abs/1905.13277
    """

    def __init__(
        self, *, start: float = 0, end: float | None = None, unit: str = "epoch"
    ) -> None:
        super().__init__()
        self.unit = checks.choice("unit", unit, ("epoch", "step"))
        check: Callable[..., float] = (
            checks.integer if unit == "step" else checks.number
        )
        self.start = check("start", start, 0, math.inf)
        self.end = None if end is None else check("end", end, 0, math.inf)
        if self.end is not None and self.end <= self.start:
            raise checks.invalid("end", f"above `start`, which is {start}", end)
        if self.end is None and self.start == 0:
            fix = "A window from 0 without an end would change nothing."
            raise checks.invalid("end", "given, unless `start` is", end, fix)
        self._bounds: tuple[int, int] | None = None
        self._is_open = True
        self._traced_for: Any = None

    def _in_copies(self) -> dict[str, Any]:
        of_one_fit = ("_bounds", "_traced_for", "_trainer", "_training", "_validation")
        return dict.fromkeys(of_one_fit)

    def on_train_begin(self, logs: Any = None) -> None:
        self._bounds = None
        # A read of `self.model` in mid-epoch would make JAX copy its state back.
        self._trainer = self.model
        self._is_checked = False
        if self.model.optimizer is None:
            raise ValueError(_NO_UPDATES)

    def on_epoch_begin(self, epoch: int, logs: Any = None) -> None:
        # Not in `on_train_begin`: `BackupAndRestore` may come later in the list.
        if self._bounds is not None:
            return
        model = self.model
        self._bounds = self._find_bounds(epoch)
        if self._traced_for != (model, self._bounds):
            self._traced_for = (model, self._bounds)
            self._training = _GatedFunction(model, "train", self._gate)
            self._validation = _GatedFunction(model, "test", lambda *_: 0.0)

    def _updates(self) -> int:
        return int(ops.convert_to_numpy(self.model.optimizer.iterations))

    def _find_bounds(self, epoch: int) -> tuple[int, int]:
        """The window in the optimizer's own count."""
        model, updates = self.model, self._updates()
        optimizer = optimizers.inner(model.optimizer)
        steps = self.params.get("steps")
        if not steps and (self.unit == "epoch" or (epoch and not updates)):
            raise ValueError(
                "RegularizationWindow cannot tell how long an epoch is, because the "
                "data has no known length. Pass `steps_per_epoch` to `fit`, or count "
                'from the optimizer\'s first update with `unit="step"`.'
            )
        per_epoch = (steps or 0) / (optimizer.gradient_accumulation_steps or 1)
        # What `fit` says has gone by, but the optimizer has not counted.
        uncounted = epoch * per_epoch - updates if epoch else 0
        if self.unit == "step":
            uncounted = max(uncounted, 0)
        scale = per_epoch if self.unit == "epoch" else 1
        end = math.inf if self.end is None else self.end
        first, last = (
            math.ceil(min(round(bound * scale - uncounted, 6), _NEVER))
            for bound in (self.start, end)
        )
        if model.run_eagerly and not model.built and not first <= updates < last:
            raise ValueError(
                "With `run_eagerly=True`, RegularizationWindow needs a built model. "
                "Start it with a `keras.Input`, or call it on a batch."
            )
        return first, last

    def _gate(self, *arguments: Any) -> Tensor:
        """1 within the window, else 0, as a tensor of the step being traced."""
        assert self._bounds is not None
        optimizer = self._trainer.optimizer
        scope: Any = contextlib.nullcontext()
        if keras.backend.backend() == "jax":
            # There the step takes `(state, data)`, and variables hold no values.
            state = compat.optimizer_values(arguments[0])
            values = list(zip(optimizer.variables, state, strict=True))
            scope = keras.StatelessScope(values)
        with scope:
            updates = ops.convert_to_tensor(optimizer.iterations)
        first, last = self._bounds
        return ops.cast((updates >= first) & (updates < last), keras.config.floatx())

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if not self._is_checked and self._trainer.built:
            self._is_checked = True
            if not _settings(self._trainer):
                raise ValueError(
                    "RegularizationWindow found nothing to confine. Give the optimizer "
                    "a `weight_decay`, or a layer that is not frozen a "
                    "`kernel_regularizer`."
                )
        self._training.announce_call()

    def _was_open(self) -> bool:
        first, last = self._bounds or (0, _NEVER)
        return first <= max(self._updates() - 1, 0) < last

    def on_test_begin(self, logs: Any = None) -> None:
        self._is_open = self._was_open()

    def on_test_batch_begin(self, batch: int, logs: Any = None) -> None:
        if not self._is_open:
            self._validation.announce_call()

    def on_epoch_end(self, epoch: int, logs: Any = None) -> None:
        if not self.model.optimizer.built:
            raise ValueError(_NO_UPDATES)
        if logs is not None:
            logs["regularized"] = float(self._was_open())

    def on_train_end(self, logs: Any = None) -> None:
        if self._bounds is not None:
            self._training.remove()
            self._validation.remove()
        self._bounds = None


def _optimizers(optimizer: Any) -> Iterator[Any]:
    """An optimizer and those in it, as `LossScaleOptimizer` and others have."""
    if optimizer is not None:
        yield optimizer
        yield from _optimizers(getattr(optimizer, "inner_optimizer", None))
        for inner in getattr(optimizer, "optimizers", ()):
            yield from _optimizers(inner)


def _settings(model: keras.Model) -> list[tuple[Any, str]]:
    """The owner and the name of each factor or regularizer that is in force."""
    found = [(weight, "regularizer") for weight in model.trainable_weights]
    for optimizer in _optimizers(model.optimizer):
        found += [(optimizer, "weight_decay"), (optimizer, "adam_weight_decay")]
    for layer in walk.all_layers(model):
        found.append((layer, "activity_regularizer"))
        if isinstance(layer, ContractivePenalty | TiedModel):
            found.append((layer, "strength"))
    return [entry for entry in found if _in_force(getattr(*entry, None))]


def _in_force(setting: Any) -> bool:
    return setting != 0 if checks.is_number(setting) else setting is not None


def _multiplied(gate: Tensor, setting: Any) -> Any:
    def penalty(x: Any) -> Tensor:
        value = ops.convert_to_tensor(setting(x))
        return value * ops.cast(gate, value.dtype)

    return penalty if callable(setting) else gate * setting


class _GatedFunction:
    """A model's `train_function` or `test_function` for the length of one `fit`.

    Only a call that the callback has announced is gated, and any other goes to the
    model's own function. So it does no harm if an error keeps it from being removed.

    Args:
        model: The compiled model.
        kind: `"train"` or `"test"`.
        gate: Gives the factor from the arguments of the step.
    """

    def __init__(
        self, model: keras.Model, kind: str, gate: Callable[..., Tensor]
    ) -> None:
        self._model, self._kind, self._gate = model, kind, gate
        self._name = f"{kind}_function"
        self._plain: Any = None
        self._gated: Any = None
        self._announced: Any = None

    def _caller(self) -> tuple[int, Any]:
        """The thread, and the `fit`: each has a history of its own."""
        return threading.get_ident(), getattr(self._model, "history", None)

    def announce_call(self) -> None:
        current = getattr(self._model, self._name)
        # At the first step, and if a callback has compiled the model again.
        if current is not self:
            if isinstance(current, _GatedFunction):
                if current._announced == self._caller():
                    raise ValueError("`fit` takes only one RegularizationWindow.")
                current = current._plain
            if current is not self._plain:
                self._plain, self._gated = current, self._make()
            setattr(self._model, self._name, self)
        self._announced = self._caller()

    def remove(self) -> None:
        if getattr(self._model, self._name) is self:
            setattr(self._model, self._name, self._plain)

    def __call__(self, *arguments: Any) -> Any:
        if self._announced != self._caller():
            return self._plain(*arguments)
        self._announced = None
        return self._gated(*arguments)

    def _make(self) -> Callable[..., Any]:
        with overrides.intercepted(self._model, self._step, f"{self._kind}_step"):
            getattr(self._model, f"make_{self._name}")(force=True)
        return getattr(self._model, self._name)

    def _step(self, step: Callable[..., Any], *arguments: Any) -> Any:
        """Runs whenever the step's Python does: for a compiled one, while tracing."""
        multiply = functools.partial(_multiplied, self._gate(*arguments))
        with contextlib.ExitStack() as stack:
            for owner, name in _settings(self._model):
                stack.enter_context(overrides.changed(owner, name, multiply))
            stack.enter_context(tensorflow_glue.overrides_in_merge_calls())
            return step(*arguments)
