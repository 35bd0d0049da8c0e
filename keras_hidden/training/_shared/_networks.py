"""The small default networks."""

import math
from collections.abc import Callable

import keras
from keras import layers, ops

from keras_hidden._core.typing import Shape, Tensor

# What a default discriminator of text reads: this many words, hashed to these many ids.
WORDS, WORD_IDS = 64, 8192
_LAST = {"padding": "same", "data_format": "channels_last"}


def _convolutions(x: Tensor, *widths: int, size: int = 3, strides: int = 1) -> Tensor:
    for width in widths:
        x = layers.Conv2D(width, size, strides, activation="leaky_relu", **_LAST)(x)
    return x


def _picture(x: Tensor, channels: int, data_format: str) -> Tensor:
    x = layers.Conv2D(channels, 3, activation="tanh", **_LAST)(x)
    return layers.Permute((3, 1, 2))(x) if data_format == "channels_first" else x


def _on_images(
    shape: Shape, data_format: str, body: Callable[[Tensor], Tensor]
) -> keras.Model:
    inputs = keras.Input(shape)
    is_first = data_format == "channels_first"
    return keras.Model(
        inputs, body(layers.Permute((2, 3, 1))(inputs) if is_first else inputs)
    )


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

    return _on_images(shape, data_format, body)


def patch_discriminator(shape: Shape, data_format: str) -> keras.Model:
    """A score for each patch of 18 pixels."""

    def body(x: Tensor) -> Tensor:
        return layers.Conv2D(1, 3, **_LAST)(_convolutions(x, 16, 32, size=4, strides=2))

    return _on_images(shape, data_format, body)


def text_discriminator(length: int | None, ids: int) -> keras.Model:
    return keras.Sequential(
        [
            keras.Input((length,), dtype="int64"),
            layers.Embedding(ids, 32),
            layers.Conv1D(64, 3, activation="leaky_relu", **_LAST),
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
        x = layers.Conv2DTranspose(32, 4, 2, activation="leaky_relu", **_LAST)(x)
    return keras.Model(inputs, _picture(x[:, :height, :width], channels, data_format))


def blender(shape: Shape, sources: int, data_format: str) -> keras.Model:
    """Five layers of 16 channels, from a stack of images to one."""
    height, width, channels = _channels_last(shape, data_format)
    stacked = (height, width, channels * sources)
    if data_format == "channels_first":
        stacked = (stacked[2], height, width)
    return _on_images(
        stacked,
        data_format,
        lambda x: _picture(_convolutions(x, 16, 16, 16, 16), channels, data_format),
    )


def translator(shape: Shape, data_format: str) -> keras.Model:
    """A residual net at full resolution, for images of any size."""
    channels = _channels_last(shape, data_format)[2]

    def body(x: Tensor) -> Tensor:
        x = _convolutions(x, 16, size=5)
        for _ in range(2):
            x = x + layers.Conv2D(16, 3, **_LAST)(_convolutions(x, 16))
        return _picture(x, channels, data_format)

    is_first = data_format == "channels_first"
    free = (channels, None, None) if is_first else (None, None, channels)
    return _on_images(free, data_format, body)
