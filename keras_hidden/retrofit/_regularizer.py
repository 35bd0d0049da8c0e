"""Adds a penalty to the kernels of a built model."""

from collections.abc import Callable, Sequence
from typing import Any, Self

import keras

from keras_hidden._core import checks
from keras_hidden._core.model import copying, parts, walk
from keras_hidden._core.model.copying import Swap, fresh
from keras_hidden._core.model.layer_kinds import unwrap
from keras_hidden._core.typing import Layer, Tensor
from keras_hidden.retrofit import _idle, _selection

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
        if own:
            changes["cell"] = {**cell, "config": cell["config"] | own}
    return changes


def add_regularizer(
    model: keras.Model,
    regularizer: Any,
    where: walk.Selection = None,
    *,
    layers: walk.Selection = None,
) -> keras.Model:
    """Gives a copy whose kernels have a penalty, on top of any that they had.

    Setting `kernel_regularizer` on a built layer, by contrast, does nothing.

    Args:
        model: As for `replace_dropout`.
        regularizer: Whatever `kernel_regularizer=` takes.
        layers: By default, the dense, convolution, recurrent and attention layers that
            are not frozen. It can also select embeddings.
        where: Another name for `layers`.

    Example:
        >>> dense = keras.layers.Dense(2, kernel_initializer="ones")
        >>> model = keras.Sequential([keras.Input((4,)), dense])
        >>> model = kh.retrofit.add_regularizer(model, keras.regularizers.L2(0.5))
        >>> float(*model.losses)
        4.0
    """
    where = _selection.either(layers, where)
    if regularizer is None or checks.is_number(regularizer):
        fix = "For weight decay, pass `keras.regularizers.L2(1e-4)`."
        raise checks.invalid("regularizer", "a Keras regularizer", regularizer, fix)
    regularizer = keras.regularizers.get(regularizer)
    added = keras.regularizers.serialize(regularizer)
    kernels = _KERNELS if where is None else (*_KERNELS, "embeddings")
    keys = [f"{name}_regularizer" for name in kernels]

    def takes_it_as_argument(layer: Layer) -> bool:
        inside = walk.all_layers(unwrap(layer))
        # Another class need not pass its argument on to each layer in it.
        is_known = len(inside) == 1 or not any(map(parts.is_foreign, inside))
        if not layer.weights or isinstance(layer, keras.Model) or not is_known:
            return False
        try:
            config = unwrap(layer).get_config()
        except NotImplementedError:
            return False
        return not copying.is_edited(layer) and bool(_changes(config, keys, added))

    def penalized(layer: Layer) -> Swap:
        if any(part.quantization_mode for part in walk.all_layers(layer)):
            raise ValueError(
                f"Layer {layer.name!r} is quantized, so a penalty cannot reach its "
                "kernel. Add it before `quantize`, or leave it out with `layers=`."
            )
        changes = _changes(unwrap(layer).get_config(), keys, added)
        return Swap(fresh(layer, [regularizer], **changes), layer)

    found = _selection.find(
        model, where, takes_it_as_argument, resists=_selection.own_matrices
    )
    # No argument leads to a matrix of the user's own, so the weight itself is told.
    penalties = {
        id(weight): RegularizerSum([weight.regularizer, regularizer])
        if weight.regularizer
        else regularizer
        for layer in found.missed
        for weight in _selection.own_matrices(layer)
    }
    reached = found._replace(chosen=found.chosen + found.missed, missed=[])
    _selection.report(reached, where, "layer with a kernel")
    _idle.warn_if_penalties_are_ignored(model)
    return copying.copy(model, found.chosen, penalized, penalties=penalties)
