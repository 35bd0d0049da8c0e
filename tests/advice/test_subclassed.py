"""Models that are written as a class with its own `call`."""

import keras
import numpy as np
import pytest
from keras import layers

import keras_hidden as kh
from tests.advice.support import TARGET, X, only, problems, run


class WithoutTraining(keras.Model):
    def __init__(self, rate=0.0, **options):
        super().__init__(**options)
        self.hidden, self.last = layers.Dense(16, "relu"), layers.Dense(1)
        self.drop = layers.Dropout(rate)

    def call(self, x):
        return self.last(self.drop(self.hidden(x)))


class WithTraining(WithoutTraining):
    def call(self, x, training=None):
        return self.last(self.drop(self.hidden(x)))


class AlwaysDropping(WithoutTraining):
    def call(self, x):
        return self.last(self.drop(self.hidden(x), training=True))


def compiled(model, rate=0.01):
    model(X[:1])
    model.compile(keras.optimizers.Adam(rate), "mse")
    return model


@pytest.mark.parametrize("kind", [WithoutTraining, WithTraining, AlwaysDropping])
def test_dropout_that_fit_leaves_off_is_found(kind):
    model = compiled(kind(0.5), rate=0.0)
    hidden = np.asarray(model.last(model.hidden(X)))[:, 0]
    loss = model.train_on_batch(X, TARGET)
    is_off = loss == pytest.approx(np.mean((hidden - TARGET) ** 2), rel=1e-4)
    assert is_off == (kind is WithoutTraining)
    found = problems(compiled(kind(0.5)), (X, TARGET))
    assert found == (["no_training_mode"] if is_off else [])


def test_adding_dropout_that_fit_would_leave_off_gets_a_warning():
    with pytest.warns(UserWarning, match="has no `training` argument"):
        kh.retrofit.add_dropout(compiled(WithoutTraining()), 0.5, verbose=0)


def test_large_targets_get_a_line_that_scales_the_outputs():
    model, data = compiled(WithoutTraining()), (X, 300 + 30 * TARGET)
    (model,) = run(only("unscaled_target", model, data), model=model)
    model.fit(*data, epochs=5, verbose=0)
    assert np.abs(np.ravel(model(X)) - data[1]).mean() < 10
