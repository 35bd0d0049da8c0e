"""The kinds of layers and models that several packages must recognize."""

import inspect
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model import overrides
from keras_hidden._core.typing import Layer, Tensor

# Keras's own.
STOCK_DROPOUT = (
    keras.layers.Dropout,
    keras.layers.GaussianDropout,
    keras.layers.AlphaDropout,
)
MULTI_HEAD = (keras.layers.MultiHeadAttention, keras.layers.GroupQueryAttention)


class StandsIn(keras.layers.Wrapper):
    """Takes the place of its `layer` in classes that may read that one's attributes."""

    def _own_attribute(self, name: str) -> Any:
        """For a `__getattr__`. On PyTorch, the base's is what finds the sublayers."""
        base: Any = keras.layers.Wrapper
        return getattr(base, "__getattr__", base.__getattribute__)(self, name)

    def _is_forwarded(self, name: str) -> bool:
        is_own = name == "layer" or hasattr(type(self), name) or name in vars(self)
        return not (is_own or name.startswith("_")) and hasattr(self, "layer")


class WrapsKernels(StandsIn):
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


def takes_training(layer: Layer) -> bool:
    return "training" in inspect.signature(layer.call).parameters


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


class DropRate(keras.layers.Layer):
    """A base for layers that drop at a rate held in a weight.

    A Python rate would freeze when the step is traced. The schedule's progress is
    held in weights too, so that it is saved with the model.

    Attributes:
        current_rate: The weight with the rate in force.
    """

    _force_dropout = False

    def __init__(self, rate: float, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self._rate = checks.rate("rate", rate)
        self.current_rate = self._add_scalar("current_rate", self._rate, "float32")
        self._steps = self._add_scalar("steps", 0, "int")
        self._gamma = self._add_scalar("gamma", 0.0, "float32")

    def _add_scalar(self, name: str, value: float, dtype: str) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=(),
            initializer=keras.initializers.Constant(value),
            dtype=dtype,
            trainable=False,
            autocast=False,
            aggregation="only_first_replica",
        )

    @property
    def rate(self) -> float:
        """The rate without a schedule, and the one that a curriculum heads for."""
        return self._rate

    @rate.setter
    def rate(self, value: float) -> None:
        self._rate = checks.rate("rate", value)
        self.current_rate.assign(self._rate)

    def _drops(self, training: bool | None) -> bool:
        return bool(training) or self._force_dropout

    def _rate_tensor(self) -> Tensor:
        return ops.convert_to_tensor(self.current_rate)

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self._rate}


DROPOUT = (*STOCK_DROPOUT, DropRate)


def dropping(layer: DropRate) -> overrides.Override:
    """Has a layer drop while all else is in inference mode."""
    return overrides.replaced(layer, "_force_dropout", True)


def schedule_weights(layer: DropRate) -> tuple[keras.Variable, keras.Variable]:
    """The training steps under a schedule, and a curriculum's speed; 0 without one."""
    return layer._steps, layer._gamma


class TrainsModel:
    """Has a loss of its own, but puts out what its `model` does."""

    model: keras.Model


class CombinesModels:
    """Puts out the mean probabilities, votes or values of several models."""

    def _first_member(self) -> tuple[keras.Model, Any]:
        """One of them, and the `outputs` argument that says what it puts out."""
        raise NotImplementedError
