import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from tests.support import assert_same_arrays


def build(optimizer):
    def seeded(seed):
        return keras.initializers.RandomNormal(seed=seed)

    stages = [
        layers.Embedding(5, 3, seeded(1)),
        layers.LSTM(2, kernel_initializer=seeded(2), recurrent_initializer=seeded(3)),
        layers.BatchNormalization(),
        layers.Dense(1, kernel_initializer=seeded(4)),
    ]
    model = keras.Sequential([keras.Input((2,)), *stages])
    model.compile(optimizer, "mse", run_eagerly=True)
    model.optimizer.build(model.trainable_variables)
    return model


def state(model):
    return [v.numpy() for v in (*model.weights, *model.optimizer.variables)]


@pytest.mark.parametrize("optimizer", ["nadam", "adagrad"])
def test_a_ruined_model_and_its_optimizer_become_like_new_ones(optimizer):
    model = build(optimizer)
    for _ in range(2):
        model.train_on_batch(np.array([[1, 2], [3, 4]]), np.array([np.nan, 1]))
    assert np.isnan(model.layers[2].moving_mean.numpy()).all()
    kh.prefit.reset(model)
    assert_same_arrays(state(model), state(build(optimizer)))


def test_frozen_layers_and_adapted_statistics_stay():
    norm, frozen = layers.Normalization(), layers.Dense(2, trainable=False)
    norm.adapt(np.array([[1.0], [5.0]]))
    model = keras.Sequential([keras.Input((1,)), norm, frozen, layers.Dense(3)])
    before = model.get_weights()
    assert [row.skipped for row in kh.prefit.reset(model)] == ["frozen", None]
    assert_same_arrays(model.get_weights()[:-2], before[:-2])
    assert (model.get_weights()[-2] != before[-2]).all()
