import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers

from keras_hidden.layers import SpectralNormalization
from tests.layers.wrappers.wrapped import assert_close, each, gradients, spectral_norm
from tests.support import assert_same_arrays, normal


def with_state(u, kernel, **options):
    dense = layers.Dense(kernel.shape[1], use_bias=False)
    layer = SpectralNormalization(dense, **options)
    layer.build((None, len(kernel)))
    layer.set_weights([u, kernel])
    return layer


def test_diagonal_3_1_converges_to_act_as_1_and_a_third():
    layer = with_state(np.array([0.1, 1.0]), np.diag([3.0, 1.0]))
    for _ in range(10):
        layer(np.eye(2), training=True)
    assert_close(layer(np.eye(2)), np.diag([1, 1 / 3]))
    np.testing.assert_array_equal(layer.layer.kernel, np.diag([3, 1]))


@each()
def test_every_kernel_is_normalized_from_the_first_call_and_folds(kind):
    x, layer = kind.batch(), SpectralNormalization(kind.make())
    first = layer(x)
    stored = layer.layer.get_weights()
    expected = list(stored)
    for i, axes in enumerate(kind.input_axes):
        expected[i] = stored[i] / spectral_norm(stored[i], axes)
    assert_close(first, kind.output(x, expected), 5e-3)
    assert_close(layer.fold()(x), first)

    _, found = gradients(layer, x, layer.layer.weights[: len(kind.input_axes)])
    for kernel, gradient in zip(stored, found, strict=False):
        assert gradient.any()
        assert_close(np.sum(kernel * gradient), 0, 1e-4)
    assert_same_arrays(layer.layer.get_weights(), stored)


@pytest.mark.parametrize("iterations", [1, 3])
def test_iterations_and_gradient_are_those_of_the_paper(iterations):
    x, upstream = normal(5, 4), normal(5, 3, seed=1)
    u, w = normal(3, seed=2), normal(4, 3, seed=3)
    layer = with_state(u, w, power_iterations=iterations)
    at_inference = layer(x)
    np.testing.assert_array_equal(layer.get_weights()[0], u)

    y, (gradient,) = gradients(layer, x, [layer.layer.kernel], upstream)

    for _ in range(iterations):
        v = w @ u / np.linalg.norm(w @ u)
        u = v @ w / np.linalg.norm(v @ w)
    sigma, by_w = v @ w @ u, x.T @ upstream
    assert_close(y, x @ w / sigma)
    assert_close(at_inference, x @ w / np.linalg.norm(w, 2))
    assert_close(layer.get_weights()[0], u)
    assert_close(gradient, (by_w - np.sum(by_w * w / sigma) * np.outer(v, u)) / sigma)


def crowded(rows, columns):
    """A kernel of norm 3, whose singular values lie 0.5% apart."""
    left, _, right = np.linalg.svd(normal(rows, columns), full_matrices=False)
    return left * 3 * 0.995 ** np.arange(len(right)) @ right


@pytest.mark.parametrize(
    "u, kernel",
    [
        (normal(80), crowded(100, 80)),
        (normal(80), crowded(5, 80)),
        (normal(4), 1e9 * crowded(1, 4)),
        (np.array([1.0, 0.0]), np.diag([1.0, 3.0])),
    ],
    ids=["crowded", "wide", "huge", "second vector"],
)
def test_a_stale_vector_gives_the_true_norm_and_gradient_and_stays(u, kernel):
    layer, x = with_state(u, kernel), np.eye(len(kernel), dtype="float32")
    before = layer.get_weights()
    left, values, right = np.linalg.svd(kernel, full_matrices=False)
    normalized = kernel / values[0]
    with tf.GradientTape() as tape:
        total = tf.reduce_sum(y := layer(x))
    gradient = tape.gradient(total, layer.layer.kernel) * values[0]

    assert_close(y, normalized)
    assert_close(gradient, 1 - normalized.sum() * np.outer(left[:, 0], right[0]), 0.01)
    assert_close(layer.fold().kernel, normalized)
    layer.trainable = False
    assert_close(layer(x, training=True), normalized)
    assert_same_arrays(layer.get_weights(), before)


def test_the_vector_of_a_new_layer_is_not_stale():
    kernel = crowded(100, 80) + normal(100, 80, scale=0.01, seed=1)
    start = keras.initializers.Constant(kernel)
    layer = SpectralNormalization(layers.Dense(80, kernel_initializer=start))
    layer.build((None, 100))
    u = layer.get_weights()[0]
    moved = kernel.T @ kernel @ u
    assert np.linalg.norm(moved / np.linalg.norm(moved) - u) < 0.01


def test_fold_corrects_a_vector_that_passes_for_fresh():
    layer = with_state(np.array([1.0, 0, 0, 0]), np.diag([1, 1.05, 0.1, 0.1]))
    assert_close(layer(np.eye(4))[1, 1], 1.05)
    assert_close(layer.fold().kernel[1, 1], 1)


@pytest.mark.parametrize("xla", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_the_bound_holds_in_a_loop_that_never_says_training(xla):
    layer = SpectralNormalization(layers.Dense(16, use_bias=False))
    x, optimizer = normal(64, 24), keras.optimizers.Adam(0.01)
    layer.build(x.shape)
    optimizer.build(weights := layer.trainable_weights)
    vector = layer.get_weights()[0]

    @tf.function(jit_compile=xla, autograph=False)
    def step():
        with tf.GradientTape() as tape:
            loss = -tf.reduce_mean(tf.abs(layer(x)))
        optimizer.apply(tape.gradient(loss, weights), weights)
        return layer(np.eye(24))

    norms = [np.linalg.norm(step(), 2) for _ in range(200)]
    assert_close(norms, np.ones(200), 0.01)
    np.testing.assert_array_equal(layer.get_weights()[0], vector)


def test_a_zero_kernel_gives_zeros_and_is_normalized_once_it_has_grown():
    x = normal(5, 4)
    layer = SpectralNormalization(layers.Dense(3, kernel_initializer="zeros"))
    layer.build(x.shape)
    y, (gradient,) = gradients(layer, x, [layer.layer.kernel])
    assert not y.any()
    assert_close(gradient, x.T @ np.ones((5, 3)))
    layer.layer.kernel.assign(gradient)
    assert_close(layer(x), x @ gradient / spectral_norm(gradient))


def test_keras_own_layer_overwrites_the_kernel_and_skips_inference():
    layer = layers.SpectralNormalization(layers.Dense(2, use_bias=False), 20)
    layer.build((None, 2))
    layer.layer.kernel.assign(np.diag([3.0, 1.0]))
    assert_close(layer(np.eye(2)), np.diag([3, 1]))
    layer(np.eye(2), training=True)
    assert_close(layer.layer.kernel, np.diag([1, 1 / 3]))
