import itertools

import keras
import numpy as np
import pytest
import tensorflow as tf

import keras_hidden as kh
from keras_hidden.layers import MaxPoolingDropout1D, MaxPoolingDropout2D
from tests.support import normal

GEOMETRIES = [
    ((9,), (3,), (2,), "same"),
    ((8,), (2,), (3,), "same"),
    ((50,), (40,), (7,), "same"),
    ((7, 6), (3, 3), (2, 2), "valid"),
    ((7, 6), (2, 3), (1, 2), "same"),
    ((3, 4, 5), (2, 3, 2), (2, 1, 2), "same"),
]


def pooling(shape, size, strides, padding, **options):
    layer = getattr(kh.layers, f"MaxPoolingDropout{len(shape)}D")
    return layer(size, strides=strides, padding=padding, **options)


def weighted(units, rate):
    descending = np.sort(units, axis=0)[::-1]
    return np.tensordot((1 - rate) * rate ** np.arange(len(units)), descending, 1)


def spans(length, size, stride, padding):
    if padding == "valid":
        return [slice(i, i + size) for i in range(0, length - size + 1, stride)]
    starts = range(0, length, stride)
    before = max(starts[-1] + size - length, 0) // 2
    return [slice(max(i - before, 0), i - before + size) for i in starts]


def test_worked_example():
    x = np.arange(1.0, 5.0).reshape(1, 2, 2, 1)
    assert np.asarray(MaxPoolingDropout2D(rate=0.5)(x)).item() == 3.0625


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_inference_weights_each_window_by_rank_at_any_size(geometry):
    shape, size, strides, padding = geometry
    x = normal(1, *shape, 2)
    axes = [spans(*axis, padding) for axis in zip(shape, size, strides, strict=True)]
    expected = [
        weighted(x[0][window].reshape(-1, 2), 0.3)
        for window in itertools.product(*axes)
    ]
    expected = np.reshape(expected, (1, *map(len, axes), 2))
    layer = pooling(*geometry, rate=0.3)
    free = tf.TensorSpec([None] * (len(shape) + 1) + [2])
    traced = tf.function(layer, input_signature=[free], autograph=False)

    np.testing.assert_allclose(layer(x), expected, atol=1e-5)
    np.testing.assert_allclose(traced(x), expected, atol=1e-5)
    assert layer.compute_output_shape(x.shape) == expected.shape


def test_windows_of_many_sizes_are_sorted_rightly():
    for size in [*range(1, 10), 12, 16, 25, 27, 32, 33]:
        x = normal(1, size, 200, seed=size)
        y = MaxPoolingDropout1D(size, rate=0.9)(x)
        np.testing.assert_allclose(y[0, 0], weighted(x[0], 0.9), atol=1e-5)


@pytest.mark.parametrize("geometry", GEOMETRIES, ids=str)
def test_rate_zero_is_max_pooling_also_for_negative_inputs(geometry):
    shape, *options = geometry
    x = normal(2, *shape, 2, mean=-2)
    expected = getattr(keras.layers, f"MaxPooling{len(shape)}D")(*options)(x)
    for training in (True, False):
        y = pooling(*geometry, rate=0.0)(x, training=training)
        np.testing.assert_array_equal(y, expected)


def test_inference_is_the_mean_of_training_in_values_and_gradients():
    # Zeros tie, as they do after a ReLU.
    example = np.array([0.0, 0.0, -1.0, 2.0, 0.5], "float32").reshape(1, 5, 1)
    x = tf.constant(np.repeat(example, 40_000, axis=0))
    layer = MaxPoolingDropout1D(3, rate=0.6, strides=1, padding="same", seed=0)
    means = []
    for training in (True, False):
        with tf.GradientTape() as tape:
            tape.watch(x)
            y = layer(x, training=training)
        gradient = np.mean(tape.gradient(y, x), axis=0).ravel()
        means.append([*np.mean(y, axis=0).ravel(), gradient[:2].sum(), *gradient[2:]])
    np.testing.assert_allclose(*means, atol=0.02)


def test_masked_steps_take_no_part_and_the_mask_is_pooled():
    x = np.array([-4.0, -2.0, -1.0, 9.0, 9.0, 9.0], "float32").reshape(1, 6, 1)
    y = MaxPoolingDropout1D()(keras.layers.Masking(9.0)(x))
    assert np.ravel(y).tolist() == [-2.0, -0.5, 0.0]
    assert np.ravel(y._keras_mask).tolist() == [True, True, False]


def test_a_scheduler_moves_the_rate_of_training_and_of_inference():
    model = keras.Sequential([keras.Input((2, 1)), MaxPoolingDropout1D(rate=0.0)])
    model.add(keras.layers.Dense(1, use_bias=False, kernel_initializer="ones"))
    model.compile(keras.optimizers.SGD(0.0), "mae", jit_compile=True)
    x = np.ones((4000, 2, 1), "float32")
    schedule = kh.callbacks.DropoutScheduler(lambda step: step / 2)

    history = model.fit(
        x, x[:, :1], batch_size=4000, epochs=2, callbacks=[schedule], verbose=0
    )

    np.testing.assert_allclose(history.history["loss"], [0, 0.25], atol=0.03)
    assert np.asarray(model(x[:1])).item() == 0.75


def test_monte_carlo_prediction_can_turn_the_masks_on():
    layer = MaxPoolingDropout1D()
    layer._force_dropout = True
    assert np.unique(layer(np.ones((200, 2, 1)))).tolist() == [0, 1]
