"""Switchable normalization."""

import keras
from keras import ops

from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization import _moments
from keras_hidden.layers._normalization._base import (
    BatchStatistics,
    NormalizationInput,
    Normalized,
)


def _mix(logits: keras.Variable, *parts: Tensor) -> Tensor:
    """Weighs the last of the parts, as many as there are logits."""
    shares = ops.unstack(ops.softmax(logits))
    return sum(a * b for a, b in zip(shares, parts[-len(shares) :], strict=True))


@keras.saving.register_keras_serializable(package="keras_hidden")
class SwitchableNormalization(BatchStatistics):
    """Normalizes by a learned mix of instance, layer and batch statistics.

    Computes `gamma * (x - mean) / sqrt(variance + epsilon) + beta`. `mean` weighs
    the three means by `softmax(mean_logits)`, and `variance` the three variances by
    `softmax(variance_logits)`. Vectors have no instance statistics, and mix two.

    At inference, and when frozen, the batch part uses moving averages. For the
    paper's "batch average", run `kh.prefit.batch_statistics` after training.
    Variances divide by n, as in the paper; the authors' code divides by n - 1.

    Args:
        axis: The axis of the channels: -1 if they come last, 1 if first.
        momentum: The share of the moving averages that a training step keeps.
        epsilon: Added to the mixed variance.
        **kwargs: `center`, `scale`, and the `beta_` and `gamma_` options of
            `InstanceNormalization`.

    Attributes:
        mean_logits: In the order instance, layer, batch. All start at 1.
        variance_logits: The same for the variances.

    Example:
        >>> layer = kh.layers.SwitchableNormalization()
        >>> x = np.array([[1.0, 3.0], [3.0, 1.0]])
        >>> np.round(layer(x, training=True), 3).tolist()
        [[-1.0, 1.0], [1.0, -1.0]]

    Reference:
        Luo, Ren, Peng, Zhang and Li, 2019, https://arxiv.org/abs/1806.10779
    """

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        if len(input_shape) > 2:
            self._fix_for_vectors = "It was built on maps; use a new layer."
        options = {"shape": (min(len(input_shape), 3),), "initializer": "ones"}
        self.mean_logits = self._add_weight("mean_logits", **options)
        self.variance_logits = self._add_weight("variance_logits", **options)

    def _normalize(self, batch: NormalizationInput, training: bool) -> Normalized:
        instances = batch.moments(per_example=True)
        layer = _moments.pooled(instances, batch.axis)
        batch_gap, batch_variance = self._across_examples(batch, instances, training)
        # Mixing distances from the instance's mean, and not the means themselves,
        # keeps the rounding of the shares from growing with the input's offset.
        gap = _mix(self.mean_logits, 0.0, layer.gap, batch_gap)
        variance = _mix(
            self.variance_logits, instances.variance, layer.variance, batch_variance
        )
        slope = self._inverse_stddev(variance)
        return Normalized(instances.residual, slope, (gap - instances.shift) * slope)
