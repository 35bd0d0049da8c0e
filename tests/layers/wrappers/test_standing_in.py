"""A kernel wrapper in place of a layer that another layer holds."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from keras_hidden.layers import DropConnect, SpectralNormalization, WeightNormalization
from tests.layers.wrappers.wrapped import assert_close
from tests.support import normal


class Reader(keras.Layer):
    """Computes with the kernel of the layer that it holds."""

    def __init__(self, dense, **kwargs):
        super().__init__(**kwargs)
        self.dense = dense

    def build(self, shape):
        self.dense.build(shape)

    def call(self, x):
        return self.dense.activation(x @ self.dense.kernel + self.dense.bias)


def test_public_attributes_are_read_from_the_layer_and_written_to_it():
    dense = layers.EinsumDense("ab,bc->ac", 2, "relu")
    layer = WeightNormalization(WeightNormalization(dense))
    layer.build((None, 3))
    assert (layer.equation, layer.activation) == ("ab,bc->ac", keras.activations.relu)
    layer.activation = keras.activations.tanh
    assert dense.activation is keras.activations.tanh
    assert layer.gains[0] is not layer.layer.gains[0]
    for name in ("units", "_kernel", "output"):
        assert not hasattr(layer, name)
    assert "equation" not in dir(layer)


@pytest.mark.parametrize("policy", ["float32", "mixed_float16"])
def test_a_parent_reads_the_transformed_kernel_with_its_gradient(policy):
    layer = WeightNormalization(layers.Dense(2, "tanh", dtype=policy))
    parent, x = Reader(layer, dtype=policy), normal(4, 3)
    parent.build(x.shape)
    layer.gains[0].assign([2.0, 3.0])
    with tf.GradientTape() as tape:
        y = parent(x)
    v = layer.layer.kernel.numpy()
    assert_close(y, np.tanh(x @ (v / np.linalg.norm(v, axis=0) * [2, 3])), 5e-3)
    assert np.all(tape.gradient(y, layer.gains[0]))


def test_a_tied_embedding_is_normalized_in_both_directions():
    layer = SpectralNormalization(layers.ReversibleEmbedding(7, 3))
    layer.build()
    ids = keras.Input((2,), dtype="int32")
    model = keras.Model(ids, layer(layer(ids), reverse=True))
    table = layer.layer.embeddings.numpy()
    table = table / np.linalg.norm(table, 2)
    assert model.output.shape == (None, 2, 7)
    assert_close(model(ops.array([[1, 4]]))[0], table[[1, 4]] @ table.T, 1e-3)
    assert_close(layer.embeddings, table, 1e-3)


def test_what_would_bypass_the_wrapper_is_named():
    with pytest.warns(UserWarning, match=r"`kernel`.*no noise"):
        Reader(DropConnect(layers.Dense(2)))(normal(4, 3), training=True)
    with pytest.raises(AttributeError, match=r"`cell` would bypass.*fold"):
        _ = WeightNormalization(layers.GRU(2)).cell
    with pytest.raises(ValueError, match=r"fold.*LoRA"):
        WeightNormalization(layers.Dense(2)).enable_lora(1)
