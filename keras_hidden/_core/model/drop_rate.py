"""The state of a layer whose drop rate callbacks can move."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model import overrides
from keras_hidden._core.typing import Tensor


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


def dropping(layer: DropRate) -> overrides.Override:
    """Has a layer drop while all else is in inference mode."""
    return overrides.replaced(layer, "_force_dropout", True)


def schedule_weights(layer: DropRate) -> tuple[keras.Variable, keras.Variable]:
    """The training steps under a schedule, and a curriculum's speed; 0 without one."""
    return layer._steps, layer._gamma
