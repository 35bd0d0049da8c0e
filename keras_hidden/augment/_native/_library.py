"""Loads the native kernels, or records why they cannot be had."""

import functools
import importlib.util
from typing import Any, NamedTuple

from keras_hidden._core.lazy import has_tensorflow, tf


class Library(NamedTuple):
    """The ops' Python functions, or `None` and the reason."""

    ops: Any = None
    problem: str = ""


@functools.cache
def load() -> Library:
    spec = importlib.util.find_spec(f"{__package__}.kernels")
    if spec is None:
        return Library(
            problem="the native kernels were not built when keras_hidden was "
            "installed. They need GCC or Clang; `pip install -v` shows what the "
            "compiler said"
        )
    try:
        importlib.import_module("tensorflow")
    except ImportError as error:
        return Library(problem=f"the native kernels need TensorFlow: {error}")
    try:
        ops = tf.load_op_library(spec.origin)
    except tf.errors.OpError as error:
        return Library(problem=f"the native kernels cannot be loaded: {error.message}")
    if not hasattr(ops, "keras_hidden_crop"):
        return Library(problem="the native kernels do not fit this TensorFlow")
    return Library(ops)


# A worker of a tf.data service must know the ops, and calls nothing of ours.
if has_tensorflow():
    load()
