"""Adds a penalty to the kernels of a built model."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras

from keras_hidden._core import checks
from keras_hidden._core.model import walk
from keras_hidden._core.model.copying import fresh
from keras_hidden._core.model.walk import Layer
from keras_hidden._core.typing import Tensor
from keras_hidden.layers._wrappers._kernel_wrapper import unwrap
from keras_hidden.retrofit import _model_copy
from keras_hidden.retrofit._model_copy import Swap

_KERNELS = ("kernel", "recurrent", "depthwise", "pointwise")


@keras.saving.register_keras_serializable(package="keras_hidden")
class RegularizerSum(keras.Regularizer):
    def __init__(self, parts: Sequence[Callable[[Tensor], Tensor]]) -> None:
        self.parts = list(parts)

    def __call__(self, weight: Tensor) -> Tensor:
        return sum(part(weight) for part in self.parts)

    def get_config(self) -> dict[str, Any]:
        return {"parts": list(map(keras.regularizers.serialize, self.parts))}

    @classmethod
    def from_config(cls, config: dict[str, Any]) -> Self:
        return cls(list(map(keras.regularizers.get, config["parts"])))


def _changes(config: dict[str, Any], keys: list[str], added: Any) -> dict[str, Any]:
    """What to put into a layer's config, or into that of its cell."""
    changes = {}
    for key in set(keys) & set(config):
        changes[key] = added
        if config[key] is not None:
            both = keras.regularizers.serialize(RegularizerSum([]))
            changes[key] = {**both, "config": {"parts": [config[key], added]}}
    if isinstance(cell := config.get("cell"), dict):
        own = _changes(cell["config"], keys, added)
        changes |= {"cell": {**cell, "config": cell["config"] | own}} if own else {}
    return changes


def add_regularizer(
    model: keras.Model, regularizer: Any, where: walk.Selection = None
) -> keras.Model:
    """Gives a copy whose kernels have a penalty, on top of any that they had.

    Setting `kernel_regularizer` on a built layer, by contrast, does nothing.

    Args:
        model: As for `replace_dropout`.
        regularizer: Whatever `kernel_regularizer=` takes.
        where: By default, the dense, convolution, recurrent and attention layers that
            are not frozen. It can also select embeddings.

    Example:
        >>> dense = keras.layers.Dense(2, kernel_initializer="ones")
        >>> model = keras.Sequential([keras.Input((4,)), dense])
        >>> model = kh.retrofit.add_regularizer(model, keras.regularizers.L2(0.5))
        >>> float(*model.losses)
        4.0
    """
    if regularizer is None or checks.is_number(regularizer):
        fix = "For weight decay, pass `keras.regularizers.L2(1e-4)`."
        raise checks.invalid("regularizer", "a Keras regularizer", regularizer, fix)
    regularizer = keras.regularizers.get(regularizer)
    added = keras.regularizers.serialize(regularizer)
    keys = [f"{name}_regularizer" for name in _KERNELS + ("embeddings",) * bool(where)]

    def fits(layer: Layer) -> bool:
        is_plain = layer.weights and not _model_copy.has_graph(layer)
        return bool(is_plain and _changes(unwrap(layer).get_config(), keys, added))

    def penalized(layer: Layer) -> Swap:
        changes = _changes(unwrap(layer).get_config(), keys, added)
        return Swap(fresh(layer, [regularizer], **changes), layer)

    chosen = _model_copy.choose(model, where, fits, "layer with a kernel")
    return _model_copy.copy(model, chosen, penalized)
