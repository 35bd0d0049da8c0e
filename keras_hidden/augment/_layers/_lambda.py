"""A function of the user's as an augmentation."""

from collections.abc import Callable
from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.typing import Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    ImageBatch,
    _mistakes,
)
from keras_hidden.augment._engine._roles import PICTURES


@keras.saving.register_keras_serializable(package="keras_hidden")
class Lambda(Augmentation):
    """Applies a function to the images that `probability` chooses, in training only.

    The function must leave every pixel in its place, since targets do not follow it.
    To draw from the layer's seed or to warp, subclass `Augmentation`.

    Args:
        function: Takes a batch of images as floats in their own range, channels last,
            and gives one of that shape. The result is rounded and clipped to an integer
            dtype. Clips come as their frames. To be saved, it needs
            `keras.saving.register_keras_serializable`.
        **kwargs: The options of every augmentation, such as `probability` and `seed`.

    Example:
        >>> halve = kh.augment.Lambda(lambda images: images // 2)
        >>> np.array(halve(np.full((1, 1, 3), 100, "uint8"))).tolist()
        [[[50, 50, 50]]]
    """

    _CALLS_OTHERS = True
    _PARTS = ("function",)
    _SERVES = tuple(PICTURES)

    def __init__(self, function: Callable[[Tensor], Tensor], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        if isinstance(function, keras.Layer | type) or not callable(function):
            fix = "A layer of Keras's can be a member of a `Compose`."
            raise checks.invalid("function", "a function of a batch", function, fix)
        self.function = function

    def apply(self, images: ImageBatch, parameters: None) -> Tensor:
        given = images.replace(pixels=images.floats).unfolded()
        with _mistakes.users_code(self._label()):
            result = self.function(given)
        result = images.checked(result, self._label(), tuple(given.shape))
        return ops.reshape(result, ops.shape(images.pixels))

    def _label(self) -> str:
        return f"Lambda({getattr(self.function, '__name__', self.function)})"

    def _users_objects(self) -> list[Any]:
        # Keras saves the code of a lambda expression, which has no name.
        is_named = getattr(self.function, "__name__", "<lambda>") != "<lambda>"
        return super()._users_objects() + [self.function] * is_named
