"""Instance normalization, ScaleNorm and FixNorm, and the docs' claims about Keras."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden.layers import InstanceNormalization, ScaleNorm
from tests.layers.normalization import formulas as formulas
from tests.support import normal

X = normal(3, 4, 5, 6, scale=2, mean=1)


def close(actual, expected):
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_instance_normalization_takes_the_weights_of_a_group_per_channel():
    ours, stock = InstanceNormalization(), layers.GroupNormalization(-1, epsilon=1e-5)
    for layer in (ours, stock):
        layer.build(X.shape)
        layer.set_weights([normal(6), normal(6, seed=1)])
    close(ours(X), stock(X))


def test_instance_normalization_warns_that_1x1_maps_lose_their_input():
    with pytest.warns(UserWarning, match="one position"):
        close(InstanceNormalization()(X[:, :1, :1]), 0)


def test_scale_norm_has_one_scalar_that_starts_at_the_root_of_the_width():
    layer = ScaleNorm()
    close(layer(np.array([[3.0, 4.0]])), [[0.84853, 1.13137]])
    assert [weight.numpy() for weight in layer.weights] == [np.float32(2**0.5)]


def test_scale_norm_floors_the_norm_and_lets_a_zero_vector_learn():
    layer = ScaleNorm(scale_initializer="ones")
    x = tf.constant([[3e-6, 4e-6], [0.0, 0.0]])
    with tf.GradientTape() as tape:
        tape.watch(x)
        y = layer(x)
    close(y, [[0.3, 0.4], [0, 0]])
    close(tape.gradient(y, x)[1], [1, 1])


def test_fix_norm_gives_logits_that_are_the_scale_times_a_cosine():
    table, hidden = normal(7, 4, scale=0.01), normal(2, 4, seed=1)
    words = layers.UnitNormalization()(table)
    logits = keras.ops.matmul(ScaleNorm()(hidden), keras.ops.transpose(words))
    lengths = np.outer(np.linalg.norm(hidden, axis=1), np.linalg.norm(table, axis=1))
    close(logits, 2 * hidden @ table.T / lengths)


def test_keras_batch_normalization_is_the_papers_with_its_own_defaults():
    layer, (mean, variance) = layers.BatchNormalization(), formulas.moments(X, "batch")
    close(layer(X, training=True), formulas.standardized(X, mean, variance, 1e-3))
    close(layer(X), formulas.standardized(X, mean / 100, 0.99 + variance / 100, 1e-3))


def test_keras_batch_normalization_leaves_out_padding():
    mask = normal(3, 4, 5) > 0
    y = layers.BatchNormalization(epsilon=1e-5)(X, mask=mask, training=True)
    close(y[mask], formulas.batch(X, mask)[mask])


def test_keras_batch_normalization_without_scale_still_divides():
    layer = layers.BatchNormalization(scale=False, epsilon=1e-5)
    close(layer(X, training=True), formulas.batch(X))


def test_keras_renorm_has_no_limits_by_default():
    y = layers.BatchNormalization(renorm=True)(10 * X + 40, training=True)
    np.testing.assert_allclose(y, 10 * X + 40, rtol=1e-2, atol=1e-2)


def test_keras_layer_normalization_reduces_the_last_axis_alone():
    moments = X.mean(-1, keepdims=True), X.var(-1, keepdims=True)
    close(layers.LayerNormalization()(X), formulas.standardized(X, *moments, 1e-3))


@pytest.mark.parametrize("groups", [1, 2, 6])
def test_keras_group_normalization_spans_layer_to_instance_normalization(groups):
    expected = [
        formulas.standardized(part, *formulas.moments(part, "layer"), 1e-3)
        for part in np.split(X, groups, axis=-1)
    ]
    layer = layers.GroupNormalization(groups)
    close(layer(X), np.concatenate(expected, axis=-1))
    assert layer.gamma.shape == layer.beta.shape == (6,)


def test_keras_group_normalization_counts_padding():
    x = X[:, 0].copy()
    x[:, -2:] = 0
    y = layers.GroupNormalization(-1, epsilon=1e-5)(layers.Masking()(x))
    close(y, formulas.instance(x))


def test_keras_unit_normalization_is_the_layer_wise_l2_normalization():
    layer = layers.UnitNormalization()
    close(layer(X), X / np.linalg.norm(X, axis=-1, keepdims=True))
    assert not layer.weights
    assert not layer.losses


def test_keras_unit_normalization_overflows_in_float16_and_scale_norm_does_not():
    x = np.array([[300.0, 400.0]], "float16")
    close(layers.UnitNormalization(dtype="mixed_float16")(x), 0)
    close(layers.UnitNormalization(dtype="float32")(x), [[0.6, 0.8]])
    ours = ScaleNorm(scale_initializer="ones", trainable=False, dtype="mixed_float16")
    close(ours(x), np.float16([[0.6, 0.8]]))
