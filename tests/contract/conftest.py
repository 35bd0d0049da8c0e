"""Point 11: no call in any test of this suite changes a process-wide setting."""

import os
import sys
import warnings

import keras
import numpy as np
import pytest
import tensorflow as tf


def settings():
    return {
        "dtype policy": keras.config.dtype_policy().name,
        "floatx": keras.config.floatx(),
        "epsilon": keras.config.epsilon(),
        "data format": keras.config.image_data_format(),
        "progress bars": keras.config.is_interactive_logging_enabled(),
        "eager functions": tf.config.functions_run_eagerly(),
        "XLA": tf.config.optimizer.get_jit(),
        "soft placement": tf.config.get_soft_device_placement(),
        "TensorFlow's seed": tf.compat.v1.get_seed(None)[0],
        "NumPy's errors": np.geterr(),
        "NumPy's printing": np.get_printoptions(),
        "working directory": os.getcwd(),
        "environment": dict(os.environ),
        "warning filters": list(warnings.filters),
    }


@pytest.hookimpl(wrapper=True, trylast=True)
def pytest_pyfunc_call():
    before, modules = settings(), len(sys.modules)
    result = yield
    after = settings()
    if len(sys.modules) > modules:
        # Other libraries set these when they are first imported.
        for name in ("environment", "warning filters"):
            after[name] = before[name]
    assert [name for name in before if after[name] != before[name]] == []
    return result
