"""Batch-instance normalization."""

import keras
from keras import ops

from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization._base import (
    BatchStatistics,
    NormalizationInput,
    Normalized,
    never_zero,
)


class _UnitInterval(keras.constraints.Constraint):
    def __call__(self, weight: Tensor) -> Tensor:
        return ops.clip(weight, 0.0, 1.0)


@keras.saving.register_keras_serializable(package="keras_hidden")
class BatchInstanceNormalization(BatchStatistics):
    """Learns for each channel how to mix batch and instance normalization.

    Computes `gamma * (rho * batch_norm(x) + (1 - rho) * instance_norm(x)) + beta`
    on 1D, 2D or 3D feature maps. At inference, and when frozen, the batch part uses
    moving averages, and the instance part stays as it is.

    The authors give `rho` ten times the learning rate and no weight decay. Both are
    settings of the optimizer, which docs/normalization.md shows.

    Args:
        axis: The axis of the channels: -1 if they come last, 1 if first.
        momentum: The share of the moving averages that a training step keeps.
        epsilon: Added to both variances.
        **kwargs: `center`, `scale`, and the `beta_` and `gamma_` options of
            `InstanceNormalization`.

    Attributes:
        rho: The gate of each channel. It starts at 1, and the optimizer clips it
            to 0..1 after each update.

    Example:
        >>> layer = kh.layers.BatchInstanceNormalization()
        >>> x = np.array([[[1.0], [1.0]], [[3.0], [3.0]]])
        >>> np.round(layer(x, training=True), 3).ravel().tolist()
        [-1.0, -1.0, 1.0, 1.0]

    Reference:
        Nam and Kim, 2018, https://arxiv.org/abs/1805.07925
    """

    _fix_for_vectors = "For vectors, use `kh.layers.SwitchableNormalization`."

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        clip = _UnitInterval()
        self.rho = self._add_weight("rho", initializer="ones", constraint=clip)

    def _normalize(self, batch: NormalizationInput, training: bool) -> Normalized:
        instances = batch.moments(per_example=True)
        gap, variance = self._across_examples(batch, instances, training)
        rho = batch.per_channel(self.rho)
        batch_slope = never_zero(rho) * self._inverse_stddev(variance)
        instance_slope = never_zero(1 - rho) * self._inverse_stddev(instances.variance)
        slope = batch_slope + instance_slope
        offset = gap * batch_slope - instances.shift * slope
        return Normalized(instances.residual, slope, offset)
