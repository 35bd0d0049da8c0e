"""TensorFlow, imported when it is first used. Other backends need it for tf.data only.

A module that names its types in annotations defers those too, by
`from __future__ import annotations`.
"""

import importlib
import sys
from typing import TYPE_CHECKING, Any


class _TensorFlow:
    def __getattr__(self, name: str) -> Any:
        if name.startswith("__") and name != "__internal__":
            raise AttributeError(name)  # Tools such as doctest probe for these.
        return getattr(importlib.import_module("tensorflow"), name)


if TYPE_CHECKING:
    import tensorflow as tf
else:
    tf = _TensorFlow()


def has_tensorflow() -> bool:
    """Whether it has been imported. If not, none of its tensors or graphs exist."""
    return sys.modules.get("tensorflow") is not None
