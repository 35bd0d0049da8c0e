"""One step of gradient descent, for the wrappers with a `train_step` of their own."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import tensorflow as tf

from keras_hidden._core import tensorflow_glue
from keras_hidden._core.typing import Tensor


def descend(
    optimizer: keras.Optimizer,
    weights: Sequence[keras.Variable],
    objective: Callable[[], tuple[Tensor, Any]],
) -> tuple[Tensor, Any]:
    """Changes `weights` alone. `objective` gives this replica's mean loss, and more."""
    with tf.GradientTape() as tape:
        loss, more = objective()
        scaled = optimizer.scale_loss(loss / tensorflow_glue.replicas())
    if weights:
        optimizer.apply(tape.gradient(scaled, weights), weights)
    return loss, more
