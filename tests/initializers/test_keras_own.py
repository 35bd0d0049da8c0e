"""The claims that the manual makes about Keras's initializers and optimizers."""

import keras
import numpy as np
import pytest
from keras import initializers, layers, optimizers

from tests.support import normal


def identity_rnn(gain):
    return layers.SimpleRNN(
        4,
        activation="relu",
        recurrent_initializer=initializers.Identity(gain),
        kernel_initializer=initializers.RandomNormal(stddev=0.001),
    )


def steps(optimizer, gradient, count):
    variable = keras.Variable(np.zeros_like(gradient))
    for _ in range(count):
        optimizer.apply([keras.ops.array(gradient)], [variable])
    return -variable.numpy()


@pytest.mark.parametrize("gain", [1.0, 0.01])
def test_identity_rnn_scales_its_state_by_the_gain_at_each_step(gain):
    state = keras.ops.abs(normal(2, 4))
    last = identity_rnn(gain)(np.zeros((2, 3, 5)), initial_state=state)
    np.testing.assert_allclose(last, gain**3 * state, rtol=1e-5)


def test_identity_fills_only_the_first_gate_of_a_fused_kernel():
    first, *others = np.hsplit(np.array(initializers.Identity()((3, 12))), 4)
    np.testing.assert_array_equal(first, np.eye(3))
    assert not np.any(others)


def test_orthogonal_leaves_no_gate_of_a_fused_kernel_orthogonal():
    for gate in np.hsplit(np.array(initializers.Orthogonal()((16, 64))), 4):
        assert np.linalg.norm(gate, 2) < 1


def test_layers_that_share_an_unseeded_keras_initializer_start_equal():
    initializer = initializers.HeNormal()
    np.testing.assert_array_equal(initializer((4, 4)), initializer((4, 4)))


def test_small_constant_bias_starts_every_relu_active():
    layer = layers.Dense(4, "relu", bias_initializer=initializers.Constant(0.01))
    np.testing.assert_allclose(layer(np.zeros((2, 3))), 0.01)


def test_normalization_standardizes_each_feature_and_survives_a_constant_one():
    x = normal(200, 3) * np.float32([1, 500, 0]) + np.float32([5, -100, 2])
    layer = layers.Normalization()
    layer.adapt(x)
    expected = (x - x.mean(0)) / np.maximum(x.std(0), 1e-7)
    np.testing.assert_allclose(layer(x), expected, atol=1e-4)


def test_adam_steps_by_its_learning_rate_whatever_the_gradients_scale():
    moved = steps(optimizers.Adam(), np.float32([0.01, -1000]), 3)
    np.testing.assert_allclose(moved, [0.003, -0.003], rtol=1e-3)


def test_adadelta_is_the_papers_only_at_a_learning_rate_of_one():
    gradient = np.float32([0.01, -1000])
    expected, squares, updates = 0, 0, 0
    for _ in range(3):
        squares = 0.95 * squares + 0.05 * gradient**2
        step = gradient * np.sqrt((updates + 1e-6) / (squares + 1e-6))
        expected, updates = expected + step, 0.95 * updates + 0.05 * step**2
    papers = steps(optimizers.Adadelta(1.0, epsilon=1e-6), gradient, 3)
    default = steps(optimizers.Adadelta(epsilon=1e-6), gradient, 3)
    np.testing.assert_allclose([papers, 1000 * default], [expected] * 2, rtol=1e-4)
