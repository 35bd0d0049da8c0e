"""Reads the values of a backend's tensor."""

from typing import Any

import keras
import numpy as np


def as_array(value: Any) -> np.ndarray:
    """Without a copy, where the backend allows that."""
    # PyTorch keeps NumPy from a tensor that has a gradient.
    is_torch = keras.backend.backend() == "torch" and keras.ops.is_tensor(value)
    return keras.ops.convert_to_numpy(value) if is_torch else np.asarray(value)
