"""Type aliases."""

from typing import Any, TypeAlias

import keras

# A tensor of the active Keras backend. The backends share no base class.
Tensor: TypeAlias = Any
Shape: TypeAlias = tuple[int | None, ...]
Layer: TypeAlias = keras.layers.Layer
