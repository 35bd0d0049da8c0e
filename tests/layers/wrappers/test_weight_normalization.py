import numpy as np
import pytest
from keras import layers

from keras_hidden.layers import WeightNormalization
from tests.layers.wrappers.wrapped import assert_close, each, gradients, lengths
from tests.support import assert_same_arrays, normal


def test_direction_3_4_with_gain_10_acts_as_6_8():
    layer = WeightNormalization(layers.Dense(1, use_bias=False))
    layer.build((None, 2))
    layer.set_weights([np.array([10.0]), np.array([[3.0], [4.0]])])
    assert_close(layer(np.eye(2)), [[6], [8]])


@each()
def test_every_kernel_is_normalized_per_unit_and_folds(kind):
    x, plain = kind.batch(), kind.make()
    before = plain(x)
    layer = WeightNormalization(plain)
    assert_close(layer(x), before)

    stored = plain.get_weights()
    expected = list(stored)
    for i, (axes, gain) in enumerate(zip(kind.input_axes, layer.gains, strict=True)):
        gain.assign(normal(*gain.shape, seed=i))
        expected[i] = stored[i] / lengths(stored[i], axes)
        expected[i] *= np.expand_dims(gain.numpy(), axes)

    kernels = plain.weights[: len(layer.gains)]
    y, found = gradients(layer, x, kernels)
    assert_close(y, kind.output(x, expected))
    for axes, kernel, gradient in zip(kind.input_axes, stored, found, strict=False):
        assert gradient.any()
        assert_close(np.sum(kernel * gradient, axes), 0, 1e-4)
    folded = layer.fold()
    assert type(folded) is type(plain)
    assert_close(folded(x), y)
    assert_same_arrays(plain.get_weights(), stored)


def test_gradients_are_those_of_the_paper():
    x, upstream = normal(5, 4), normal(5, 3, seed=1)
    layer = WeightNormalization(layers.Dense(3, use_bias=False))
    layer.build(x.shape)
    g, v = normal(3, seed=2), normal(4, 3, seed=3)
    layer.set_weights([g, v])

    _, (by_g, by_v) = gradients(layer, x, layer.weights, upstream)

    by_w, norm = x.T @ upstream, lengths(v)[0]
    expected = np.sum(by_w * v, 0) / norm
    assert_close(by_g, expected)
    assert_close(by_v, g / norm * by_w - g * expected / norm**2 * v)


def test_a_zero_kernel_gives_zeros_and_can_learn():
    x = normal(5, 4)
    layer = WeightNormalization(layers.Dense(3, kernel_initializer="zeros"))
    layer.build(x.shape)
    y, (gradient,) = gradients(layer, x, [layer.layer.kernel])
    assert not y.any()
    assert_close(gradient, x.T @ np.ones((5, 3)))


@pytest.mark.parametrize("scale", [1e-9, 1e6])
def test_the_direction_may_lie_outside_the_range_of_float16(scale):
    x, v = normal(5, 4), normal(4, 3, seed=1)
    layer = WeightNormalization(layers.Dense(3, use_bias=False, dtype="mixed_float16"))
    layer.build(x.shape)
    layer.set_weights([np.ones(3), v * scale])
    y = layer(x)
    assert y.dtype == "float16"
    assert_close(y, x @ (v / lengths(v)), 5e-3)
