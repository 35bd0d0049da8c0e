import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden.layers import Shakeout, SpectralNormalization
from tests.layers.wrappers.wrapped import (
    LINEAR,
    assert_close,
    each,
    gradients,
    spectral_norm,
)
from tests.support import normal


def drawn_factors(kind, x, rate, seed):
    """The `r` of a first call. Without strength, dropped inputs get no gradient."""
    x = tf.Variable(x)
    dropout = Shakeout(kind(), rate, strength=0, seed=seed)
    dropout.build(x.shape)
    return (gradients(dropout, x, [x])[1][0] != 0) / (1 - rate)


def test_input_1_and_weight_2_give_minus_0_1_or_4_1():
    layer = Shakeout(layers.Dense(1, use_bias=False))
    layer.build((None, 1))
    layer.layer.kernel.assign([[2.0]])
    y = np.asarray(layer(np.ones((10_000, 1)), training=True))
    assert_close(np.unique(y), [-0.1, 4.1])
    assert y.mean() == pytest.approx(2, abs=0.07)
    assert_close(layer(np.ones((1, 1))), 2)


def test_no_strength_is_dropout_on_the_inputs():
    x = normal(50, 8)
    layer = Shakeout(layers.Dense(8, kernel_initializer="identity"), 0.25, strength=0)
    y = np.asarray(layer(x, training=True))
    assert_close(y, x * (y != 0) / 0.75)
    assert 0.18 < np.mean(y == 0) < 0.32


@each(LINEAR)
def test_every_linear_layer_follows_the_formula(kind):
    x, layer = kind.batch(), Shakeout(kind.make(), 0.25, strength=0.3, seed=1)
    y = layer(x, training=True)
    r = drawn_factors(kind.make, x, 0.25, seed=1)
    w, *middle, b = layer.layer.get_weights()

    def before_activation(x, weights):
        plain = kind.make()
        plain.activation = None
        plain.build(x.shape)
        plain.set_weights(weights)
        return plain(x)

    expected = before_activation(x * r, [w, *middle, b])
    expected += 0.3 * before_activation(x * (r - 1), [np.sign(w), *middle, 0 * b])
    assert_close(y, layer.layer.activation(expected))
    assert_close(layer(x), kind.output(x, [w, *middle, b]))


def test_the_sign_has_the_gradient_of_tanh():
    x, upstream, w = normal(5, 4), normal(5, 3, seed=1), normal(4, 3, seed=2)
    layer = Shakeout(layers.Dense(3), strength=0.3, seed=1)
    layer.build(x.shape)
    layer.layer.kernel.assign(w)
    _, (gradient,) = gradients(layer, x, [layer.layer.kernel], upstream)
    r = drawn_factors(lambda: layers.Dense(3), x, 0.5, seed=1)
    surrogate = 0.3 * (x * (r - 1)).T @ upstream * (1 - np.tanh(w) ** 2)
    assert_close(gradient, (x * r).T @ upstream + surrogate)


def test_channels_first_adds_the_bias_per_channel():
    options = {"data_format": "channels_first", "bias_initializer": "random_normal"}
    x, layer = normal(2, 4, 4), Shakeout(layers.Conv1D(3, 2, **options), 0.0)
    y = layer(x, training=True)
    kernel, bias = layer.layer.get_weights()
    windows = np.lib.stride_tricks.sliding_window_view(x, 2, axis=2)
    assert_close(y, np.einsum("bctk,kcf->bft", windows, kernel) + bias[:, None])


def test_it_shakes_the_normalized_kernel():
    dense = layers.Dense(1, use_bias=False)
    layer = Shakeout(SpectralNormalization(dense))
    y = layer(np.ones((100, 1)), training=True)
    w = dense.kernel.numpy() / spectral_norm(dense.kernel.numpy())
    assert_close(np.unique(y * w), [-0.1, 2.1])


def test_a_subclass_whose_call_would_be_skipped_is_refused():
    class Doubled(layers.Dense):
        def call(self, inputs):
            return 2 * super().call(inputs)

    with pytest.raises(TypeError, match=r"Doubled.*`call` of its own"):
        Shakeout(Doubled(2))
