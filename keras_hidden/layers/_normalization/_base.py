"""The bases of the layers that normalize, and then scale and shift each channel."""

from typing import Any, NamedTuple

import keras
from keras import ops

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import KeepsBatchStatistics
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.layers._normalization import _moments

_FLOAT16_MAX = 65504.0
_HOOKS = ("initializer", "regularizer", "constraint")


def working_dtype(layer: keras.Layer) -> str:
    """The dtype of a layer's statistics. Squares overflow in float16."""
    return "float64" if layer.variable_dtype == "float64" else "float32"


def check_axis(axis: Any) -> int:
    axis = checks.plain(axis)
    if checks.is_number(axis) and axis % 1 == 0 and axis != 0:
        return int(axis)
    rule = "the one axis of the channels: -1 if they come last, 1 if first"
    raise checks.invalid("axis", rule, axis)


def channel_axis(axis: int, shape: Shape) -> int:
    """The axis counted from the front. It must exist and have a known size."""
    rank, shown = len(shape), tuple(shape)
    if not -rank < axis < rank:
        rule = f"an axis of the input, of shape {shown}, and not its batch axis"
        raise checks.invalid("axis", rule, axis)
    if shape[axis] is None:
        rule = f"an axis of known size, but the input has shape {shown}"
        raise checks.invalid("axis", rule, axis, "Give the number of channels.")
    return axis % rank


class NormalizationInput(NamedTuple):
    """A layer's input in the working dtype, with zeros for padding."""

    values: Tensor
    # 1 at real positions and 0 at padding, with one channel. `None` without a mask.
    weights: Tensor | None
    axis: int

    def per_channel(self, variable: Tensor) -> Tensor:
        """A value per channel, shaped to broadcast against the batch."""
        rank = len(self.values.shape)
        return ops.reshape(variable, [-1 if i == self.axis else 1 for i in range(rank)])

    def moments(self, *, per_example: bool) -> _moments.Moments:
        """The moments of each channel, in each example or in the whole batch."""
        axes = range(int(per_example), len(self.values.shape))
        axes_but_channels = [i for i in axes if i != self.axis]
        return _moments.over(self.values, axes_but_channels, self.weights)


class Normalized(NamedTuple):
    """Stands for `residual * slope + offset`, of which only the first is large."""

    residual: Tensor
    slope: Tensor
    offset: Tensor


