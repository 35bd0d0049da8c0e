"""Mean-only batch normalization."""

from typing import Any

import keras

from keras_hidden._core import checks
from keras_hidden.layers._normalization._base import (
    BatchStatistics,
    NormalizationInput,
    Normalized,
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class MeanOnlyBatchNormalization(BatchStatistics):
    """Subtracts each channel's mean over the batch, and divides by nothing.

    Computes `x - mean + beta`. In training `mean` is the batch's, and the gradient
    passes through it. At inference, and when frozen, it is `moving_mean`. The layer
    is meant to follow `WeightNormalization`, which sets the scale.

    Args:
        axis: The axis of the channels: -1 if they come last, 1 if first.
        momentum: The share of `moving_mean` that a training step keeps.
        **kwargs: `center` and the `beta_` options of `InstanceNormalization`.

    Example:
        >>> layer = kh.layers.MeanOnlyBatchNormalization()
        >>> np.ravel(layer(np.array([[10.0], [30.0]]), training=True)).tolist()
        [-10.0, 10.0]

    Reference:
        Salimans and Kingma, 2016, https://arxiv.org/abs/1602.07868
    """

    _averages = (("moving_mean", "zeros"),)
    _ARGUMENTS = ("axis", "center", "momentum")
    _PARTS = ("beta_initializer", "beta_regularizer", "beta_constraint")

    def __init__(self, *, axis: int = -1, momentum: float = 0.9, **kwargs: Any) -> None:
        for option, value in kwargs.items():
            if option in ("epsilon", "scale") or option.startswith("gamma_"):
                rule = "left out, since this layer neither divides nor scales"
                raise checks.invalid(option, rule, value)
        super().__init__(axis=axis, momentum=momentum, scale=False, **kwargs)

    def _normalize(self, batch: NormalizationInput, training: bool) -> Normalized:
        if not self._uses_batch(training):
            mean = batch.per_channel(self.moving_mean)
            return Normalized(batch.values - mean, 1.0, 0.0)
        moments = batch.moments(per_example=False)
        self._update(moments.count, moments.mean)
        return Normalized(moments.residual, 1.0, -moments.shift)
