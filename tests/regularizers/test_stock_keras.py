"""Pins what the manual says of Keras's own techniques."""

import keras
import numpy as np
import pytest
import tensorflow as tf
from keras import layers, ops

from tests.support import normal


def after_a_step(values, gradients, constraint=None, **options):
    weights = [keras.Variable(np.array(value, "float32")) for value in values]
    for weight in weights:
        weight.constraint = constraint
    keras.optimizers.SGD(1.0, **options).apply(list(map(ops.array, gradients)), weights)
    return [weight.numpy() for weight in weights]


@pytest.mark.parametrize(
    ("regularizer", "expected"),
    [
        (keras.regularizers.L2(0.1 / 2), 1.25),
        (keras.regularizers.L1(0.1), 0.7),
        (keras.regularizers.L1L2(l1=0.05, l2=0.05 / 2), 0.975),
    ],
    ids=["l2", "l1", "l1_l2"],
)
def test_l2_has_no_half_and_l1_is_the_textbook_one(regularizer, expected):
    assert float(regularizer(ops.array([3.0, -4.0]))) == pytest.approx(expected)


@pytest.mark.parametrize(("name", "as_l2"), [("SGD", 0.95), ("Adam", 0.9)])
def test_weight_decay_equals_l2_under_plain_sgd_only(name, as_l2):
    optimizer = getattr(keras.optimizers, name)
    decayed, penalized = keras.Variable(1.0), keras.Variable(1.0)
    optimizer(0.1, weight_decay=0.5).apply([ops.array(0.0)], [decayed])
    optimizer(0.1).apply([0.5 * penalized], [penalized])
    assert [decayed.numpy(), penalized.numpy()] == pytest.approx([0.95, as_l2], 1e-4)


def test_weight_decay_shrinks_biases_unless_they_are_excluded():
    weights = [keras.Variable(1.0, name=name) for name in ("bias", "gamma")]
    optimizer = keras.optimizers.AdamW(1.0, weight_decay=0.5)
    optimizer.exclude_from_weight_decay(var_names=["gamma"])
    optimizer.apply([ops.array(0.0)] * 2, weights)
    assert [weight.numpy() for weight in weights] == [0.5, 1]


def test_l1_steps_over_zero():
    weight = tf.Variable(0.25)
    with tf.GradientTape() as tape:
        loss = keras.regularizers.L1(1.0)(weight)
    assert after_a_step([0.25], [tape.gradient(loss, weight)]) == [-0.75]


def test_dropout_takes_the_share_to_drop_and_rescales_in_training():
    layer, x = layers.Dropout(0.2), np.ones((100, 100), "float32")
    y = np.asarray(layer(x, training=True))
    assert np.unique(y).tolist() == [0, 1.25]
    assert np.mean(y == 0) == pytest.approx(0.2, abs=0.02)
    np.testing.assert_array_equal(layer(x), x)


@pytest.mark.parametrize("rank", [1, 2, 3])
def test_spatial_dropout_drops_whole_channels_per_example(rank):
    layer = getattr(layers, f"SpatialDropout{rank}D")(0.5)
    y = np.reshape(layer(np.ones((8, *[2] * rank, 32)), training=True), (8, -1, 32))
    assert np.unique(y).tolist() == [0, 2]
    assert (y == y[:, :1]).all()
    assert len(np.unique(y, axis=0)) == 8


def test_a_shared_layer_has_one_kernel_one_penalty_and_stays_shared(tmp_path):
    shared = layers.Dense(1, kernel_initializer="ones", kernel_regularizer="l2")
    a, b = keras.Input((1,)), keras.Input((1,))
    keras.Model([a, b], shared(a) + shared(b)).save(tmp_path / "model.keras")
    model = keras.saving.load_model(tmp_path / "model.keras")
    with tf.GradientTape() as tape:
        y = model([ops.array([[2.0]]), ops.array([[3.0]])])
    assert (len(model.weights), len(model.losses)) == (2, 1)
    assert tape.gradient(y, model.weights[0]).numpy().item() == 2 + 3


@pytest.mark.parametrize(
    ("option", "expected"),
    [
        ({"clipvalue": 3.5}, [3, 3.5, 3.5]),
        ({"clipnorm": 2.5}, [1.5, 2, 2.5]),
        ({"global_clipnorm": 6.5}, [1.5, 2, 6]),
    ],
    ids=str,
)
def test_gradients_are_clipped_by_entry_by_tensor_or_jointly(option, expected):
    weights = after_a_step([[0, 0], [0]], [[3.0, 4.0], [12.0]], **option)
    np.testing.assert_allclose(-np.concatenate(weights), expected, rtol=1e-6)


def test_max_norm_projects_each_unit_after_the_update():
    gradient = [[-3.0, -0.3], [-4.0, -0.4]]
    [kernel] = after_a_step(
        [np.zeros((2, 2))], [gradient], keras.constraints.MaxNorm(1)
    )
    np.testing.assert_allclose(kernel, [[0.6, 0.3], [0.8, 0.4]], rtol=1e-5)


def test_max_norm_bounds_a_filter_only_when_given_its_three_axes():
    def norms(**options):
        kernel = keras.constraints.MaxNorm(1, **options)(normal(3, 3, 4, 2, scale=9))
        return np.sqrt(np.sum(np.square(kernel), axis=(0, 1, 2)))

    np.testing.assert_allclose(norms(axis=[0, 1, 2]), 1, rtol=1e-5)
    np.testing.assert_allclose(norms(), np.sqrt(3 * 4), rtol=1e-5)


def test_softmax_does_not_overflow():
    y = layers.Softmax()(np.array([[1000.0, 1001.0]]))
    np.testing.assert_allclose(y, [[1 / (1 + np.e), 1 / (1 + 1 / np.e)]], rtol=1e-6)


@pytest.mark.parametrize(
    ("loss", "label", "logits", "squash"),
    [
        (
            keras.losses.CategoricalCrossentropy,
            [1.0, 0.0],
            [-200.0, 0.0],
            tf.nn.softmax,
        ),
        (keras.losses.BinaryCrossentropy, [1.0], [-200.0], tf.nn.sigmoid),
    ],
    ids=["categorical", "binary"],
)
def test_logits_keep_the_gradient_that_clipping_loses(loss, label, logits, squash):
    label, logits = tf.constant([label]), tf.constant([logits])
    with tf.GradientTape(persistent=True) as tape:
        tape.watch(logits)
        exact = loss(from_logits=True)(label, logits)
        clipped = loss()(label, squash(logits) * 1)
    assert (exact, tape.gradient(exact, logits)[0, 0]) == (200, -1)
    assert clipped.numpy() == pytest.approx(-np.log(1e-7), abs=0.01)
    assert tape.gradient(clipped, logits)[0, 0] == 0


def test_unit_normalization_gives_each_example_length_one():
    y = layers.UnitNormalization()(np.array([[3.0, 4.0]]))
    np.testing.assert_allclose(y, [[0.6, 0.8]], rtol=1e-6)
