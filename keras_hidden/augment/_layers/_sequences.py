"""Applies the user's transformations in the sequences that a controller draws."""

from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.lazy import tf
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine import (
    Augmentation,
    Batch,
    ImageBatch,
    Trait,
)
from keras_hidden.augment._engine._inputs import InputAdapter
from keras_hidden.augment._engine._roles import IMAGES, PICTURES, Roles
from keras_hidden.augment._layers._compose import Group


@keras.saving.register_keras_serializable(package="keras_hidden")
class ImageFunction(Augmentation):
    """A Python function of one image, as a NumPy array."""

    _CALLS_OTHERS = True
    _TRAITS = Trait.REFUSES_TARGETS
    _PARTS = ("function",)

    def __init__(self, function: Callable[[np.ndarray], Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.function = function

    def _label(self) -> str:
        return f"The transformation {getattr(self.function, '__name__', self.function)}"

    def apply(self, batch: ImageBatch, parameters: None) -> ImageBatch:
        def run(images: np.ndarray, active: np.ndarray) -> np.ndarray:
            images = np.array(images)
            given = np.moveaxis(images, 3, 1) if batch.channels_first else images
            for row in np.flatnonzero(active):
                result = np.asarray(self.function(given[row].copy()))
                if result.shape != given.shape[1:]:
                    raise ValueError(
                        f"{self._label()} must give an image of the shape "
                        f"{given.shape[1:]}, but gave the shape {result.shape}."
                    )
                is_levels = images.dtype == "uint8"
                given[row] = np.clip(np.rint(result), 0, 255) if is_levels else result
            return images

        pixels = tf.numpy_function(run, [batch.pixels, batch.active], batch.dtype)
        return batch.replace(pixels=tf.ensure_shape(pixels, batch.pixels.shape))


@keras.saving.register_keras_serializable(package="keras_hidden")
class ImageSequences(Group):
    """Gives each image a sequence of transformations. `TANDA.augmenter` makes one.

    Without a `controller` it can only follow given choices.
    """

    _CALLS_OTHERS = True
    _PARTS = (*Group._PARTS, "controller")

    def __init__(
        self, layers: Sequence[Any], controller: Any = None, **kwargs: Any
    ) -> None:
        layers = [x if isinstance(x, keras.Layer) else ImageFunction(x) for x in layers]
        super().__init__(layers, **kwargs)
        unfit = Trait.MIXES_EXAMPLES | Trait.FOLLOWS_EPOCHS | Trait.LEAVES_RANGE
        if name := self._find(unfit):
            rule = "layers that do not mix, rescale or follow a schedule"
            raise checks.invalid("transformations", rule, name)
        self.controller = controller
        has_functions = any(isinstance(layer, ImageFunction) for layer in layers)
        self.supports_jit = controller is None or not has_functions

    def _traits(self) -> Trait:
        return Trait.REFUSES_TARGETS

    def _check_roles(self, roles: Roles) -> None:
        if [role for role in roles.leaves if role in PICTURES] != ["image"]:
            raise ValueError("TANDA's sequences can augment one image per example.")

    def _output_size(self, size: Shape) -> Shape:
        for layer in self._members:
            if tuple(layer._output_size(size)) != tuple(size):
                raise ValueError(f"{layer._label()} must keep the images' size {size}.")
        return size

    def _follow(
        self, batch: Batch, draws: Draws, choices: Tensor, every: bool
    ) -> Tensor:
        """The pixels after `every` step, or the last. A choice of -1 does nothing."""

        def step(pixels: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
            choice, seed = turn
            now, own = _with_pixels(batch, pixels), Draws(self._generator, seed)
            for index, layer in enumerate(self._members):
                now = layer._augment(now, own, ops.equal(choice, index))
            return tf.ensure_shape(
                ops.cast(now.images.pixels, pixels.dtype), pixels.shape
            )

        # A loop, so that each transformation is traced once.
        turns = ops.transpose(choices), draws.below((choices.shape[1], 2), 2**30)
        loop = tf.scan if every else tf.foldl
        return loop(step, turns, batch.images.pixels, parallel_iterations=1)

    def states(self, images: Tensor, draws: Draws, choices: Tensor) -> Tensor:
        """All images as they start, then all after the first step, and so on."""
        adapter = InputAdapter(self, {IMAGES: images}, True)
        batch = adapter.batch(adapter.tensors(adapter.used), None)
        states = self._follow(batch, draws, choices, True)
        states = ops.moveaxis(states, 4, 2) if batch.images.channels_first else states
        states = ops.reshape(states, (-1, *ops.shape(images)[1:]))
        return ops.concatenate([images, states])

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        assert self.controller is not None
        uniform = draws.uniform((batch.count, self.controller.length))
        choices = ops.where(active[:, None], self.controller.sample(uniform), -1)
        return _with_pixels(batch, self._follow(batch, draws, choices, False))


def _with_pixels(batch: Batch, pixels: Tensor) -> Batch:
    return batch.map_pictures(lambda images: images.replace(pixels=pixels))
