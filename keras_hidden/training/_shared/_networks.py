"""The networks beside the user's model: their holders, their steps and defaults."""

import math
import warnings
from collections.abc import Callable
from typing import Any

import keras
from keras import layers, ops, tree

from keras_hidden._core import checks, tensorflow_glue
from keras_hidden._core.model import model_outputs, tasks
from keras_hidden._core.typing import Shape, Tensor
from keras_hidden.training._shared import _base
from keras_hidden.training._shared._empty import require_examples


class SideNetwork(keras.layers.Layer):
    """Holds the user's network, or a default once the data's shape is known.

    Args:
        argument: The name that the user knows it by.
        network: The user's, or `None`.
        learning_rate: Gives it an optimizer of its own, the customary one for GANs.
        optimizer: Takes the place of that one.
    """

    def __init__(
        self,
        argument: str,
        network: Any,
        learning_rate: float | None = None,
        optimizer: keras.Optimizer | None = None,
    ) -> None:
        super().__init__(name=argument, autocast=False)
        if not isinstance(network, keras.Model | None):
            raise checks.invalid(argument, "a Keras model", network)
        if tasks.has_preprocessor(network):
            warnings.warn(
                f"The preprocessor of `{argument}` is not applied: a helper network "
                "gets its inputs as they are here, with pixels from -1 to 1. Set its "
                "`preprocessor` to None.",
                stacklevel=3,
            )
        self.network: Any = network
        if optimizer is None and learning_rate is not None:
            optimizer = keras.optimizers.Adam(learning_rate, beta_1=0.5)
        is_half = (network or self).dtype_policy.name == "mixed_float16"
        is_scaled = isinstance(optimizer, keras.optimizers.LossScaleOptimizer)
        if optimizer is not None and is_half and not is_scaled:
            optimizer = keras.optimizers.LossScaleOptimizer(optimizer)
        self.optimizer: Any = optimizer

    def prepare(
        self,
        default: Callable[[], keras.Model],
        takes: Shape,
        gives: Shape | None = None,
        dtype: str = "float32",
    ) -> None:
        """Builds the network for examples of one shape, and checks what it gives."""
        if self.network is None:
            self.network = default()
        result = self.network(keras.KerasTensor((None, *takes), dtype))
        shape = None if tree.is_nested(result) else tuple(result.shape[1:])
        if shape is None or (gives and not checks.shapes_agree(shape, gives)):
            raise ValueError(
                f"`{self.name}` must turn examples of the shape {takes} into one output"
                f"{f' of the shape {gives}' if gives else ''}, but it gives {result}."
            )
        # While Keras only traces shapes, the weights do not exist yet.
        if self.optimizer is not None and not tensorflow_glue.in_graph():
            self.optimizer.build(self.network.trainable_weights)
        self.built = True

    def run(self, inputs: Tensor, training: bool) -> Tensor:
        require_examples("x", inputs)
        return ops.cast(self.network(inputs, training=training), "float32")

    def penalty(self) -> Tensor:
        """Its regularizers' losses, after a run."""
        return sum(ops.sum(ops.cast(loss, "float32")) for loss in self.network.losses)

    def descend(self, loss: Callable[[], Tensor]) -> Tensor:
        weights = self.network.trainable_weights
        return _base.descend(
            self.optimizer, weights, lambda: (loss() + self.penalty(), None)
        )[0]


# Keras files a layer's weights under the name of its class, and released files have
# this one.
SideNetwork.__name__ = "Player"


class Discriminator(SideNetwork):
    """Tells real examples from fakes, by one logit for each or for each patch."""

    def __init__(
        self,
        argument: str,
        network: Any,
        learning_rate: float,
        least_squares: bool = False,
        optimizer: keras.Optimizer | None = None,
    ) -> None:
        super().__init__(argument, network, learning_rate, optimizer)
        self._least_squares = least_squares
        if network is not None and model_outputs.reading_by_activation(network):
            rule = "a model that ends without a sigmoid or a softmax"
            raise checks.invalid(argument, rule, network)

    def _loss(self, examples: Tensor, is_real: bool, training: bool) -> Tensor:
        scores = self.run(examples, training)
        if self._least_squares:
            losses = ops.square(scores - float(is_real))
        else:
            losses = ops.softplus(-scores if is_real else scores)
        return ops.mean(losses, tuple(range(1, len(losses.shape))))

    def cost(self, fakes: Tensor) -> Tensor:
        """What each fake costs its maker: `-log D`, or its squared gap from real."""
        return self._loss(fakes, True, False)

    def learn(self, real: Tensor, fakes: Tensor) -> Tensor:
        """One step, which changes this network alone. Gives its loss."""

        def loss() -> Tensor:
            sides = (self._loss(real, True, True), self._loss(fakes, False, True))
            return sum(map(ops.mean, sides)) / 2

        return self.descend(loss)


