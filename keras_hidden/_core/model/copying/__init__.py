"""Copies a model or a layer, perhaps with layers swapped, added or penalized.

A plain graph is put together again from copies of its layers. Any other layer or model
is made again from its config, and the layers that it then holds are edited in place.
Those edits are saved with it; see `_edits.py`. One without a usable config is copied
attribute by attribute.
"""

from keras_hidden._core.model.copying._comparing import build_like
from keras_hidden._core.model.copying._copier import Swap, copy, uncompiled
from keras_hidden._core.model.copying._edits import is_edited
from keras_hidden._core.model.copying._remaking import (
    custom_objects,
    float_policy,
    fresh,
    input_shape,
    settings,
)
from keras_hidden._core.model.copying._surrounded import Insertion

__all__ = [
    "Insertion",
    "Swap",
    "build_like",
    "copy",
    "custom_objects",
    "float_policy",
    "fresh",
    "input_shape",
    "is_edited",
    "settings",
    "uncompiled",
]
