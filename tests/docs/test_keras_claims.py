"""What the manual says of Keras, where no test of a technique pins it already."""

import keras
import numpy as np
import pytest
from keras import layers, ops

import keras_hidden as kh
from tests.support import normal, pixels


def test_variance_scaling_gives_the_naive_start_which_keeps_a_third():
    naive = keras.initializers.VarianceScaling(1 / 3, "fan_in", "uniform")
    kernel = np.array(naive((400, 400)))
    assert np.abs(kernel).max() == pytest.approx(400**-0.5, rel=1e-3)
    assert (normal(200, 400) @ kernel).var() == pytest.approx(1 / 3, rel=0.03)


def test_the_default_initializer_has_xaviers_bound_for_tanh():
    dense = layers.Dense(300)
    dense.build((None, 100))
    assert np.abs(dense.kernel).max() == pytest.approx(0.12247, rel=1e-3)


def test_the_logarithm_of_a_softmax_underflows_and_log_softmax_does_not():
    logits = np.array([0, 1000], "float32")
    assert ops.log(ops.softmax(logits))[0] == -np.inf
    assert ops.log_softmax(logits)[0] == -1000


def test_sgd_steps_by_a_rate_that_decays_to_zero_and_stays_there():
    sgd = keras.optimizers.SGD(keras.optimizers.schedules.CosineDecay(0.1, 2))
    weight, path = keras.Variable(0.0), []
    for _ in range(4):
        sgd.apply([ops.array(-2.0)], [weight])
        path.append(float(weight.numpy()))
    assert path == pytest.approx([0.2, 0.3, 0.3, 0.3])


@pytest.mark.parametrize(
    ("options", "kept"), [({}, 3), ({"restore_best_weights": True}, 1)]
)
def test_early_stopping_keeps_the_last_weights_unless_told(options, kept):
    model = keras.Sequential([keras.Input((1,)), layers.Dense(1, use_bias=False)])
    stop = keras.callbacks.EarlyStopping(patience=2, mode="min", **options)
    stop.set_model(model)
    stop.on_train_begin()
    for epoch, loss in enumerate([2.0, 1.0, 1.5, 1.6]):
        model.set_weights([np.full((1, 1), epoch)])
        stop.on_epoch_end(epoch, {"val_loss": loss})
    stop.on_train_end()
    assert model.stop_training and model.get_weights()[0] == kept


@pytest.mark.slow
def test_transfer_learning_trains_the_head_and_then_all_but_batch_normalization():
    base = keras.Sequential(
        [
            keras.Input((3,)),
            layers.Dense(2, use_bias=False),
            layers.BatchNormalization(),
        ]
    )
    model = keras.Sequential([keras.Input((3,)), base, layers.Dense(1, use_bias=False)])

    def moved(model):
        before = model.get_weights()
        model.compile("sgd", "mse", run_eagerly=True)
        model.train_on_batch(normal(8, 3), normal(8, 1, seed=1))
        pairs = zip(model.weights, before, strict=True)
        return [weight.name for weight, old in pairs if np.any(weight.numpy() != old)]

    base.trainable = False
    assert moved(model) == ["kernel"]
    base.trainable = True
    assert moved(kh.retrofit.freeze_batch_norm(model)) == ["kernel", "kernel"]


def draws(layer, count=2000):
    return layer.get_random_transformation(np.zeros((count, 100, 100, 0), "float32"))


def span(values):
    return pytest.approx(
        [np.min(values), np.max(values)], abs=0.02 * float(np.ptp(values))
    )


def test_the_ranges_that_keras_rand_augment_draws_from():
    f = 0.5
    drawn = draws(layers.RandAugment(factor=f, seed=0))
    op = drawn["transforms"]
    assert len(op) == 11 and drawn["layer_idxes"].shape == (2,)
    assert span(op["random_rotation"]["angle"]) == [0, 360 * f]
    for axis in range(2):
        assert span(op["random_shear"]["shear_factor"][:, axis]) == [-f, f]
        assert span(op["random_translation"]["translations"][:, axis]) == [0, 100 * f]
    assert span(op["random_color_degeneration"]["factor"]) == [0, f]
    assert span(op["random_contrast"]["contrast_factor"]) == [1, 1 + f]
    assert span(op["random_sharpness"]["factor"]) == [0, f]
    assert span(op["random_brightness"]["rgb_delta"]) == [0, 255 * f]
    assert span(8 - op["random_posterization"]["shift_factor"]) == [1, 8 * f - 1]
    assert span(op["solarization"]["additions"]) == [0, 255 * f]
    assert span(op["solarization"]["thresholds"]) == [0, 255 * f]


def test_keras_rand_augment_at_factor_zero_posterizes_inverts_and_blurs():
    stock, images = layers.RandAugment(factor=0), pixels(1, 5, 5, 3).astype("float32")
    np.testing.assert_array_equal(
        stock.random_posterization(images), images // 128 * 128
    )
    np.testing.assert_array_equal(stock.solarization(images), 255 - images)
    smooth = (images[0, 1:4, 1:4].sum((0, 1)) + 4 * images[0, 2, 2]) / 13
    np.testing.assert_allclose(stock.random_sharpness(images)[0, 2, 2], smooth, 1e-5)


def test_keras_counts_rotation_in_turns_and_only_raises_contrast():
    assert span(draws(layers.RandomRotation(0.1))["angle"]) == [-36, 36]
    assert span(draws(layers.RandomContrast(0.2))["contrast_factor"]) == [1, 1.2]
    assert span(draws(layers.RandomBrightness(0.2))["rgb_delta"]) == [-51, 51]
    assert layers.RandomFlip().mode == "horizontal_and_vertical"


@pytest.mark.slow
def test_keras_zoom_is_the_inverse_of_our_magnification():
    ramp = np.tile(np.arange(9, dtype="float32")[:, None] * 20, (1, 9, 1, 1))
    stock = layers.RandomZoom((-0.5, -0.5))(ramp)
    ours = kh.augment.RandomAffine(zoom=(2, 2))(ramp)
    np.testing.assert_allclose(ours, stock, atol=1e-3)
