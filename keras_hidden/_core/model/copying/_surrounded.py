"""A layer with others before and after it, where there is room for one layer only."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Self

import keras

from keras_hidden._core.model.layer_kinds import StandsIn
from keras_hidden._core.typing import Layer, Shape, Tensor


class Insertion(NamedTuple):
    """New layers around one. They keep the shape of its first input, and its output.

    Attributes:
        before: The layers that its input passes.
        after: The layers that its output passes.
        is_shared: Whether all else that reads that input in a plain graph, such as a
            shortcut, gets the new one too.
    """

    before: Sequence[Layer] = ()
    after: Sequence[Layer] = ()
    is_shared: bool = False


@keras.saving.register_keras_serializable(package="keras_hidden")
class Surrounded(StandsIn):
    """Runs `before`, `layer` and `after`. Further arguments go to `layer`."""

    def __init__(
        self,
        layer: Layer,
        before: Sequence[Layer] = (),
        after: Sequence[Layer] = (),
        **kwargs: Any,
    ) -> None:
        super().__init__(layer, **{**kwargs, "autocast": False})
        self.before, self.after = list(before), list(after)
        self.supports_masking = layer.supports_masking

    def __getattr__(self, name: str) -> Any:
        # The class that holds it may read the layer's settings, such as `units`.
        if self._is_forwarded(name) and name not in ("before", "after"):
            return getattr(self.layer, name)
        return self._own_attribute(name)

    def build(self, input_shape: Shape) -> None:
        for part in [*self.before, self.layer]:
            if not part.built:
                part.build(input_shape)
        for part in self.after:
            if not part.built:
                part.build(self.layer.compute_output_shape(input_shape))

    def call(
        self, inputs: Tensor, mask: Any = None, training: Any = None, **kwargs: Any
    ) -> Any:
        # The layers inherit `training`. Passed on, it would leak to later layers.
        for part in self.before:
            inputs = part(inputs)
        if mask is not None and "mask" in self.layer.call_signature_parameters:
            kwargs["mask"] = mask
        outputs = self.layer(inputs, **kwargs)
        for part in self.after:
            outputs = part(outputs)
        return outputs

    def compute_mask(self, inputs: Tensor, previous_mask: Any = None) -> Any:
        return self.layer.compute_mask(inputs, previous_mask)

    def compute_output_shape(self, input_shape: Shape) -> Any:
        return self.layer.compute_output_shape(input_shape)

    def get_config(self) -> dict[str, Any]:
        around = {"before": list(self.before), "after": list(self.after)}
        return {**super().get_config(), **keras.saving.serialize_keras_object(around)}

    @classmethod
    def from_config(cls, config: dict[str, Any], custom_objects: Any = None) -> Self:
        held = {key: config[key] for key in ("layer", "before", "after")}
        held = keras.saving.deserialize_keras_object(held, custom_objects)
        return cls(**{**config, **held})
