"""Keras's two simple attention layers, with dropout that a callback can move."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core.typing import Tensor
from keras_hidden.layers import ScheduledDropout


class _Scheduled(keras.layers.Attention):
    """Takes the dropout of the attention weights out of the stock layer."""

    def __init__(self, *, rate: float, seed: int | None = None, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.drop = ScheduledDropout(rate, seed=seed, dtype=self.dtype_policy)

    def call(
        self,
        inputs: list[Tensor],
        mask: Any = None,
        training: bool = False,
        return_attention_scores: bool = False,
        use_causal_mask: bool = False,
    ) -> Any:
        _, weights = super().call(inputs, mask, False, True, use_causal_mask)
        weights = self.drop(weights)
        outputs = ops.matmul(weights, inputs[1])
        if mask and mask[0] is not None:
            outputs *= ops.cast(ops.expand_dims(mask[0], -1), outputs.dtype)
        return (outputs, weights) if return_attention_scores else outputs

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "rate": self.drop.rate, "seed": self.drop.seed}


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScheduledAttention(_Scheduled):
    pass


@keras.saving.register_keras_serializable(package="keras_hidden")
class ScheduledAdditiveAttention(_Scheduled, keras.layers.AdditiveAttention):
    pass


SCHEDULED = {
    keras.layers.Attention: ScheduledAttention,
    keras.layers.AdditiveAttention: ScheduledAdditiveAttention,
}
