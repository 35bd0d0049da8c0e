"""A trained image-to-image model as an augmentation."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core.data import ranges
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Trait


@keras.saving.register_keras_serializable(package="keras_hidden")
class Restyle(Augmentation):
    """Passes images through a frozen translator. `CycleGAN.augmenter` makes one."""

    _TRAITS = Trait.READS_RANGE
    _PARTS = ("translator",)

    def __init__(self, translator: keras.Model, **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.translator = translator
        translator.trainable = False

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        is_first = self.data_format == "channels_first"
        images = ranges.to_unit(batch.pixels, batch.value_range)
        images = self.translator(ops.moveaxis(images, 3, 1) if is_first else images)
        images = ops.clip(ops.moveaxis(images, 1, 3) if is_first else images, -1, 1)
        # It stays as it is, even if the model around it is unfrozen.
        images = ranges.from_unit(ops.stop_gradient(images), batch.value_range)
        images = ops.round(images) if batch.dtype == "uint8" else images
        return batch.replace(pixels=ops.cast(images, batch.dtype)).where(active, batch)
