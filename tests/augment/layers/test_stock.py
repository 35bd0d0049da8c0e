"""Keras's own layers as members of a group."""

import keras
import numpy as np
import pytest
from keras import layers

from keras_hidden.augment import Compose, Cutout, OneOf, RandomFlip
from tests.augment import references
from tests.support import pixels

X = pixels(8, 6, 6, 3)


def test_a_random_layer_repeats_from_the_seed_and_never_shares_a_draw():
    def two_epochs():
        layer = Compose([layers.RandomBrightness(0.4)], seed=0)
        stream = layer.stream(np.full((400, 1, 1, 1), 128, "float32"), batch_size=2)
        return np.ravel([list(stream), list(stream)])

    first = two_epochs()
    np.testing.assert_array_equal(first, two_epochs())
    assert len(set(first)) > 795


def test_uint8_stays_uint8_and_probability_and_training_hold():
    layer = Compose([layers.RandomInvert((1, 1))], probability=0.5)
    images = np.tile(X, (25, 1, 1, 1))
    result = np.asarray(layer(images))
    inverted = (result == 255 - images).all((1, 2, 3))
    assert result.dtype == np.uint8
    assert inverted.mean() == pytest.approx(0.5, abs=0.12)
    np.testing.assert_array_equal(result[~inverted], images[~inverted])
    np.testing.assert_array_equal(layer(X, training=False), X)


@pytest.mark.parametrize("training", [True, False])
def test_resizing_and_rescaling_hold_in_and_out_of_training(training):
    members = [layers.Resizing(12, 9), layers.Normalization(mean=1, variance=4)]
    stream = Compose(members, probability=0.5).stream(X, training=training)
    assert stream.element_spec.shape.as_list() == [None, 12, 9, 3]
    expected = [(references.resize(image, (12, 9)) - 1) / 2 for image in X]
    np.testing.assert_allclose(next(iter(stream)), expected, atol=0.251)


def test_in_a_model_it_saves_trains_and_leaks_no_training_flag(tmp_path):
    group = Compose([layers.RandomRotation(0.2), RandomFlip(), layers.Rescaling(0.5)])
    norm = layers.BatchNormalization()
    model = keras.Sequential([keras.Input((6, 6, 3)), group, norm])
    model.compile("sgd", "mse")
    model.fit(X, X, verbose=0)
    mean = norm.moving_mean.numpy()
    assert mean.all()
    model.save(tmp_path / "model.keras")
    loaded = keras.saving.load_model(tmp_path / "model.keras")
    np.testing.assert_allclose(loaded(X), model.predict(X, verbose=0), atol=1e-4)
    np.testing.assert_array_equal(norm.moving_mean, mean)
    assert type(loaded.layers[0].layers[0]) is layers.RandomRotation


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Compose([layers.MixUp()]), "kh.augment.MixUp"),
        (lambda: Compose([layers.Dense(3)])(X), "weights to train"),
        (lambda: Compose([layers.Rescaling(2), Cutout(2)]), "after Keras's Rescaling"),
        (lambda: OneOf([layers.Rescaling(2), RandomFlip()]), "after the OneOf"),
        (
            lambda: Compose([layers.RandomHue(0.1)], value_range=(0, 1))(X / 255),
            "value_range",
        ),
        (lambda: Compose([layers.Lambda(lambda x: x[..., :1])])(X), "as many channels"),
    ],
)
def test_what_would_go_wrong_is_refused(call, message):
    with pytest.raises(ValueError, match=message):
        call()
