"""Random mirroring."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import Augmentation, Batch, Trait
from keras_hidden.augment.kernels import _window

_MODES = {
    "horizontal": (_window.flip_horizontally,),
    "vertical": (_window.flip_vertically,),
    "horizontal_and_vertical": (_window.flip_horizontally, _window.flip_vertically),
}


@keras.saving.register_keras_serializable(package="keras_hidden")
class RandomFlip(Augmentation):
    """Mirrors each image on a fair coin, with one coin per axis.

    `probability` is the chance that the coin is tossed, so the default of 1
    mirrors half of the images.

    Args:
        mode: `"horizontal"`, `"vertical"` or `"horizontal_and_vertical"`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> images = np.tile(np.array([1, 2], "uint8")[:, None], (64, 1, 1, 1))
        >>> flipped = np.array(kh.augment.RandomFlip(seed=0)(images))
        >>> np.unique(flipped.reshape(64, 2), axis=0).tolist()
        [[1, 2], [2, 1]]
    """

    _TRAITS = Trait.MOVES
    _ARGUMENTS = ("mode",)

    def __init__(self, mode: str = "horizontal", **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.mode = checks.choice("mode", mode, _MODES)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        for kernel in _MODES[self.mode]:
            flags = active & draws.chance((batch.count,), 0.5)
            if batch.boxes is not None:
                height, width = (ops.cast(side, "float32") for side in batch.size)
                mirror = [1.0, 0.0, 0.0, 0.0, -1.0, height]
                if kernel is _window.flip_horizontally:
                    mirror = [-1.0, 0.0, width, 0.0, 1.0, 0.0]
                batch = batch.with_boxes_moved(ops.stack(mirror)[None], active=flags)
            batch = batch.on_masks(kernel, flags).run(kernel, flags)
        return batch
