"""The kinds of our layers and models that other packages must recognize."""

from typing import Any

import keras
import numpy as np

from keras_hidden._core.model import overrides
from keras_hidden._core.typing import Layer


class WrapsKernels(keras.layers.Wrapper):
    """Runs its `layer` with kernels computed from the stored ones."""


def nest(layer: keras.Layer) -> list[Any]:
    """`layer` and the wrappers in it, from the inside out; empty for a plain layer."""
    return [*nest(layer.layer), layer] if isinstance(layer, WrapsKernels) else []


def unwrap(layer: keras.Layer) -> keras.Layer:
    """The plain layer inside any number of kernel wrappers."""
    return unwrap(layer.layer) if isinstance(layer, WrapsKernels) else layer


class KeepsBatchStatistics:
    """Normalizes by the batch in training, and by moving averages at inference."""

    _force_batch_statistics = False

    def _uses_batch_statistics(self) -> bool:
        return True

    def _moving_statistics(self) -> list[keras.Variable]:
        raise NotImplementedError


def uses_batch_statistics(layer: Layer) -> bool:
    if isinstance(layer, KeepsBatchStatistics):
        return layer._uses_batch_statistics()
    return isinstance(layer, keras.layers.BatchNormalization)


def moving_statistics(layer: Layer) -> list[keras.Variable]:
    if isinstance(layer, KeepsBatchStatistics):
        return list(layer._moving_statistics())
    variables = [layer.moving_mean, layer.moving_variance]
    if layer.renorm:
        variables += [layer.moving_stddev, layer.renorm_mean, layer.renorm_stddev]
    return variables


def normalizing_by_batch(layer: Layer) -> list[overrides.Override]:
    """Has a layer use the batch's statistics while all else is in inference mode."""
    if isinstance(layer, KeepsBatchStatistics):
        return [overrides.replaced(layer, "_force_batch_statistics", True)]

    def in_training(call: Any, *args: Any, **kwargs: Any) -> Any:
        # Past `__call__`, which would leak the flag to all later layers.
        return call(*args, **{**kwargs, "training": True})

    # These limits turn `renorm=True` into plain batch normalization.
    limits = {"rmin": 1.0, "rmax": 1.0, "dmax": 0.0}
    return [
        overrides.intercepted(layer, in_training),
        overrides.replaced(layer, "renorm_clipping", limits),
    ]


def has_seen_data(layer: Layer) -> bool:
    """Whether the statistics of a `BatchNormalization` have moved."""
    return bool(np.any(layer.moving_mean.numpy()))


class TrainsModel:
    """Has a loss of its own, but puts out what its `model` does."""

    model: keras.Model


class CombinesModels:
    """Puts out the mean probabilities, votes or values of several models."""

    def _first_member(self) -> tuple[keras.Model, Any]:
        """One of them, and the `outputs` argument that says what it puts out."""
        raise NotImplementedError
