"""Chooses between the two forms of the policy kernels, which give the same pixels."""

import os

import keras
import tensorflow as tf

from keras_hidden._core import checks, tensorflow_glue

VARIABLE = "KERAS_HIDDEN_KERNELS"


def _has_accelerator() -> bool:
    if keras.backend.backend() == "jax":
        import jax

        return jax.default_backend() != "cpu"
    return any(
        device.device_type != "CPU" for device in tf.config.get_visible_devices()
    )


def is_batched(in_model: bool) -> bool:
    """Whether to compute every op on the whole batch, not each on its own images.

    A model runs on an accelerator if there is one, and tf.data always on the CPU,
    even where it maps a model.
    """
    form = os.environ.get(VARIABLE) or "auto"
    if checks.choice(VARIABLE, form, ("auto", "batched", "looped")) == "auto":
        return in_model and _has_accelerator() and not tensorflow_glue.in_dataset()
    return form == "batched"
