"""The normalization of one term of a recurrent step."""

import dataclasses
from typing import Any

import keras
from keras import ops

from keras_hidden._core.typing import Tensor

# A variance below this share of the squared mean is the rounding error of the mean.
_ROUNDING = 1e-11


class TermNormalization(keras.layers.Layer):
    """The weights that normalize one term, such as `h @ recurrent_kernel`.

    Args:
        width: The term's size.
        gain: The start of `gamma`.
        center: Whether to add a `beta`.
        steps: How many time steps keep batch statistics; 0 for layer normalization.

    Attributes:
        moving_count: Per step, the moving average of the number of examples. It is 0
            for a step that training has not reached.
    """

    def __init__(
        self, width: int, *, gain: float, center: bool, steps: int, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.steps = steps
        self.statistics_dtype = keras.backend.result_type(self.dtype, "float32")
        self.gamma = self._add("gamma", (width,), gain, True)
        self.beta = self._add("beta", (width,), 0.0, True) if center else None
        if steps:
            self.moving_mean = self._add("moving_mean", (steps, width), 0.0)
            self.moving_variance = self._add("moving_variance", (steps, width), 1.0)
            self.moving_count = self._add("moving_count", (steps, 1), 0.0)
        self.built = True

    def _add(
        self, name: str, shape: tuple[int, ...], value: float, trainable: bool = False
    ) -> keras.Variable:
        return self.add_weight(
            name=name,
            shape=shape,
            initializer=keras.initializers.Constant(value),
            dtype=self.dtype if trainable else self.statistics_dtype,
            trainable=trainable,
            autocast=False,
            aggregation="none" if trainable else "mean",
        )

    def affine(self) -> tuple[Tensor, Tensor]:
        """`gamma` and `beta` as tensors, so that the loop reads no variable."""
        beta = None if self.beta is None else ops.cast(self.beta, self.statistics_dtype)
        return ops.cast(self.gamma, self.statistics_dtype), beta

    def stored(self, length: Tensor, start: Tensor = None) -> Tensor:
        """Means and variances, `(length, 2, width)`. The last trained ones repeat.

        With a `start` for each example, axis 1 has all means and then all variances.
        """
        trained = ops.greater(self.moving_count, 0)[:, 0]
        last = ops.max(ops.where(trained, ops.arange(self.steps, dtype="int32"), 0))
        rows = ops.arange(length, dtype="int32")[:, None]
        rows = ops.minimum(rows if start is None else rows + start, last)
        tables = (self.moving_mean, self.moving_variance)
        return ops.concatenate([ops.take(x, rows, axis=0) for x in tables], axis=1)

    def update(
        self, moments: Tensor, counts: Tensor, momentum: float, start: Tensor = None
    ) -> None:
        """Averages in `(length, 2, width)` moments of `(length, 1)` examples each.

        A batch weighs as much as it has examples at a step, and the starting values
        weigh nothing. So the steps that few sequences reach get sound statistics too.
        """
        rows = ops.arange(ops.shape(counts)[0], dtype="int32")
        if start is not None:
            # The examples that are behind the others have ended.
            rows += ops.max(start, initial=0)
        rows = ops.minimum(rows, self.steps - 1)
        # One NaN or overflow would stay in the averages for good.
        is_finite = ops.all(ops.isfinite(moments), axis=(1, 2))[:, None]
        counts = ops.where(ops.logical_and(counts > 1, is_finite), counts, 0)
        moments = ops.where(is_finite[:, None], ops.stop_gradient(moments), 0)
        weighted = moments * counts[:, None]
        sums = ops.unstack(ops.segment_sum(weighted, rows, self.steps), 2, axis=1)
        counts = ops.segment_sum(counts, rows, self.steps)

        old_count = ops.convert_to_tensor(self.moving_count)
        new_count = momentum * old_count + (1 - momentum) * counts
        share = ops.divide_no_nan((1 - momentum) * counts, new_count)
        averages = (self.moving_mean, self.moving_variance)
        for average, total in zip(averages, sums, strict=True):
            old, new = ops.convert_to_tensor(average), total / ops.maximum(counts, 1)
            if momentum:
                new = (1 - share) * old + share * new
            average.assign(ops.where(counts > 0, new, old))
        self.moving_count.assign(ops.where(counts > 0, new_count, old_count))


@dataclasses.dataclass
class Normalizer:
    """Normalizes the terms of one step `(batch, width)`, or of all steps at once.

    Attributes:
        affine: By term, `gamma` and `beta`. Empty without normalization.
        epsilon: Added to variances.
        stored: By term, the moving moments. Empty except in batch normalization.
        weights: To normalize by the batch: 1 for each real example, 0 for padding.
        measured: By term, the batch's moments. Calls fill it.
    """

    affine: dict[str, tuple[Tensor, Tensor]]
    epsilon: float
    stored: dict[str, Tensor]
    weights: Tensor = None
    measured: dict[str, Tensor] = dataclasses.field(default_factory=dict)

    def __call__(self, term: str, values: Tensor) -> Tensor:
        if not self.affine:
            return values
        gamma, beta = self.affine[term]
        x = ops.cast(values, gamma.dtype)
        if self.stored:
            mean, variance = self._over_batch(term, x)
            centered = x - mean
        else:
            centered = x - ops.mean(x, axis=-1, keepdims=True)
            variance = ops.mean(ops.square(centered), axis=-1, keepdims=True)
        # A constant term normalizes to 0 either way. But its gradient would be
        # multiplied by 1 / sqrt(epsilon) at every step of a blank stretch.
        scale = ops.where(variance > 0, ops.rsqrt(variance + self.epsilon), 0)
        y = centered * scale * gamma
        return ops.cast(y if beta is None else y + beta, values.dtype)

    def _over_batch(self, term: str, x: Tensor) -> list[Tensor]:
        moments = ops.split(self.stored[term], 2, axis=-2)
        if self.weights is not None:
            count = ops.sum(self.weights, axis=-2, keepdims=True)
            shares = self.weights / ops.maximum(count, 1)
            mean = ops.sum(x * shares, axis=-2, keepdims=True)
            variance = ops.sum(ops.square(x - mean) * shares, axis=-2, keepdims=True)
            variance = ops.where(variance > _ROUNDING * ops.square(mean), variance, 0)
            self.measured[term] = ops.concatenate([mean, variance], axis=-2)
            # Its own statistics would erase an example that is alone at its step.
            pairs = zip((mean, variance), moments, strict=True)
            moments = [ops.where(count > 1, own, stored) for own, stored in pairs]
        return moments
