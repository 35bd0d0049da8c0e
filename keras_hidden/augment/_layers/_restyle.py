"""A trained image-to-image model as an augmentation."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core.data import ranges
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    Trait,
)


@keras.saving.register_keras_serializable(package="keras_hidden")
class Restyle(Augmentation):
    """Passes images through a frozen translator. `CycleGAN.augmenter` makes one."""

    _CALLS_OTHERS = True
    _TRAITS = Trait.READS_RANGE
    _PARTS = ("translator",)

    def __init__(self, translator: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.translator = translator
        translator.trainable = False

    def apply(self, images: ImageBatch, parameters: None) -> ImageBatch:
        is_first = self.data_format == "channels_first"
        values = ranges.to_unit(images.pixels, images.value_range)
        values = self.translator(ops.moveaxis(values, 3, 1) if is_first else values)
        values = ops.clip(ops.moveaxis(values, 1, 3) if is_first else values, -1, 1)
        # It stays as it is, even if the model around it is unfrozen.
        values = ranges.from_unit(ops.stop_gradient(values), images.value_range)
        values = ops.round(values) if images.dtype == "uint8" else values
        restyled = images.replace(pixels=ops.cast(values, images.dtype))
        return images.replace(pixels=restyled.pixels_where(images.active, images))
