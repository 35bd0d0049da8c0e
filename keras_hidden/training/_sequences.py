"""Applies the user's transformations in the sequences that a controller draws."""

import random
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
import tensorflow as tf
from keras import ops

from keras_hidden._core import checks
from keras_hidden._core.seeds import Draws
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.augment._engine._base import Augmentation
from keras_hidden.augment._engine._batch import Batch
from keras_hidden.augment._engine._stage import Trait
from keras_hidden.augment._layers._compose import Group
from keras_hidden.text._base import TextAugmenter
from keras_hidden.training._shared._controller import Controller


def _name(function: Any) -> str:
    return getattr(function, "__name__", repr(function))


@keras.saving.register_keras_serializable(package="keras_hidden")
class ImageFunction(Augmentation):
    """A Python function of one image, as a NumPy array."""

    _TRAITS = Trait.REFUSES_TARGETS
    _PARTS = ("function",)

    def __init__(self, function: Callable[[np.ndarray], Any], **kwargs: Any) -> None:
        super().__init__(**kwargs)
        self.function = function

    def _label(self) -> str:
        return f"The transformation {_name(self.function)}"

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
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

        pixels = tf.numpy_function(run, [batch.pixels, active], batch.dtype)
        return batch.but(pixels=tf.ensure_shape(pixels, batch.pixels.shape))


@keras.saving.register_keras_serializable(package="keras_hidden")
class ImageSequences(Group):
    """Gives each image a sequence of transformations. `TANDA.augmenter` makes one.

    Without a `controller` it can only follow given choices.
    """

    _PARTS = (*Group._PARTS, "controller")

    def __init__(
        self, layers: Sequence[Any], controller: Controller | None = None, **kwargs: Any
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

    def _output_size(self, size: Shape) -> Shape:
        for layer in self._members:
            if tuple(layer._output_size(size)) != tuple(size):
                raise ValueError(f"{layer._label()} must keep the images' size {size}.")
        return size

    def follow(
        self, batch: Batch, draws: Draws, choices: Tensor, every: bool
    ) -> Tensor:
        """The pixels after `every` step, or the last. A choice of -1 does nothing."""

        def step(pixels: Tensor, turn: tuple[Tensor, Tensor]) -> Tensor:
            choice, seed = turn
            now, own = batch.but(pixels=pixels), Draws(self._generator, seed)
            for index, layer in enumerate(self._members):
                now = layer._augment(now, own, ops.equal(choice, index))
            return tf.ensure_shape(ops.cast(now.pixels, batch.dtype), pixels.shape)

        # A loop, so that each transformation is traced once.
        turns = ops.transpose(choices), draws.below((choices.shape[1], 2), 2**30)
        loop = tf.scan if every else tf.foldl
        return loop(step, turns, batch.pixels, parallel_iterations=1)

    def _apply(self, batch: Batch, draws: Draws, active: Tensor) -> Batch:
        assert self.controller is not None
        choices = self.controller.sample(
            draws.uniform((batch.count, self.controller.length))
        )
        choices = ops.where(active[:, None], choices, -1)
        return batch.but(pixels=self.follow(batch, draws, choices, False))


def follow_text(
    transformations: Sequence[Any],
    text: str,
    choices: Sequence[int],
    draws: random.Random,
) -> list[str]:
    """The text, and what each step makes of it."""
    states = [text]
    for function in (transformations[choice] for choice in choices):
        if isinstance(function, TextAugmenter):
            (result,) = function._one_each(states[-1:], draws)
        elif not isinstance(result := function(states[-1]), str):
            raise TypeError(
                f"The transformation {_name(function)} must give a string, but gave "
                f"{result!r:.200}."
            )
        states.append(result)
    return states


class TextSequences(TextAugmenter):
    """Gives each text a sequence of transformations. `TANDA.augmenter` makes one."""

    def __init__(
        self,
        transformations: Sequence[Any],
        controller: Controller,
        seed: int | None = None,
    ) -> None:
        super().__init__(seed)
        self._transformations, self._controller = list(transformations), controller

    def _variants(
        self, texts: list[str], count: int, draws: random.Random
    ) -> list[list[str]]:
        shape = (len(texts) * count, self._controller.length)
        uniform = np.random.default_rng(draws.getrandbits(64)).random(shape)
        choices = np.reshape(self._controller.sample(uniform), (-1, count, shape[1]))
        return [
            [follow_text(self._transformations, text, one, draws)[-1] for one in own]
            for text, own in zip(texts, choices, strict=True)
        ]
