"""Standardizing the channels."""

from collections.abc import Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    ImageBatch,
    Trait,
)
from keras_hidden.augment.kernels import _colour


def _per_channel(name: str, value: Any, low: float) -> tuple[float, ...]:
    values = value if isinstance(value, list | tuple) else np.ravel(value).tolist()
    fix = "It is on a scale of 0 to 1, whatever the images have: divide by 255."
    if not values:
        raise checks.invalid(name, "one number, or one for each channel", value)
    return tuple(checks.number(name, one, low, 1, fix=fix) for one in values)


@keras.saving.register_keras_serializable(package="keras_hidden")
class Normalize(Augmentation):
    """Gives float32 `(x - mean) / std`, where `x` runs from 0 for black to 1 for white.

    It acts in training and outside it. Put it last.

    Args:
        mean: One number, or one for each channel; by default ImageNet's.
        std: The standard deviation, likewise.
        **kwargs: The options of every augmentation, except for `probability`.

    Example:
        >>> image = np.array([[[0], [255]]], "uint8")
        >>> np.array(kh.augment.Normalize(0.5, 0.5)(image)).round(5).ravel().tolist()
        [-1.0, 1.0]
    """

    _TRAITS = Trait.ALWAYS_ACTS | Trait.READS_RANGE | Trait.LEAVES_RANGE
    _SERVES = ("image", "video", "volume")
    _ARGUMENTS = ("mean", "std")

    def __init__(
        self,
        mean: float | Sequence[float] = (0.485, 0.456, 0.406),
        std: float | Sequence[float] = (0.229, 0.224, 0.225),
        **kwargs: Any,
    ) -> None:
        super().__init__(**kwargs)
        self._refuse_probability()
        self.mean = _per_channel("mean", mean, 0)
        self.std = _per_channel("std", std, 1e-6)

    def _check_channels(self, channels: int) -> None:
        for name, values in (("mean", self.mean), ("std", self.std)):
            if len(values) not in (1, channels):
                rule = f"one number, or one for each of the {channels} channel(s)"
                fix = "The default is for RGB images."
                raise checks.invalid(name, rule, tuple(values), fix)

    def _output_dtype(self, dtype: str) -> str:
        return "float32"

    def _infer(self, batch: Batch) -> Batch:
        return batch.map_pictures(lambda images: self.apply(images, None))

    def apply(self, images: ImageBatch, parameters: None) -> ImageBatch:
        black, white = images.value_range
        mean, std = (
            np.full((1, images.channels), one) for one in (self.mean, self.std)
        )
        scale = 1 / (std * (white - black))
        offset = -black * scale - mean / std
        shared = [ops.array(scale, "float32"), ops.array(offset, "float32")]
        result = images.run(_colour.normalize, shared=shared)
        # Noise that is added later must not be clipped to the old range.
        return result.replace(range_is_given=False, is_16_bit=False)
