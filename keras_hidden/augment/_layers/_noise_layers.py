"""Noise for images, sequences, tables and hidden units."""

import math
from typing import Any

import keras

from keras_hidden._core import checks, compiling
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    Sampler,
    Scheduled,
    Trait,
)
from keras_hidden.augment._engine._roles import PICTURES
from keras_hidden.augment._engine._schedule import highest
from keras_hidden.augment.kernels import _noise, _rows


class Noise(Augmentation):
    _SERVES = tuple(PICTURES)

    def __init__(self, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.supports_masking = True

    def draw(self, random: Sampler) -> Tensor:
        return random.keys()

    def _add(
        self,
        images: ImageBatch,
        kernel: compiling.Kernel,
        *tensors: Tensor,
        **options: Any,
    ) -> ImageBatch:
        # Gradients must pass, so in a model the kernel is part of its own graph.
        plain = images.replace(stays_plain=images.in_model)
        return images.replace(pixels=plain.run(kernel, *tensors, **options).pixels)


@keras.saving.register_keras_serializable(package="keras_hidden")
class GaussianNoise(Noise):
    """Adds normal noise to every value of an input of any rank.

    uint8 is rounded and clipped. Floats are clipped only if `value_range` is given.
    In a model, gradients and masks pass through.

    Args:
        stddev: In the units of the input: about 10 for pixels up to 255, and 0.1 for
            standardized features. In a stream it may be a function of the epoch.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> noisy = kh.augment.GaussianNoise(0.5, seed=0)(np.zeros((1000, 20)))
        >>> round(float(np.std(noisy)), 1)
        0.5
    """

    _TRAITS = Trait.ANY_RANK
    _ARGUMENTS = ("stddev",)

    def __init__(self, stddev: Scheduled, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.stddev = self._scheduled("stddev", stddev, (0, math.inf))

    def apply(self, images: ImageBatch, keys: Tensor) -> ImageBatch:
        is_whole = images.dtype == "uint8" or images.is_16_bit
        if is_whole and 0 < highest(self.stddev) < 0.5:
            fix = "It counts levels, and integers round less away. Multiply by 255."
            raise checks.invalid("stddev", "at least 0.5", self.stddev, fix)
        stddev = _rows.float32(images.active) * images.at_epoch(self.stddev)
        limits = images.value_range if images.range_is_given else None
        return self._add(images, _noise.gaussian, keys, stddev, limits=limits)


@keras.saving.register_keras_serializable(package="keras_hidden")
class SaltAndPepper(Noise):
    """Sets a random share of an input of any rank to the ends of `value_range`.

    In images with up to four channels it hits whole pixels, and elsewhere single
    values. Floats other than images need `value_range`.

    Args:
        amount: The chance of a hit. In a stream it may be a function of the epoch.
        salt_share: The chance that a hit sets the upper end.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> layer = kh.augment.SaltAndPepper(0.5, value_range=(-1, 1), seed=0)
        >>> np.unique(layer(np.zeros((10, 20)))).tolist()
        [-1.0, 0.0, 1.0]
    """

    _TRAITS = Trait.ANY_RANK | Trait.READS_RANGE
    _ARGUMENTS = ("amount", "salt_share")

    def __init__(
        self, amount: Scheduled = 0.05, *, salt_share: float = 0.5, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self.amount = self._scheduled("amount", amount, (0, 1))
        self.salt_share = checks.number("salt_share", salt_share, 0, 1)

    def apply(self, images: ImageBatch, keys: Tensor) -> ImageBatch:
        is_whole = images.dtype == "uint8" or images.is_16_bit
        if not (images.is_image or images.range_is_given or is_whole):
            raise ValueError(
                "SaltAndPepper needs `value_range`, the values to set, for inputs that "
                "are not images. Pass, say, `value_range=(0, 1)`."
            )
        return self._add(
            images,
            _noise.salt_and_pepper,
            keys,
            _rows.float32(images.active) * images.at_epoch(self.amount),
            together=images.channels if images.is_image else 1,
            salt_share=self.salt_share,
            value_range=images.value_range,
        )
