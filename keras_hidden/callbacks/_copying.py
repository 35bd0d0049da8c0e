"""What becomes of a callback under `copy.deepcopy` and `pickle`.

Tuners copy the callbacks for each trial, but not the streams and layers that these act
on. So a copy finds the same ones again, as long as it is in the same process.
"""

import uuid
import weakref
from typing import Any, Self

import keras

from keras_hidden._core.model import walk

_REFERRED_TO: weakref.WeakValueDictionary[str, Any] = weakref.WeakValueDictionary()


class Reference:
    """Its copy is `target` itself, or `stand_in` in a process that lacks it."""

    def __init__(self, target: Any, stand_in: Any = None) -> None:
        self._key, self._stand_in = uuid.uuid4().hex, stand_in
        if target is not None:
            _REFERRED_TO[self._key] = target

    def __reduce__(self) -> tuple[Any, ...]:
        return _look_up, (self._key, self._stand_in)


def _look_up(key: str, stand_in: Any) -> Any:
    return _REFERRED_TO.get(key, stand_in)


def same_layers(selection: walk.Selection) -> Any:
    """A `layers=` argument for a copy. In another process, layers go by their names."""
    if isinstance(selection, list | tuple):
        return list(map(same_layers, selection))
    if isinstance(selection, keras.Layer):
        return Reference(selection, selection.name)
    return selection


class Copyable(keras.callbacks.Callback):
    """A callback whose copies leave out the model, which each `fit` gives anew."""

    def _in_copies(self) -> dict[str, Any]:
        """The attributes that a copy gets in place of this callback's."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        unused = vars(keras.callbacks.Callback())
        return vars(self) | unused | self._in_copies()

    def __copy__(self) -> Self:
        # A shallow copy would not turn each `Reference` into its target.
        copy = object.__new__(type(self))
        copy.__dict__ = dict(vars(self))
        return copy
