"""Batch renormalization."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization._base import (
    BatchStatistics,
    NormalizationInput,
    Normalized,
    working_dtype,
)

_LAST_STEP = 10**18


@keras.saving.register_keras_serializable(package="keras_hidden")
class BatchRenormalization(BatchStatistics):
    """Batch normalization that corrects each batch towards the moving averages.

    In training it computes `gamma * (r * (x - mean) / stddev + d) + beta` from the
    batch's statistics, with two corrections that pass no gradient:

        r = clip(stddev / moving_stddev, 1 / r_limit, r_limit)
        d = clip((mean - moving_mean) / moving_stddev, -d_limit, d_limit)

    At inference, and when frozen, it normalizes by the moving averages alone.

    The limits are 1 and 0 during the warm-up, which is plain batch normalization.
    Then they rise linearly to `r_max` and `d_max`. The default steps are the
    paper's, for ImageNet: scale them to the length of your run.

    Args:
        axis: The axis of the channels: -1 if they come last, 1 if first.
        momentum: The share of the moving averages that a training step keeps.
        epsilon: Added to the batch's variance.
        r_max: The final limit of `r`, at least 1.
        d_max: The final limit of `d`, at least 0.
        warmup_steps: The training steps before the limits start to rise.
        r_max_step: The step at which the limit of `r` reaches `r_max`.
        d_max_step: The step at which the limit of `d` reaches `d_max`.
        **kwargs: `center`, `scale`, and the `beta_` and `gamma_` options of
            `InstanceNormalization`.

    Attributes:
        steps: The weight that counts training calls. It is saved with the model. A
            layer that a model uses twice counts twice.

    Example:
        >>> layer = kh.layers.BatchRenormalization(
        ...     warmup_steps=0, r_max_step=4, d_max_step=2
        ... )
        >>> _ = layer(np.array([[1.0], [3.0]]), training=True)
        >>> layer.limits
        (1.5, 2.5)

    Reference:
        Ioffe, 2017, https://arxiv.org/abs/1702.03275
    """

    _averages = (("moving_mean", "zeros"), ("moving_stddev", "ones"))
    _SCHEDULE = ("r_max", "d_max", "warmup_steps", "r_max_step", "d_max_step")
    _ARGUMENTS = (*BatchStatistics._ARGUMENTS, *_SCHEDULE)

    def __init__(
        self,
        *,
        axis: int = -1,
        momentum: float = 0.99,
        epsilon: float = 1e-5,
        r_max: float = 3.0,
        d_max: float = 5.0,
        warmup_steps: int = 5_000,
        r_max_step: int = 40_000,
        d_max_step: int = 25_000,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis=axis, momentum=momentum, epsilon=epsilon, **kwargs)
        self.r_max = checks.number("r_max", r_max, 1)
        self.d_max = checks.number("d_max", d_max, 0)
        start = checks.integer("warmup_steps", warmup_steps, 0, _LAST_STEP)
        self.warmup_steps = start
        fix = f"It counts from the start of training, and {warmup_steps=}."
        self.r_max_step = checks.integer(
            "r_max_step", r_max_step, start, _LAST_STEP, fix=fix
        )
        self.d_max_step = checks.integer(
            "d_max_step", d_max_step, start, _LAST_STEP, fix=fix
        )

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        self.steps = self._add_weight(
            "steps",
            shape=(),
            dtype="int",
            initializer="zeros",
            trainable=False,
            aggregation="only_first_replica",
        )

    @property
    def limits(self) -> tuple[float, float]:
        """The limits of `r` and `d` that the next training step will use."""
        r_limit, d_limit = self._limits(self.steps if self.built else 0)
        return float(r_limit), float(d_limit)

    def _limits(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        steps = ops.cast(steps, working_dtype(self))

        def progress(end: int) -> Tensor:
            if end == self.warmup_steps:
                return ops.cast(steps >= end, steps.dtype)
            share = (steps - self.warmup_steps) / (end - self.warmup_steps)
            return ops.clip(share, 0.0, 1.0)

        r_limit = 1 + (self.r_max - 1) * progress(self.r_max_step)
        return r_limit, self.d_max * progress(self.d_max_step)

    def _normalize(self, batch: NormalizationInput, training: bool) -> Normalized:
        moving_mean, moving_stddev = map(batch.per_channel, self._moving_statistics())
        if not self._uses_batch(training):
            return Normalized(batch.values - moving_mean, 1 / moving_stddev, 0.0)
        moments = batch.moments(per_example=False)
        stddev = ops.sqrt(moments.variance + self.epsilon)
        r, d = 1.0, 0.0
        if not self._force_batch_statistics:
            r_limit, d_limit = self._limits(self.steps)
            r = stddev / moving_stddev
            d = (moments.mean - moving_mean) / moving_stddev
            r = ops.stop_gradient(ops.clip(r, 1 / r_limit, r_limit))
            d = ops.stop_gradient(ops.clip(d, -d_limit, d_limit))
            self.steps.assign_add(1)
        self._update(moments.count, moments.mean, stddev)
        slope = r / stddev
        return Normalized(moments.residual, slope, d - moments.shift * slope)
