"""Dropout of whole words from an embedding."""

from typing import Any

import keras
from keras import ops

from keras_hidden._core import checks, seeds
from keras_hidden._core.config import Configured
from keras_hidden._core.model.layer_kinds import DropRate
from keras_hidden._core.typing import Shape, Tensor


@keras.saving.register_keras_serializable(package="keras_hidden")
class WordDropout(Configured, DropRate):
    """Wraps an embedding, and drops word types from each sequence in training.

    Computes `embedding(id) * m[id] / (1 - p)`, where `m[id]` is 0 with the
    probability `p`, else 1. Each example has its own `m`, so a word vanishes from
    all of its places in one sequence, and may stay in the next. A dropped word is
    still a step: the padding mask of `mask_zero=True` passes through unchanged.

    The cost does not depend on the size of the vocabulary.

    Args:
        layer: A `keras.layers.Embedding`, or a kernel wrapper around one.
        rate: The share of words to drop, at least 0 and below 1. The dropout
            callbacks can move it.
        seed: Makes the masks repeatable.

    Example:
        >>> embed = kh.layers.WordDropout(keras.layers.Embedding(100, 4), 0.5)
        >>> y = np.array(embed(np.array([[7, 3, 7, 7]]), training=True))
        >>> bool((y[0, 0] == y[0, 2:]).all())
        True

    Reference:
        Gal and Ghahramani, 2016, https://arxiv.org/abs/1512.05287
    """

    _ARGUMENTS = ("seed",)
    _PARTS = ("layer",)

    def __init__(
        self, layer: keras.Layer, rate: float, *, seed: int | None = None, **kwargs: Any
    ) -> None:
        embedding = layer
        while hasattr(embedding, "layer"):
            embedding = embedding.layer
        if not isinstance(embedding, keras.layers.Embedding):
            fix = "Write `WordDropout(keras.layers.Embedding(...), rate)`."
            raise checks.invalid("layer", "an Embedding layer", layer, fix)
        super().__init__(rate, **kwargs)
        # Half precision would round ids that come as floats.
        self.autocast = False
        self.layer = layer
        if not self.trainable:
            layer.trainable = False
        self.supports_masking = True
        self.seed = checks.seed(seed)
        self._generator = seeds.for_layer("words", self.seed)

    def build(self, input_shape: Shape) -> None:
        if not self.layer.built:
            self.layer.build(input_shape)

    def call(self, inputs: Tensor, training: bool = False) -> Tensor:
        vectors = self.layer(inputs)
        if not self._drops(training):
            return vectors
        shape, rate = ops.shape(inputs), self._rate_tensor()
        examples = seeds.Draws.next(self._generator).keys(shape[0])
        examples = ops.reshape(examples, (-1, *[1] * (len(shape) - 1)))
        # Hashing stands in for a mask over the whole vocabulary.
        words = ops.bitwise_xor(examples, ops.cast(inputs, "int32"))
        chances = seeds.uniform_from_keys(ops.reshape(words, (-1,)), 1, "words")
        factors = ops.where(ops.reshape(chances, (*shape, 1)) < rate, 0, 1 / (1 - rate))
        return vectors * ops.cast(factors, vectors.dtype)

    def compute_mask(self, inputs: Tensor, previous_mask: Tensor = None) -> Tensor:
        return self.layer.compute_mask(inputs, previous_mask)

    def compute_output_shape(self, input_shape: Shape) -> Shape:
        return self.layer.compute_output_shape(input_shape)

    def compute_output_spec(self, inputs: Tensor, training: bool = False) -> Tensor:
        return self.layer.compute_output_spec(inputs)