class ChannelNormalization(Configured, keras.layers.Layer):
    """A base that handles masks, precision, `gamma` and `beta` around `_normalize`."""

    # If the layer needs positions: what its error advises for vectors.
    _fix_for_vectors = ""
    _ARGUMENTS: tuple[str, ...] = ("axis", "epsilon", "center", "scale")
    _PARTS = tuple(f"{name}_{hook}" for hook in _HOOKS for name in ("beta", "gamma"))

    def __init__(
        self,
        *,
        axis: int = -1,
        epsilon: float = 1e-5,
        center: bool = True,
        scale: bool = True,
        beta_initializer: Any = "zeros",
        gamma_initializer: Any = "ones",
        beta_regularizer: Any = None,
        gamma_regularizer: Any = None,
        beta_constraint: Any = None,
        gamma_constraint: Any = None,
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self.axis = check_axis(axis)
        self.epsilon = checks.positive("epsilon", epsilon)
        self.center = checks.flag("center", center)
        self.scale = checks.flag("scale", scale)
        self.beta_initializer = keras.initializers.get(beta_initializer)
        self.gamma_initializer = keras.initializers.get(gamma_initializer)
        self.beta_regularizer = keras.regularizers.get(beta_regularizer)
        self.gamma_regularizer = keras.regularizers.get(gamma_regularizer)
        self.beta_constraint = keras.constraints.get(beta_constraint)
        self.gamma_constraint = keras.constraints.get(gamma_constraint)
        self.supports_masking = True
        self.autocast = False
        self._channels: int | None = None

    def build(self, input_shape: Shape) -> None:
        self._channels = input_shape[self._checked_axis(input_shape)]

        def affine(name: str) -> keras.Variable:
            hooks = {hook: getattr(self, f"{name}_{hook}") for hook in _HOOKS}
            return self._add_weight(name, **hooks)

        self.gamma = affine("gamma") if self.scale else None
        self.beta = affine("beta") if self.center else None

    def _add_weight(self, name: str, **options: Any) -> keras.Variable:
        """Adds a weight in the working dtype, by default with a value per channel."""
        options = {"shape": (self._channels,), "dtype": working_dtype(self), **options}
        return self.add_weight(name=name, autocast=False, **options)

    def _checked_axis(self, shape: Shape) -> int:
        name = type(self).__name__
        if any(hasattr(size, "__len__") for size in shape):
            raise ValueError(f"`{name}` takes one tensor. Received: shapes={shape}")
        axis = channel_axis(self.axis, shape)
        if self._channels not in (None, shape[axis]):
            raise ValueError(
                f"`{name}` was built for {self._channels} channels on axis "
                f"{self.axis}. Received: shape={tuple(shape)}. Use a new layer."
            )
        if len(shape) < 3 and self._fix_for_vectors:
            raise ValueError(
                f"`{name}` needs positions to normalize over: an input of rank 3 or "
                f"more. Received: shape={tuple(shape)}. {self._fix_for_vectors}"
            )
        return axis

    @tensorflow_glue.without_autograph
    def call(
        self, inputs: Tensor, training: bool = False, mask: Tensor | None = None
    ) -> Tensor:
        batch = self._batch(inputs, mask, self._checked_axis(inputs.shape))
        return self._finish(batch, self._normalize(batch, training))

    def _batch(
        self, inputs: Tensor, mask: Tensor | None, axis: int
    ) -> NormalizationInput:
        values = ops.cast(inputs, working_dtype(self))
        if mask is None:
            return NormalizationInput(values, None, axis)
        real = _broadcast_mask(ops.cast(mask, "bool"), values, axis)
        # A product would let a NaN in the padding through.
        values = ops.where(real, values, 0.0)
        return NormalizationInput(values, ops.cast(real, values.dtype), axis)

    def _normalize(self, batch: NormalizationInput, training: bool) -> Normalized:
        raise NotImplementedError

    def _inverse_stddev(self, variance: Tensor) -> Tensor:
        return ops.rsqrt(variance + self.epsilon)

    def _finish(self, batch: NormalizationInput, normalized: Normalized) -> Tensor:
        residual, slope, offset = normalized
        if self.gamma is not None:
            gamma = batch.per_channel(self.gamma)
            slope, offset = slope * gamma, offset * gamma
        if self.beta is not None:
            offset = offset + batch.per_channel(self.beta)
        outputs = residual * slope + offset
        if batch.weights is not None:
            outputs = ops.where(batch.weights > 0, outputs, 0.0)
        if self.compute_dtype == "float16":
            outputs = ops.clip(outputs, -_FLOAT16_MAX, _FLOAT16_MAX)
        return ops.cast(outputs, self.compute_dtype)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        self._checked_axis(input_shape)
        return input_shape


def never_zero(share: Tensor) -> Tensor:
    """A learned share, with a 0 moved by too little to show in any result.

    LiteRT's converter turns a product with constant zeros into an empty tensor.
    """
    return share + 1e-30


def _broadcast_mask(mask: Tensor, values: Tensor, axis: int) -> Tensor:
    """Gives a mask the shape of the values, with one channel."""
    positions = tuple(size for i, size in enumerate(values.shape) if i != axis)
    given = tuple(mask.shape)
    if not 0 < len(given) <= len(positions) or any(
        isinstance(a, int) and isinstance(b, int) and a != b
        for a, b in zip(given, positions, strict=False)
    ):
        raise ValueError(
            f"`mask` must have the input's shape without the channels, {positions}, "
            f"or the start of that shape. Received: mask.shape={given}"
        )
    for _ in positions[len(given) :]:
        mask = ops.expand_dims(mask, -1)
    shape = [1 if i == axis else size for i, size in enumerate(ops.shape(values))]
    return ops.broadcast_to(ops.expand_dims(mask, axis), shape)


class BatchStatistics(KeepsBatchStatistics, ChannelNormalization):
    """A base for layers that use the batch in training, and averages at inference."""

    # The names of the averaged weights, each with its initializer.
    _averages: tuple[tuple[str, str], ...] = (
        ("moving_mean", "zeros"),
        ("moving_variance", "ones"),
    )
    _ARGUMENTS = (*ChannelNormalization._ARGUMENTS, "momentum")

    def __init__(
        self,
        *,
        axis: int = -1,
        momentum: float = 0.9,
        epsilon: float = 1e-5,
        **kwargs: Any,
    ) -> None:
        super().__init__(axis=axis, epsilon=epsilon, **kwargs)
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