# What a default discriminator of text reads: this many words, hashed to these many ids.
WORDS, WORD_IDS = 64, 8192
_SAME = {"padding": "same", "data_format": "channels_last"}


def _convolutions(x: Tensor, *widths: int, size: int = 3, strides: int = 1) -> Tensor:
    for width in widths:
        x = layers.Conv2D(width, size, strides, activation="leaky_relu", **_SAME)(x)
    return x


def _to_image(x: Tensor, channels: int, data_format: str) -> Tensor:
    x = layers.Conv2D(channels, 3, activation="tanh", **_SAME)(x)
    return layers.Permute((3, 1, 2))(x) if data_format == "channels_first" else x


def _image_model(
    shape: Shape, data_format: str, body: Callable[[Tensor], Tensor]
) -> keras.Model:
    inputs = keras.Input(shape)
    is_first = data_format == "channels_first"
    x = layers.Permute((2, 3, 1))(inputs) if is_first else inputs
    return keras.Model(inputs, body(x))


def _channels_last(shape: Shape, data_format: str) -> tuple:
    return (*shape[1:], shape[0]) if data_format == "channels_first" else tuple(shape)


def discriminator(shape: Shape, data_format: str) -> keras.Model:
    """One logit per image."""

    def body(x: Tensor) -> Tensor:
        x = _convolutions(x, 16, 32, size=4, strides=2)
        if None in shape:
            return layers.Dense(1)(ops.mean(x, (1, 2)))
        while min(x.shape[1:3]) > 8:
            x = _convolutions(x, 64, size=4, strides=2)
        x = layers.Flatten("channels_last")(x)
        return layers.Dense(1)(layers.Dense(64, "leaky_relu")(x))

    return _image_model(shape, data_format, body)


def patch_discriminator(shape: Shape, data_format: str) -> keras.Model:
    """A score for each patch of 18 pixels."""

    def body(x: Tensor) -> Tensor:
        return layers.Conv2D(1, 3, **_SAME)(_convolutions(x, 16, 32, size=4, strides=2))

    return _image_model(shape, data_format, body)


def text_discriminator(length: int | None, ids: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int64"),
            layers.Embedding(ids, 32),
            layers.Conv1D(64, 3, activation="leaky_relu", **_SAME),
            layers.GlobalMaxPooling1D("channels_last"),
            layers.Dense(1),
        ]
    )


def generator(features: int, shape: Shape, data_format: str) -> keras.Model:
    height, width, channels = _channels_last(shape, data_format)
    if None in shape:
        raise ValueError(f"Generated images need a known size. Received: {shape=}")
    doublings = max(1, math.ceil(math.log2(max(height, width) / 8)))
    start = (-(-height // 2**doublings), -(-width // 2**doublings), 32)
    inputs = keras.Input((features,))
    x = layers.Reshape(start)(layers.Dense(math.prod(start), "leaky_relu")(inputs))
    for _ in range(doublings):
        x = layers.Conv2DTranspose(32, 4, 2, activation="leaky_relu", **_SAME)(x)
    return keras.Model(inputs, _to_image(x[:, :height, :width], channels, data_format))


def blender(stacked: Shape, channels: int, data_format: str) -> keras.Model:
    """Five layers of 16 channels, from a stack of images to one."""

    def body(x: Tensor) -> Tensor:
        return _to_image(_convolutions(x, 16, 16, 16, 16), channels, data_format)

    return _image_model(stacked, data_format, body)


def translator(shape: Shape, data_format: str) -> keras.Model:
    """A residual net at full resolution, for images of any size."""
    channels = _channels_last(shape, data_format)[2]

    def body(x: Tensor) -> Tensor:
        x = _convolutions(x, 16, size=5)
        for _ in range(2):
            x = x + layers.Conv2D(16, 3, **_SAME)(_convolutions(x, 16))
        return _to_image(x, channels, data_format)

    is_first = data_format == "channels_first"
    free = (channels, None, None) if is_first else (None, None, channels)
    return _image_model(free, data_format, body)
