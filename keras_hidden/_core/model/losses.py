"""What a compiled loss takes a model's outputs for, and losses per example."""

import dataclasses
from collections.abc import Sequence
from typing import Any

import keras
from keras import ops, tree

from keras_hidden._core.typing import Tensor

# Keras's floor for a probability under a logarithm.
_FLOOR = 1e-7
# Keras's classes. The function of each has the same name, but for case and "_".
_FAMILIES = {
    "CategoricalCrossentropy": "categorical",
    "CategoricalFocalCrossentropy": "categorical",
    "CategoricalGeneralizedCrossEntropy": "categorical",
    "SparseCategoricalCrossentropy": "categorical",
    "BinaryCrossentropy": "binary",
    "BinaryFocalCrossentropy": "binary",
    "Hinge": "margin",
    "SquaredHinge": "margin",
    "CategoricalHinge": "margin",
    "MeanSquaredError": "regression",
    "MeanAbsoluteError": "regression",
    "MeanAbsolutePercentageError": "regression",
    "MeanSquaredLogarithmicError": "regression",
    "Huber": "regression",
    "LogCosh": "regression",
    "Poisson": "regression",
}
_BY_NAME = {name.lower(): name for name in _FAMILIES} | {
    "bce": "BinaryCrossentropy",
    "mse": "MeanSquaredError",
    "mae": "MeanAbsoluteError",
    "mape": "MeanAbsolutePercentageError",
    "msle": "MeanSquaredLogarithmicError",
}


@dataclasses.dataclass(frozen=True)
class Loss:
    """A known loss: the name of its class in Keras, and the options it was given."""

    class_name: str
    config: dict[str, Any]

    @property
    def family(self) -> str:
        """`"categorical"`, `"binary"`, `"margin"` (scores) or `"regression"`."""
        return _FAMILIES[self.class_name]

    @property
    def takes_ids(self) -> bool:
        return self.class_name == "SparseCategoricalCrossentropy"


def describe_loss(loss: Any) -> Loss | None:
    """From a name, a function or an instance, also of a subclass."""
    for candidate in (loss, *type(loss).__mro__):
        name = getattr(candidate, "__name__", candidate)
        if isinstance(name, str) and (key := name.lower().replace("_", "")) in _BY_NAME:
            config = loss.get_config() if isinstance(loss, keras.Loss) else {}
            return Loss(_BY_NAME[key], config)
    return None


def example_losses(loss: Any, labels: Tensor, result: Tensor) -> Tensor:
    """What a compiled `loss` gives for each example, without weights or penalties."""
    if len(tree.flatten(loss)) != 1 or loss is None or tree.is_nested(result):
        raise ValueError("The model must have one output, and be compiled with a loss.")
    function = keras.losses.get(tree.flatten(loss)[0])
    labels, result = ops.cast(labels, "float32"), ops.cast(result, "float32")
    if result.shape[-1] == 1 and len(labels.shape) < len(result.shape):
        labels = labels[..., None]
    losses = getattr(function, "call", function)(labels, result)
    if not len(losses.shape):
        raise ValueError(f"The loss must give a value for each example: {loss!r}")
    return ops.mean(losses, tuple(range(1, len(losses.shape))))


def jensen_shannon(views: Sequence[Tensor], axis: int = -1) -> Tensor:
    """The mean Kullback-Leibler divergence of probabilities from their mean."""

    def log(p: Tensor) -> Tensor:
        return ops.log(ops.clip(p, _FLOOR, 1))

    log_mean = log(sum(views) / len(views))
    total = sum(ops.sum(p * (log(p) - log_mean), axis) for p in views)
    return ops.maximum(total / len(views), 0)
