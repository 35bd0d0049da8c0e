"""Loads the native kernels, or records why they cannot be had.

It happens on import: a worker of a tf.data service must know the ops, and calls
nothing of ours.
"""

import importlib.util
from typing import Any

import tensorflow as tf


def _load() -> tuple[Any, str]:
    spec = importlib.util.find_spec(f"{__package__}.kernels")
    if spec is None:
        return None, (
            "the native kernels were not built when keras_hidden was installed. They "
            "need GCC or Clang; `pip install -v` shows what the compiler said"
        )
    try:
        library = tf.load_op_library(spec.origin)
    except tf.errors.OpError as error:
        return None, f"the native kernels cannot be loaded: {error.message}"
    if not all(hasattr(library, name) for name in ("keras_hidden_crop", "_execute")):
        return None, "the native kernels do not fit this release of TensorFlow"
    return library, ""


# The ops' Python functions, or `None` and the reason.
OPS, PROBLEM = _load()


def is_recording() -> bool:
    """Whether a gradient tape or a forward accumulator is active.

    No public call tells. This is the test that every op's generated function makes.
    """
    return OPS._execute.must_record_gradient()
