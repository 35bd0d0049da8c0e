"""A retrofit that would have no effect in training says so."""

import warnings

import keras
import pytest
from keras import layers

import keras_hidden as kh
from keras_hidden import retrofit
from tests.retrofit import tutorials
from tests.support import normal


class Silent(keras.Sequential):
    def train_step(self, data):
        return {"loss": keras.losses.mean_squared_error(data[1], self(data[0]))}


class Complete(keras.Sequential):
    def train_step(self, data):
        return {"loss": self.step_loss(*data)}

    def step_loss(self, x, y):
        error = keras.losses.mean_squared_error(y, self(x, training=True))
        return error + sum(self.losses)


class HandsOn(keras.Sequential):
    def train_step(self, data):
        return super().train_step(data)


class OwnLoss(keras.Sequential):
    def compute_loss(self, x, y, y_pred, sample_weight=None):
        return keras.ops.mean(y - y_pred)


def told(change, model):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", UserWarning)
        change(model)
    return " ".join(str(one.message) for one in caught)


@pytest.mark.parametrize(
    ("change", "words", "affected"),
    [
        (lambda m: retrofit.add_regularizer(m, "l2"), "self.losses", (Silent, OwnLoss)),
        (lambda m: retrofit.add_dropout(m, 0.5), "training=True", (Silent,)),
        (lambda m: retrofit.add_normalization(m, "batch"), "training=True", (Silent,)),
        (lambda m: retrofit.add_normalization(m, "layer"), "training=True", ()),
        (lambda m: retrofit.wrap(m, kh.layers.DropConnect), "training=True", (Silent,)),
    ],
)
def test_a_step_of_the_users_own_that_would_ignore_it(change, words, affected):
    for kind in (Silent, Complete, HandsOn, OwnLoss):
        model = kind([keras.Input((3,)), layers.Dense(4, "relu"), layers.Dense(1)])
        assert (words in told(change, model)) == (kind in affected)


@pytest.mark.parametrize("flag", [{}, {"training": False}])
def test_a_base_that_is_called_in_inference_mode(flag):
    base = keras.Sequential([keras.Input((3,)), layers.Dense(4), layers.Dense(4)])
    inputs = keras.Input((3,))
    model = keras.Model(inputs, layers.Dense(1)(base(inputs, **flag)))
    message = told(lambda m: retrofit.add_dropout(m, 0.5), model)
    assert ("with `training=False`" in message) == bool(flag)


def test_a_second_input_that_stays_raw():
    inputs = [keras.Input((2,)), keras.Input((2,))]
    model = keras.Model(inputs, layers.add([layers.Dense(1)(x) for x in inputs]))
    with pytest.warns(UserWarning, match="2 inputs of floats"):
        retrofit.normalize_inputs(model, ([normal(8, 2), normal(8, 2)],))


def test_a_model_without_a_call_cannot_be_run_on_data():
    for function in (retrofit.normalize_inputs, kh.prefit.lsuv):
        with pytest.raises(TypeError, match="pass a model that it holds"):
            function(tutorials.gan(), normal(8, 6))


def test_the_copy_of_a_called_model_can_be_exported_at_once(tmp_path):
    model = tutorials.trained(tutorials.Net)
    new = retrofit.wrap(model, kh.layers.WeightNormalization)
    new.export(tmp_path / "served", verbose=False)
    x = normal(2, 5, 6)
    served = keras.layers.TFSMLayer(tmp_path / "served")(x)
    assert float(keras.ops.max(abs(served - model(x)))) < 1e-5
