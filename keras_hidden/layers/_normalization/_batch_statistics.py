"""The state of a layer that keeps moving averages of its batches' statistics."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.model.layer_kinds import KeepsBatchStatistics
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization import _moments
from keras_hidden.layers._normalization._channel_normalization import (
    ChannelNormalization,
    NormalizationInput,
)


class BatchStatistics(KeepsBatchStatistics, ChannelNormalization):
    """A base for layers that use the batch in training, and averages at inference."""

    # The names of the averaged weights, each with its initializer.
    _averages: tuple[tuple[str, str], ...] = (
        ("moving_mean", "zeros"),
        ("moving_variance", "ones"),
    )

    def __init__(self, *, momentum: float = 0.9, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.momentum = checks.number("momentum", momentum, 0, 1)

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        for name, initializer in self._averages:
            average = self._add_weight(
                name, initializer=initializer, trainable=False, aggregation="mean"
            )
            setattr(self, name, average)

    def _moving_statistics(self) -> list[keras.Variable]:
        return [getattr(self, name) for name, _ in self._averages]

    def _uses_batch(self, training: bool) -> bool:
        return bool(training and self.trainable) or self._force_batch_statistics

    def _update(self, count: Tensor, *statistics: Tensor) -> None:
        """Moves the averages, unless the batch was empty or overflowed."""
        has_data = ops.reshape(count, [-1]) > 0
        for average, value in zip(self._moving_statistics(), statistics, strict=True):
            value = ops.reshape(ops.stop_gradient(value), average.shape)
            moved = average * self.momentum + value * (1 - self.momentum)
            usable = ops.logical_and(has_data, ops.isfinite(value))
            average.assign(ops.where(usable, moved, ops.convert_to_tensor(average)))

    def _across_examples(
        self, batch: NormalizationInput, instances: _moments.Moments, training: bool
    ) -> tuple[Tensor, Tensor]:
        """Each instance's mean less the batch's, and the batch's variance."""
        if not self._uses_batch(training):
            gap = instances.mean - batch.per_channel(self.moving_mean)
            return gap, batch.per_channel(self.moving_variance)
        pool = _moments.pooled(instances, 0)
        self._update(pool.count, pool.mean, pool.variance)
        return pool.gap, pool.variance

    def get_config(self) -> dict[str, Any]:
        return {**super().get_config(), "momentum": self.momentum}
