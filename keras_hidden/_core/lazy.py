"""Imports the optional dependencies, and TensorFlow, when they are first used.

A module that names TensorFlow's types needs `from __future__ import annotations`.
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


def require(module: str, extra: str, purpose: str) -> Any:
    """Imports `module`, or says which extra of this package brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise ImportError(
            f"{purpose} needs {module.partition('.')[0]}, which the `{extra}` extra "
            f'installs. In a clone of keras_hidden, run: pip install ".[{extra}]"'
        ) from error
