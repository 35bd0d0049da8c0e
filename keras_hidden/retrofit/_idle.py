"""Warns where the way a model trains would leave a retrofit without effect."""

import dis
import inspect
import itertools
import types
import warnings
from collections.abc import Iterator, Sequence
from typing import Any

import keras

from keras_hidden._core import compat
from keras_hidden._core.model import parts, tasks, walk
from keras_hidden._core.typing import Layer


def _words(code: types.CodeType) -> Iterator[Any]:
    """The attributes and keywords that a function uses."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _words(constant)
        else:
            yield from constant if isinstance(constant, tuple) else [constant]


def _is_only_the_module(function: types.FunctionType) -> bool:
    """Whether each `losses` in it is that of `keras.losses`."""
    steps = list(dis.get_instructions(function))
    owners = [a.argval for a, b in itertools.pairwise(steps) if b.argval == "losses"]
    return bool(owners) and set(owners) == {"keras"}


def _never_mentions(model: keras.Model, method: str, words: set[str]) -> bool:
    """Whether a method of the user's lacks these, as do the methods that it uses."""
    if not (parts.is_foreign(model) and tasks.has_own(model, method)):
        return False
    seen, waiting = set[str](), [method]
    while waiting:
        function = inspect.unwrap(getattr(type(model), waiting.pop()))
        if not inspect.isfunction(function):
            return False
        found = {word for word in _words(function.__code__) if isinstance(word, str)}
        if "losses" in found and _is_only_the_module(function):
            found.remove("losses")
        # With its own name, it hands on to Keras's.
        if not found.isdisjoint({*words, method}):
            return False
        own = {x for x in found - seen if not hasattr(keras.Model, x)}
        waiting += [x for x in own if inspect.isfunction(getattr(type(model), x, None))]
        seen |= found
    return True


def warn_if_penalties_are_ignored(model: keras.Model) -> None:
    for method in ("train_step", "compute_loss"):
        if _never_mentions(model, method, {"losses", "compute_loss"}):
            warnings.warn(
                f"The `{method}` of {type(model).__name__} does not seem to add "
                "`self.losses` to its loss, and without that a penalty does nothing. "
                "Add `sum(self.losses)` there.",
                stacklevel=3,
            )


def warn_if_never_training(model: keras.Model, changed: Sequence[Layer]) -> None:
    """For layers that act only when they are called with `training=True`."""
    if _never_mentions(model, "train_step", {"training"}):
        warnings.warn(
            f"The `train_step` of {type(model).__name__} does not seem to pass "
            "`training=True` to the layers that it calls. Without that, dropout is off "
            "and batch normalization ignores the batch. Pass it there.",
            stacklevel=3,
        )
    if tasks.lacks_training_mode(model):
        warnings.warn(
            f"The `call` of {type(model).__name__} has no `training` argument, so "
            "`fit` runs it as in inference: dropout is off and batch normalization "
            "ignores the batch. Add `training=None` to its arguments.",
            stacklevel=3,
        )
    ids = set(map(id, changed))
    for layer in walk.all_layers(model)[1:]:
        calls = compat.symbolic_calls(layer)
        is_off = calls and all(call.get("training") is False for call in calls)
        if is_off and ids & set(map(id, walk.all_layers(layer))):
            warnings.warn(
                f"The model calls {layer.name!r} with `training=False`, so the new "
                "layers in it never run in training mode. Leave that argument out, and "
                "keep its statistics with `kh.retrofit.freeze_batch_norm`.",
                stacklevel=3,
            )
