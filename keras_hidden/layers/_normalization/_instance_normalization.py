"""Instance normalization."""

import warnings

import keras

from keras_hidden._core.typing import Shape
from keras_hidden.layers._normalization._base import (
    ChannelNormalization,
    NormalizationInput,
    Normalized,
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class InstanceNormalization(ChannelNormalization):
    """Normalizes each channel of each example over its positions.

    Computes `gamma * (x - mean) / sqrt(variance + epsilon) + beta` on 1D, 2D or 3D
    feature maps, in training and at inference alike. It equals Keras's
    `GroupNormalization(groups=-1)`, but leaves masked positions out of the
    statistics, and gives zeros there.

    Args:
        axis: The axis of the channels: -1 if they come last, 1 if first.
        epsilon: Added to the variance.
        center: Whether to add `beta`.
        scale: Whether to multiply by `gamma`.
        beta_initializer: The start of `beta`.
        gamma_initializer: The start of `gamma`.
        beta_regularizer: A penalty on `beta`.
        gamma_regularizer: A penalty on `gamma`.
        beta_constraint: Applied to `beta` after each update.
        gamma_constraint: Applied to `gamma` after each update.

    Example:
        >>> y = kh.layers.InstanceNormalization()(np.array([[[1.0], [3.0]]]))
        >>> np.round(y, 3).ravel().tolist()
        [-1.0, 1.0]

    Reference:
        Ulyanov, Vedaldi and Lempitsky, 2016, https://arxiv.org/abs/1607.08022
    """

    _fix_for_vectors = "For vectors, use `keras.layers.LayerNormalization`."

    def build(self, input_shape: Shape) -> None:
        super().build(input_shape)
        positions = list(input_shape)
        del positions[self.axis]
        if set(positions[1:]) == {1}:
            warnings.warn(
                f"Layer '{self.name}' gets maps with one position, of shape "
                f"{tuple(input_shape)}, so it gives `beta` whatever its input is. "
                "Remove it, or use `keras.layers.LayerNormalization` here.",
                stacklevel=2,
            )

    def _normalize(self, batch: NormalizationInput, training: bool) -> Normalized:
        instances = batch.moments(per_example=True)
        slope = self._inverse_stddev(instances.variance)
        return Normalized(instances.residual, slope, -instances.shift * slope)
