"""Confines weight decay and penalties to a span of training."""

import contextlib
import functools
import math
from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, compat
from keras_hidden._core.typing import Tensor
from keras_hidden.callbacks import _gating

_NEVER = 2**31 - 1
_NO_UPDATES = (
    "RegularizationWindow counts the updates of `model.optimizer`, which makes none. "
    "Pass an optimizer to `compile`, and use it in a custom `train_step`."
)


class RegularizationWindow(keras.callbacks.Callback):
    """Applies weight decay and penalties only while `start <= t < end`.

    It confines the optimizer's `weight_decay`, every layer's weight and activity
    regularizers, `ContractivePenalty` and `TiedModel`. Dropout, constraints and other
    losses from `add_loss` stay on.

    The compiled step reads `t` from the optimizer's count of updates, as a learning
    rate schedule does. So a later `fit` goes on where the last one stopped, also
    after saving and loading, and a new optimizer starts again unless `fit` is given
    an `initial_epoch`. The model and the optimizer keep their settings: they are
    saved whole, and a `fit` without this callback regularizes throughout.

    Each epoch logs `regularized`: 1 if its last update lay in the window, else 0.
    Its `val_loss` includes the penalties only in the first case.

    Args:
        start: The first epoch or step in the window, counted from 0.
        end: The first one after the window, or `None` to leave it open.
        unit: `"epoch"`, which may be fractional, or `"step"` for optimizer updates.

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
        self.start = check("start", start, 0)
        self.end = None if end is None else check("end", end, 0)
        if self.end is not None and self.end <= self.start:
            raise checks.invalid("end", f"above `start`, which is {start}", end)
        if self.end is None and self.start == 0:
            fix = "A window from 0 without an end would change nothing."
            raise checks.invalid("end", "given, unless `start` is", end, fix)
        self._bounds: tuple[int, int] | None = None
        self._is_open = True
        self._traced_for: Any = None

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
            self._training = _gating.GatedFunction(model, "train", self._gate)
            self._validation = _gating.GatedFunction(model, "test", lambda *_: 0.0)

    def _updates(self) -> int:
        return int(ops.convert_to_numpy(self.model.optimizer.iterations))

    def _find_bounds(self, epoch: int) -> tuple[int, int]:
        """The window in the optimizer's own count."""
        model, updates = self.model, self._updates()
        optimizer = getattr(model.optimizer, "inner_optimizer", model.optimizer)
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
        scope: Callable[[], Any] = contextlib.nullcontext
        if keras.backend.backend() == "jax":
            # There the step takes `(state, data)`, and variables hold no values.
            state = compat.optimizer_values(arguments[0])
            values = list(zip(optimizer.variables, state, strict=True))
            scope = functools.partial(keras.StatelessScope, values)
        with scope():
            updates = ops.convert_to_tensor(optimizer.iterations)
        first, last = self._bounds
        return ops.cast((updates >= first) & (updates < last), keras.config.floatx())

    def on_train_batch_begin(self, batch: int, logs: Any = None) -> None:
        if not self._is_checked and self._trainer.built:
            self._is_checked = True
            self._check_for_penalties()
        self._training.announce_call()

    def _check_for_penalties(self) -> None:
        if not _gating.settings(self._trainer):
            raise ValueError(
                "RegularizationWindow found nothing to confine. Give the optimizer a "
                "`weight_decay`, or a layer that is not frozen a `kernel_regularizer`."
            )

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
